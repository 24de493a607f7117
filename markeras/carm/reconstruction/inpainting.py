"""Reconstruction without streaks: fill in the views under the metal, reconstruct, and put the metal back."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from markeras.carm.check.consistency import Checked
from markeras.carm.morphology import dilate
from markeras.carm.reconstruction.put_back import put_back
from markeras.errors import InputError
from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid
from markeras.tomography.cone_projectors import Projector
from markeras.tomography.fdk import fdk

WATER_PER_MM = 0.02
MAX_VOXELS = 1024
_PAPER_VOXELS = 512
# The blur of the focal spot and the detector carries metal this far beyond its mask, and at least one pixel.
_HALO_MM = 0.35
_PRIOR_VOXELS = 192
_PRIOR_VIEWS = 100
_LEAST_TISSUE_PER_MM = 0.008
_BONE_OVER_TISSUE = 1.2


def reconstruction_grid(geometry: ConeGeometry, voxel_mm: float | None = None, voxels: int | None = None) -> VoxelGrid:
    """A cube that spans the field of view unless both are given: on the paper's C-arm, 512 voxels of 0.31 mm."""
    count = voxels or (
        int(np.ceil(geometry.field_mm / voxel_mm)) if voxel_mm else min(_PAPER_VOXELS, max(geometry.shape))
    )
    if count > MAX_VOXELS:
        raise InputError(f"{count} voxels a side are past the limit of {MAX_VOXELS}; use larger voxels")
    return VoxelGrid((count, count, count), voxel_mm or float(f"{geometry.field_mm / count:.2g}"))


def inpaint(view: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Interpolate across the mask along rows and along columns. The shorter way counts for more."""
    total, weight = np.zeros((2, view.size), np.float32)
    for image, marks, turned in ((view, mask, False), (view.T, mask.T, True)):
        rows, columns = np.nonzero(marks)
        if not len(rows):
            return view
        starts = np.append(True, (np.diff(rows) != 0) | (np.diff(columns) != 1))
        run = np.cumsum(starts) - 1
        first, last = columns[starts][run] - 1, columns[np.roll(starts, -1)][run] + 1
        # Where a run reaches the detector's edge, its other end stands in, as if from far away.
        near = np.where(first >= 0, 1 / (columns - first), 0)
        far = np.where(last < marks.shape[1], 1 / (last - columns), 0)
        values = near * image[rows, first] + far * image[rows, np.minimum(last, marks.shape[1] - 1)]
        trust = np.maximum(near * far, (near + far) / marks.shape[1])
        pixels = np.ravel_multi_index((columns, rows) if turned else (rows, columns), view.shape)
        total[pixels] += trust * values / np.maximum(near + far, 1e-12)
        weight[pixels] += trust
    filled, known = view.copy(), np.flatnonzero(weight)
    filled.flat[known] = total[known] / weight[known]
    return filled


def reconstruct(
    views: np.ndarray,
    geometry: ConeGeometry,
    grid: VoxelGrid,
    metal: Checked | None,
    water_per_mm: float = WATER_PER_MM,
) -> np.ndarray:
    """(z, y, x) attenuation per mm, from line integrals. Without `metal` it is plain FDK.

    Only checked masks are taken: they are the shadow of their 3D metal, so all that is inpainted has a place to go.
    """
    corrected = metal is not None and bool(metal.masks.any())
    with tqdm(
        desc="Reconstructing",
        total=len(views) * (1 + 2 * corrected),
        bar_format="{l_bar}{bar}| {remaining}",
        leave=False,
        disable=None,
    ) as bar:
        if metal is None or not corrected:
            return fdk(views.__getitem__, geometry, grid, water_per_mm=water_per_mm, advance=bar.update)
        return _without_streaks(views, geometry, grid, metal, water_per_mm, bar.update)


def _without_streaks(
    views: np.ndarray,
    geometry: ConeGeometry,
    grid: VoxelGrid,
    metal: Checked,
    water_per_mm: float,
    advance: Callable[[float], object],
) -> np.ndarray:
    size = 2 * max(round(_HALO_MM / geometry.isocentre_pixel_mm), 1) + 1
    covered = np.stack([dilate(mask, size).numpy() for mask in metal.masks])
    fills = _bone_guided_fills(views, covered, geometry, water_per_mm, advance)

    def filled(view: int) -> np.ndarray:
        image = views[view].copy()
        image[covered[view]] = fills[view]
        return image

    volume = fdk(filled, geometry, grid, water_per_mm=water_per_mm, advance=advance)
    put_back(volume, grid, lambda view: views[view] - filled(view), metal, advance)
    return volume


def _bone_guided_fills(
    views: np.ndarray,
    covered: np.ndarray,
    geometry: ConeGeometry,
    water_per_mm: float,
    advance: Callable[[float], object],
) -> list[np.ndarray]:
    """Each view's values under its mask. Interpolation would erase bone's edges: a first volume supplies them."""
    count = min(_PRIOR_VOXELS, max(geometry.shape))
    grid = VoxelGrid((count, count, count), geometry.field_mm / count)
    first = fdk(
        lambda view: inpaint(views[view], covered[view]), geometry, grid, water_per_mm=water_per_mm, advance=advance
    )
    first *= np.stack(list(geometry.field_slices(grid)))
    body = first[first > _LEAST_TISSUE_PER_MM]
    tissue = np.median(body) if len(body) else _LEAST_TISSUE_PER_MM
    bone = np.where(ndimage.gaussian_filter(first, 0.6) > _BONE_OVER_TISSUE * tissue, first - tissue, 0)
    project, fills = Projector(bone, grid.voxel_mm, samples_per_voxel=1.3), []
    for start in range(0, len(views), _PRIOR_VIEWS):
        some = np.s_[start : start + _PRIOR_VIEWS]
        for view, mask, prior in zip(views[some], covered[some], project(geometry[some]), strict=True):
            fills.append(inpaint(view - prior, mask)[mask] + prior[mask])
    return fills
