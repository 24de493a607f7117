"""The consistency check for real scans: it follows the motion, and finds metal that the network missed in some views.

The paper's vote comes first. What that leaves unexplained is voted on again, with a far lower agreement. Leaving out
the explained pixels is what makes that safe: beside large metal, any voxel falls on a mask in most of the views.
"""

from dataclasses import replace

import numpy as np

from markeras.carm.check.consistency import Checked, TooMuchMetalError, check, default_grid, reprojected_masks, vote
from markeras.carm.check.neighbours import largest_nearby
from markeras.carm.packed_masks import PackedMasks
from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid

# A mask's outline stays within this of the 3D metal's projection. It covers what a shift of the view cannot follow.
TOLERANCE_MM = 0.8
_LEAST_VOXEL_MM = 0.5  # finer voxels would resolve nothing within that tolerance
_NEGLIGIBLE_SHARE = 0.003
_UNEXPLAINED_AGREEMENT = 0.2
# Bone passes for metal along an arc of up to some 60 degrees, so a second vote needs a much longer one.
_COVERAGE_DEG = 100.0
_SECOND_GRID_FIELDS = 2.0  # no voxel further out is seen for so long
# A few views show that an object is there. It takes more to know its shape well enough to draw it into the others.
_KEEPING_AGREEMENT = 0.25
_FILLING_AGREEMENT = 0.5
_LEAST_SURE = 0.2  # the fraction of views in which the network must be sure of a voxel
# The voxels around an object are marked in fewer views than the object itself.
_PEAK_SHARE = 0.85
_FILLING_PEAK_SHARE = 0.9
_PEAK_MM = 3.0
_SAMPLED_VIEWS = 50


def tolerant_check(masks: PackedMasks, sure: PackedMasks, geometry: ConeGeometry, visible: np.ndarray) -> Checked:
    """Check `masks` in a `geometry` that follows their motion. `sure` is the part that is probably metal."""
    voxel_mm = max(float(default_grid(geometry.matrices, masks.shape)[0]), _LEAST_VOXEL_MM)
    first = check(masks, geometry, voxel_mm=voxel_mm, visible=visible, tolerance_mm=TOLERANCE_MM)
    unexplained = masks - first.masks
    if unexplained.count() <= _NEGLIGIBLE_SHARE * masks.count():
        return first
    voxels = _candidates(masks, unexplained, first, visible)
    if not len(voxels):
        return first
    marked, certain = _shares((masks, sure), replace(first, voxels=voxels), visible)
    peak = largest_nearby(voxels, marked, max(_PEAK_MM / voxel_mm, 1))
    metal = (marked >= np.maximum(_KEEPING_AGREEMENT, _PEAK_SHARE * peak)) & (certain >= _LEAST_SURE)
    if not metal.any():
        return first
    outlined = metal & (marked >= np.maximum(_FILLING_AGREEMENT, _FILLING_PEAK_SHARE * peak))
    everything = _union(first, voxels[metal])
    checked = reprojected_masks(masks, geometry, first.grid, everything, TOLERANCE_MM)
    if (outlined != metal).any():
        checked &= masks
        checked |= reprojected_masks(masks, geometry, first.grid, _union(first, voxels[outlined]), TOLERANCE_MM)
    before, after = ((masks & kept).count() for kept in (first.masks, checked))
    return replace(first, masks=checked, voxels=everything, mended_share=1 - before / max(after, 1))


def _union(first: Checked, more: np.ndarray) -> np.ndarray:
    voxels = np.concatenate([first.voxels, more])
    return voxels[np.unique(np.ravel_multi_index(tuple(voxels.T), first.grid.shape), return_index=True)[1]]


def _candidates(masks: PackedMasks, unexplained: PackedMasks, first: Checked, visible: np.ndarray) -> np.ndarray:
    """The voxels of the first grid that may explain more. A low agreement is slow, so this vote is coarse."""
    fine, geometry = first.grid, first.geometry
    count = int(min(_SECOND_GRID_FIELDS * geometry.field_mm / fine.voxel_mm, fine.shape[0] - 4) / 2)
    grid = VoxelGrid((count, count, count), 2 * fine.voxel_mm)
    try:
        coarse = vote(unexplained, geometry, grid, visible, _UNEXPLAINED_AGREEMENT, _COVERAGE_DEG)
    except TooMuchMetalError:  # so much is unexplained that the geometry cannot be right
        return first.voxels[:0]
    (marked,) = _shares((masks,), replace(first, voxels=coarse, grid=grid), visible)
    corners = 2 * coarse[marked >= _PEAK_SHARE * _KEEPING_AGREEMENT] + (fine.shape[0] - 2 * count) // 2
    return (corners[:, None] + np.argwhere(np.ones((2, 2, 2))).astype(np.int32)).reshape(-1, 3)


def _shares(stacks: tuple[PackedMasks, ...], metal: Checked, visible: np.ndarray) -> np.ndarray:
    """(stacks, voxels): the fraction of the views that see each voxel in which each stack of masks marks it."""
    geometry, (rows, columns) = metal.geometry, visible.shape
    points = np.vstack([metal.voxels.T, np.ones(len(metal.voxels))]).astype(np.float32)
    hits, seeing = np.zeros((len(stacks), len(metal.voxels))), np.zeros(len(metal.voxels))
    for view in range(0, len(geometry), max(len(geometry) // _SAMPLED_VIEWS, 1)):
        image = (geometry.matrices[view] @ metal.grid.affine).astype(np.float32) @ points
        column, row = np.rint(image[:2] / np.maximum(image[2], 1e-3)).astype(np.int64)
        pixels = (row * columns + column).clip(0, visible.size - 1)
        seen = (column >= 0) & (column < columns) & (row >= 0) & (row < rows) & visible.take(pixels)
        seeing += seen
        hits += [seen & stack.at(view, pixels) for stack in stacks]
    return hits / np.maximum(seeing, 1)
