"""Spectra of a tungsten tube, tabulated from SpekPy (10 degree anode, 1 mm of aluminium)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from markeras.errors import InputError
from markeras.simulation.materials import TABLES, attenuation_per_mm

KVP: tuple[int, ...] = tuple(TABLES["kvp"].tolist())


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Energies, and the fraction of an energy-integrating detector's signal in air that each one carries."""

    kev: np.ndarray
    weights: np.ndarray

    def transmission(self, paths_mm: Mapping[str, np.ndarray]) -> np.ndarray:
        """The fraction of the signal that passes the given lengths of each material. The arrays have one shape."""
        return self._passing(paths_mm) @ self.weights.astype(np.float32)

    def signal(self, paths_mm: Mapping[str, np.ndarray]) -> np.ndarray:
        """`transmission` at each energy, along a last axis."""
        return self._passing(paths_mm) * self.weights.astype(np.float32)

    def _passing(self, paths_mm: Mapping[str, np.ndarray]) -> np.ndarray:
        attenuation = np.array([attenuation_per_mm(material, self.kev) for material in paths_mm], np.float32)
        exponent = np.stack(list(paths_mm.values()), -1, dtype=np.float32) @ -attenuation
        # The floor keeps clear of denormal numbers, which are slow.
        return np.exp(np.maximum(exponent, -60, out=exponent), out=exponent)


def tube_spectrum(kvp: int = 120, *, aluminium_mm: float = 7.0, copper_mm: float = 0.0, bin_kev: int = 5) -> Spectrum:
    """The filtered spectrum in bins of `bin_kev`, each at its mean energy. `aluminium_mm` is the total filtration."""
    if kvp not in KVP:
        raise InputError(f"kvp must be one of {', '.join(map(str, KVP))}; got {kvp}")
    kev = TABLES["kev"]
    filters = (aluminium_mm - 1) * attenuation_per_mm("aluminium", kev) + copper_mm * attenuation_per_mm("copper", kev)
    signal = TABLES["fluence"][KVP.index(kvp)] * kev * np.exp(-filters)
    bins = np.arange(len(kev)) // bin_kev
    weights, moments = np.bincount(bins, signal), np.bincount(bins, signal * kev)
    used = weights > 1e-5 * weights.sum()
    return Spectrum(moments[used] / weights[used], weights[used] / weights[used].sum())
