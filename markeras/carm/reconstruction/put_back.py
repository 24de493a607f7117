"""Return to the volume the metal that inpainting took out of the views."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from markeras.carm.check.consistency import Checked
from markeras.carm.check.neighbours import largest_nearby
from markeras.tomography.cone_geometry import VoxelGrid
from markeras.tomography.fdk import Views, fdk

# The checked masks may reach this far beyond the projection of the 3D metal, and blur carries the metal further.
_REACH_MM = 1.5
# Beside metal, what is fainter than this fraction of it is its blur and its streaks, and would be a bright halo.
_HALO_SHARE = 0.4
_HALO_MM = 3.0
# What adds as much as dense bone would is put back wherever it is: it may be the faint edge of metal that moved.
_SURELY_METAL_PER_MM = 0.04


def put_back(
    volume: np.ndarray, grid: VoxelGrid, removed: Views, metal: Checked, advance: Callable[[float], object]
) -> None:
    """Add to `volume` the reconstruction of the line integrals that were `removed`, at and beside the 3D metal."""
    index = _voxels_near(metal, grid)
    if not len(index):
        return
    low, high = index.min(axis=0), index.max(axis=0)
    centre_mm = (grid.affine @ np.append((low + high) / 2, 1))[:3]
    box = VoxelGrid(tuple((high - low + 1).tolist()), grid.voxel_mm)
    added = fdk(removed, metal.geometry, box, centre_mm=centre_mm, advance=advance)[tuple((index - low).T)]
    brightest = largest_nearby(index, added, max(_HALO_MM / grid.voxel_mm, 1))
    kept = added > np.clip(_HALO_SHARE * brightest, 0, _SURELY_METAL_PER_MM)
    volume[tuple(index[kept].T)] += added[kept]


def _voxels_near(metal: Checked, grid: VoxelGrid) -> np.ndarray:
    """(count, 3): the voxels of `grid` within reach of the metal. They are found in cells, to be quick."""
    side, shape = max(round(max(_REACH_MM, metal.grid.voxel_mm) / grid.voxel_mm), 1), np.array(grid.shape)
    centred = (metal.voxels - (np.array(metal.grid.shape) - 1) / 2) * (metal.grid.voxel_mm / grid.voxel_mm)
    cells = np.floor((centred + shape / 2) / side).astype(int) + 1
    near = np.zeros(-(-shape // side) + 2, bool)
    near[tuple(cells[((cells >= 0) & (cells < near.shape)).all(axis=1)].T)] = True
    corners = np.argwhere(ndimage.maximum_filter(near, 3)[1:-1, 1:-1, 1:-1]).astype(np.int32) * side
    index = (corners[:, None] + np.argwhere(np.ones((side,) * 3)).astype(np.int32)).reshape(-1, 3)
    return index[(index < shape).all(axis=1)]
