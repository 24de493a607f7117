"""From a scan and its masks to a volume in HU."""

from dataclasses import replace

import numpy as np

from markeras.carm.check.consistency import Checked
from markeras.carm.detector.collimator import extend
from markeras.carm.packed_masks import PackedMasks
from markeras.carm.reconstruction.cupping import level_tissue
from markeras.carm.reconstruction.hardening import undo_hardening
from markeras.carm.reconstruction.inpainting import reconstruct
from markeras.carm.segmentation.inference import lit_pixels
from markeras.constants import AIR_HU
from markeras.errors import InputError
from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid
from markeras.tomography.cone_truncation import is_truncated


def volume_hu(
    views: np.ndarray,
    geometry: ConeGeometry,
    grid: VoxelGrid,
    metal: Checked | None,
    water_per_mm: float,
    kvp: float | None = None,
) -> np.ndarray:
    """(z, y, x) of int16. Without `metal` it is plain FDK. With `kvp`, water's beam hardening is undone.

    `views` are overwritten.
    """
    if not water_per_mm > 0:
        raise InputError(f"water_per_mm: expected a positive number, got {water_per_mm}")
    if kvp is not None:
        undo_hardening(views, kvp, water_per_mm)
    # Behind the collimator the body goes on unseen, as it does beyond the detector's edge.
    lit = lit_pixels(views)
    if not lit.all():
        pixels = np.asarray(extend(np.arange(lit.size).reshape(lit.shape), lit))
        for view in views:
            view[:] = view.take(pixels)
        metal = metal and replace(metal, masks=PackedMasks.of(mask.take(pixels) for mask in metal.masks))
    attenuation = reconstruct(views, geometry, grid, metal, water_per_mm)
    if is_truncated(views.__getitem__, geometry, water_per_mm):
        level_tissue(attenuation, grid, geometry, water_per_mm)

    # To spare memory, each slice of HU overwrites attenuation that has been read already.
    hu = attenuation.ravel().view(np.int16)[: attenuation.size].reshape(grid.shape)
    for index, inside in enumerate(geometry.field_slices(grid)):
        values = np.rint(attenuation[index] * (1000 / water_per_mm) - 1000).clip(-32768, 32767)
        hu[index] = np.where(inside, values, AIR_HU)
    return hu
