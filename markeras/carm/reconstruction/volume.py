"""From a scan and its masks to a volume in HU."""

import numpy as np

from markeras.carm.detector.collimator import extend, open_pixels
from markeras.carm.reconstruction.inpainting import reconstruct
from markeras.carm.segmentation.inference import scan_opening
from markeras.constants import AIR_HU
from markeras.errors import InputError
from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid

WATER_PER_MM = 0.02


def volume_hu(
    views: np.ndarray, geometry: ConeGeometry, grid: VoxelGrid, masks: np.ndarray | None, water_per_mm: float
) -> np.ndarray:
    """(z, y, x) of int16. Without `masks` it is plain FDK. `views` are overwritten where the collimator hides them."""
    if masks is not None and masks.shape != views.shape:
        raise InputError(f"the masks have shape {masks.shape}, but the projections {views.shape}")
    if not water_per_mm > 0:
        raise InputError(f"water_per_mm: expected a positive number, got {water_per_mm}")
    # Behind the collimator the body goes on unseen, as it does beyond the detector's edge.
    lit = np.asarray(open_pixels(scan_opening(views), geometry.shape, fully_lit=True))
    if not lit.all():
        pixels = np.asarray(extend(np.arange(lit.size).reshape(lit.shape), lit))
        for view in views:
            view[:] = view.take(pixels)
        masks = None if masks is None else np.stack([mask.take(pixels) for mask in masks])
    attenuation = reconstruct(views, geometry, grid, masks)

    hu = np.empty(grid.shape, np.int16)
    for index, inside in enumerate(geometry.field_slices(grid)):
        values = np.rint(attenuation[index] * (1000 / water_per_mm) - 1000).clip(-32768, 32767)
        hu[index] = np.where(inside, values, AIR_HU)
    return hu
