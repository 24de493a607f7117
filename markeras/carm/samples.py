"""A scan to try the C-arm functions on."""

from typing import NamedTuple

import numpy as np

from markeras.errors import InputError
from markeras.simulation.solids import Solid, path_lengths_mm
from markeras.simulation.spectra import tube_spectrum
from markeras.tomography.cone_geometry import ConeGeometry

_DETECTOR_MM = 297.6
_KVP = 110
_PHOTONS = 100_000
# As a fraction of the intensity in air. It is what makes the streaks.
_SCATTER = 0.003


class PhantomScan(NamedTuple):
    intensities: np.ndarray
    i0: int
    geometry: ConeGeometry
    masks: np.ndarray


def limb_phantom(*, views: int = 90, pixels: int = 192, seed: int = 0) -> PhantomScan:
    """Simulate a C-arm scan of a limb with a bone, a wire, a screw, and a steel rod outside the field of view.

    Parameters
    ----------
    views : int, optional
        The number of views, over 200 degrees.
    pixels : int, optional
        The number along each side of a detector of 298 mm.
    seed : int, optional
        Fixes the noise.

    Returns
    -------
    PhantomScan
        `intensities` are photon counts as (views, rows, columns), and `i0` is the count in air. `geometry` is the
        `ConeGeometry`, and `masks` mark the true metal in each view.

    Examples
    --------
    >>> scan = markeras.limb_phantom(views=2, pixels=96)
    >>> scan.intensities.shape, len(scan.geometry), bool(scan.masks.any())
    ((2, 96, 96), 2, True)
    """
    if not all(isinstance(count, int | np.integer) and count > 0 for count in (views, pixels)):
        raise InputError(f"views and pixels must be positive whole numbers; got {views!r} and {pixels!r}")
    geometry = ConeGeometry.circular(views=views, shape=(pixels, pixels), pixel_mm=_DETECTOR_MM / pixels)
    marrow = Solid.rod((8, 5, -220), (2, 0, 220), 9)
    parts = {
        "water": [Solid.at("ball", (2, -3, 0), (58, 50, 300))],
        "bone": [Solid.rod((8, 5, -200), (2, 0, 200), 12, [marrow])],
        "steel": [
            Solid.rod((-35, 10, -30), (30, 25, 30), 1.25),
            Solid.rod((25, -30, -6), (15, 10, 6), 3),
            Solid.rod((105, 30, -30), (110, 20, 30), 4),
        ],
    }
    paths_mm = {
        material: np.stack([path_lengths_mm(solids, matrix, geometry.shape) for matrix in geometry.matrices])
        for material, solids in parts.items()
    }
    counts = np.random.default_rng(seed).poisson(_PHOTONS * (tube_spectrum(_KVP).transmission(paths_mm) + _SCATTER))
    return PhantomScan(counts.astype(np.uint32), _PHOTONS, geometry, paths_mm["steel"] > 0)
