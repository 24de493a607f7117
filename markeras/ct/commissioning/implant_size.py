"""The width of a rod or a ball in the image, against what a caliper says."""

import math
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours, points_in_poly

from markeras.constants import BLOOM_PIXELS, METAL_HU
from markeras.ct.commissioning.regions import Sphere
from markeras.ct.commissioning.scan import Scan
from markeras.errors import InputError

# The surroundings are a ring this wide, beyond the bloom.
_RING_PIXELS = 3
# A wire can be thinner than a pointer is exact, so the search reaches at least this far.
_LEAST_REACH_MM = 2.0
# Noise does not give so many pixels the very same highest value. The top of the scale does.
_CLIPPED_PIXELS = 3


def implant_size(scan: Scan, implant: Sphere) -> dict[str, Any]:
    """Caliper widths at half maximum in the slice through the implant's centre, or NaN if no metal is there.

    However a rod lies, the narrowest width of its section is its diameter.
    """
    (_, *centre), covered = scan.indices(np.array([implant.centre_mm]))
    if not covered[0]:
        raise InputError(f"implant {implant.name}: its centre lies outside the corrected series")
    hu = scan.hu[scan.nearest_slice(implant.centre_mm)]
    offsets_mm = (np.indices(hu.shape) - np.array(centre)[..., None]) * np.reshape(scan.pixel_mm, (2, 1, 1))
    distance_mm = np.hypot(*offsets_mm)
    near = distance_mm <= max(implant.radius_mm, _LEAST_REACH_MM, *scan.pixel_mm)
    peak = hu[near].max()
    widths_mm = np.array([math.nan])
    if peak >= METAL_HU:
        bright = near & (hu >= max(METAL_HU, peak / 2))
        seed = np.argwhere(bright)[distance_mm[bright].argmin()]
        widths_mm = _widths_mm(hu, seed, max(METAL_HU, peak / 2), scan.pixel_mm)
    return {
        "diameter_mm": float(widths_mm.min()),
        "diameter_error_mm": float(widths_mm.min() - 2 * implant.radius_mm),
        "widest_mm": float(widths_mm.max()),
        "clipped": bool(peak >= METAL_HU and (hu[near] == peak).sum() >= _CLIPPED_PIXELS),
    }


def _widths_mm(hu: np.ndarray, seed: np.ndarray, core_hu: float, pixel_mm: tuple[float, float]) -> np.ndarray:
    """The width at each whole degree of the object at `seed`, or NaN if the image's border cuts it."""
    labels = ndimage.label(hu >= core_hu)[0]
    core = labels == labels[tuple(seed)]
    beyond = ndimage.distance_transform_edt(~core) - BLOOM_PIXELS
    # Beam hardening makes a thick rod's rim brighter than its middle, so its level is a median and not the peak.
    level = (np.median(hu[core]) + np.median(hu[(beyond > 0) & (beyond <= _RING_PIXELS)])) / 2
    closed = [line for line in find_contours(hu, level) if (line[0] == line[-1]).all()]
    around = [line for line in closed if points_in_poly([seed], line)[0]]
    if not around:
        return np.array([math.nan])
    angles = np.radians(np.arange(180))
    return np.ptp(min(around, key=len) * pixel_mm @ [np.cos(angles), np.sin(angles)], axis=0)
