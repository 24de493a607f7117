"""Water's beam hardening, which makes the middle of a body read lower than its rim."""

import numpy as np

from markeras.errors import InputError
from markeras.simulation.spectra import KVP, tube_spectrum

KVP_RANGE = (40, 150)
# A mobile C-arm's usual filters. Headers seldom give them.
_ALUMINIUM_MM, _COPPER_MM = 4.0, 0.1
_THICKEST_MM = 600.0


def undo_hardening(views: np.ndarray, kvp: float, water_per_mm: float) -> None:
    """Replace each line integral by that of the same thickness of water in a beam of one energy."""
    if not KVP_RANGE[0] <= kvp <= KVP_RANGE[1]:
        raise InputError(f"kvp: expected a tube voltage from {KVP_RANGE[0]} to {KVP_RANGE[1]}, got {kvp:g}")
    water_mm = np.linspace(0, _THICKEST_MM, 61)
    spectra = (tube_spectrum(known, aluminium_mm=_ALUMINIUM_MM, copper_mm=_COPPER_MM) for known in sorted(KVP))
    curves = -np.log([spectrum.transmission({"water": water_mm}) for spectrum in spectra])
    measured = np.array([np.interp(kvp, sorted(KVP), values) for values in curves.T])
    # A cubic through zero is within a few HU of the curve, and far quicker than a table.
    powers = measured[:, None] ** [0, 1, 2]
    a, b, c = np.linalg.lstsq(powers[1:], water_per_mm * water_mm[1:] / measured[1:])[0].astype(np.float32)
    for view in views:
        view *= a + view * (b + view * c)
