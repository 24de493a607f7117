"""Which slices need correcting. This needs NumPy alone, so that a series without metal never loads TensorFlow.

The rules take their array library as `xp`, so that an exported model decides as the library does.
"""

from types import ModuleType
from typing import Any

import numpy as np

from markeras.constants import METAL_HU

# Where an implant ends, it fills part of the slice's thickness and peaks lower.
FAINT_METAL_HU = 1200
# A guess at the metal is 0 or 1, but for the pixels that the user says are metal.
MARKED = 2
_DRIFT_PIXELS = 2
_TISSUE_HU = (-400, 1000)
_COVER_MM = 6.0


def holds_metal(hu: Any, pixel_mm: Any, least_sides: int, xp: ModuleType = np) -> Any:
    """Whether a slice has anything as bright as metal with tissue on so many of its four sides."""
    bright = hu >= METAL_HU
    # Only the rows and the columns that hold something bright are looked at.
    lines = [xp.nonzero(xp.any(bright, axis=1 - axis))[0] for axis in (0, 1)]
    sides = 0
    for axis in (0, 1):
        rays = xp.take(hu, lines[1 - axis], axis=1 - axis)
        depth_mm = xp.where((rays > _TISSUE_HU[0]) & (rays < _TISSUE_HU[1]), pixel_mm[axis], 0.0)
        before_mm = xp.take(xp.cumsum(depth_mm, axis=axis), lines[axis], axis=axis)
        after_mm = xp.sum(depth_mm, axis=axis, keepdims=True) - before_mm
        sides = sides + xp.where(before_mm >= _COVER_MM, 1, 0) + xp.where(after_mm >= _COVER_MM, 1, 0)
    return xp.any(xp.take(xp.take(bright, lines[0], axis=0), lines[1], axis=1) & (sides >= least_sides))


def metal_mask(hu: Any, pixel_mm: Any, least_sides: int, xp: ModuleType = np) -> Any:
    """A first guess at a slice's metal. It includes the brightest streaks, which the default method tells apart."""
    return (hu >= METAL_HU) & holds_metal(hu, pixel_mm, least_sides, xp)


def with_marked(hu: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The guess for a slice in which the user has marked metal."""
    return np.where(marked, np.uint8(MARKED), hu >= METAL_HU)


def faint_metal(hu: Any, nearby_metal: Any, xp: ModuleType = np) -> Any:
    """For a slice without metal of its own, the fainter peaks that continue the metal of the slices within reach."""
    for axis in (0, 1):
        for _ in range(_DRIFT_PIXELS):
            nearby_metal = nearby_metal | xp.roll(nearby_metal, 1, axis) | xp.roll(nearby_metal, -1, axis)
    return nearby_metal & (hu >= FAINT_METAL_HU)
