"""Which slices need correcting. This needs NumPy alone, so that a series without metal never loads TensorFlow.

The rules take their array library as `xp`, so that an exported model decides as the library does.
"""

from types import ModuleType
from typing import Any

import numpy as np

from markeras.constants import METAL_HU

# Where an implant ends, it fills part of the slice's thickness and peaks lower.
FAINT_METAL_HU = 1200
REACH_MM = 10.0
_TISSUE_HU = (-400, 1000)
_COVER_MM = 6.0


def holds_metal(hu: Any, pixel_mm: Any, xp: ModuleType = np) -> Any:
    """Whether a slice has anything as bright as metal in or on the body: with tissue on three of its four sides."""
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
    return xp.any(xp.take(xp.take(bright, lines[0], axis=0), lines[1], axis=1) & (sides >= 3))


def metal_mask(hu: Any, pixel_mm: Any, xp: ModuleType = np) -> Any:
    """A first guess at a slice's metal. It includes the brightest streaks, which the default method tells apart."""
    return (hu >= METAL_HU) & holds_metal(hu, pixel_mm, xp)


def first_guess(hu: np.ndarray, pixel_mm: tuple[float, float], nearby_metal: np.ndarray | None) -> np.ndarray:
    """`metal_mask`, or in a slice without metal, the fainter peaks that continue the metal of nearby slices."""
    mask = metal_mask(hu, pixel_mm)
    if mask.any() or nearby_metal is None or not nearby_metal.any():
        return mask
    from scipy import ndimage

    return ndimage.maximum_filter(nearby_metal, 5) & (hu >= FAINT_METAL_HU)


def neighbours(has_metal: np.ndarray, position_mm: np.ndarray) -> list[np.ndarray]:
    """For each slice, the indices of the slices with metal that lie within REACH_MM of it."""
    position_mm = np.asarray(position_mm, float)
    metal = np.flatnonzero(has_metal)
    metal = metal[np.argsort(position_mm[metal], kind="stable")]
    reach_mm = REACH_MM + 1e-6
    first = np.searchsorted(position_mm[metal], position_mm - reach_mm, "left")
    last = np.searchsorted(position_mm[metal], position_mm + reach_mm, "right")
    return [metal[a:b] for a, b in zip(first, last, strict=True)]
