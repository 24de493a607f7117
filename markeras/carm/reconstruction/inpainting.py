"""Reconstruction without streaks: fill in the views under the metal, reconstruct, and put the metal back."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from markeras.carm.binning import binned, binned_geometry
from markeras.carm.check.consistency import Checked
from markeras.carm.morphology import dilate
from markeras.carm.packed_masks import PackedMasks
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
_PRIOR_VIEWS = 32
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
    pixels = np.flatnonzero(mask)
    if not len(pixels):
        return view
    down, across = np.divmod(pixels, mask.shape[1])
    total, weight = np.zeros((2, len(pixels)))
    by_column = np.argsort(across, kind="stable")
    ways = ((view, down, across, np.s_[:]), (view.T, across[by_column], down[by_column], by_column))
    for image, rows, columns, order in ways:
        width = image.shape[1]
        starts = np.append(True, (np.diff(rows) != 0) | (np.diff(columns) != 1))
        run = np.cumsum(starts) - 1
        first, last = columns[starts][run] - 1, columns[np.roll(starts, -1)][run] + 1
        # Where a run reaches the detector's edge, its other end stands in, as if from far away.
        near = np.where(first >= 0, 1 / (columns - first), 0)
        far = np.where(last < width, 1 / (last - columns), 0)
        values = near * image[rows, first] + far * image[rows, np.minimum(last, width - 1)]
        trust = np.maximum(near * far, (near + far) / width)
        total[order] += trust * values / np.maximum(near + far, 1e-12)
        weight[order] += trust
    filled, known = view.copy(), weight > 0
    filled.flat[pixels[known]] = total[known] / weight[known]
    return filled


def reconstruct(
    views: np.ndarray,
    geometry: ConeGeometry,
    grid: VoxelGrid,
    metal: Checked | None,
    water_per_mm: float = WATER_PER_MM,
) -> np.ndarray:
    """(z, y, x) attenuation per mm, from line integrals. Without `metal` it is plain FDK.

    Only checked masks are taken: they are the projection of their 3D metal, so all that is inpainted has a place to go.
    """
    corrected = metal is not None and metal.masks.count() > 0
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
    covered = PackedMasks.of(dilate(mask, size).numpy() for mask in metal.masks)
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
    covered: PackedMasks,
    geometry: ConeGeometry,
    water_per_mm: float,
    advance: Callable[[float], object],
) -> list[np.ndarray]:
    """Each view's values under its mask. Interpolation would erase bone's edges: a first volume supplies them."""
    count = min(_PRIOR_VOXELS, max(geometry.shape))
    grid = VoxelGrid((count, count, count), geometry.field_mm / count)
    # Pixels of half a voxel hold all the detail that this grid can.
    size = max(max(geometry.shape) // (2 * count), 1)
    first = fdk(
        lambda view: binned(inpaint(views[view], covered[view]), size),
        binned_geometry(geometry, size),
        grid,
        water_per_mm=water_per_mm,
        advance=advance,
    )
    first *= np.stack(list(geometry.field_slices(grid)))
    body = first[first > _LEAST_TISSUE_PER_MM]
    tissue = np.median(body) if len(body) else _LEAST_TISSUE_PER_MM
    bone = np.where(ndimage.gaussian_filter(first, 0.6) > _BONE_OVER_TISSUE * tissue, first - tissue, 0)
    project = Projector(bone, grid.voxel_mm, samples_per_voxel=1.3)

    def fill(view: int, prior: np.ndarray) -> np.ndarray:
        mask = covered[view]
        return inpaint(views[view] - prior, mask)[mask] + prior[mask]

    fills: list[np.ndarray] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(views), _PRIOR_VIEWS):
            some = np.s_[start : start + _PRIOR_VIEWS]
            fills += pool.map(fill, range(len(views))[some], project(geometry[some]))
    return fills
