"""The consistency check of Gottschalk et al. (2021): back-project the masks, threshold, and project again."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from markeras.backend import Tensor, compiled
from markeras.carm import require_tensorflow
from markeras.carm.check.voting import MAX_METAL_VOXELS, TOO_MUCH_METAL, VoteInputs, consistent_voxels
from markeras.carm.morphology import close, dilate
from markeras.carm.packed_masks import PackedMasks, packed, unpacked
from markeras.errors import InputError
from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid

AGREEMENT = 0.95
COVERAGE_DEG = 30.0
MAX_VOXELS = 4096
MAX_VIEWS = 2**16 - 1
_PAPER_VOXEL_MM = 0.31
_PAPER_GRID_FIELDS = 1.79
_GRID_FIELDS = 3.0
# However far apart views are, none stands for more than this, so that the coverage takes several of them.
_MOST_DEG_A_VIEW = 6.0
_MOST_METAL_SHARE = 0.7


class TooMuchMetalError(InputError):
    """More voxels may be metal than a vote can hold."""


@dataclass(frozen=True, eq=False)
class Checked:
    """The consistent masks, and the (z, y, x) index in `grid` of each voxel of metal, as `geometry` sees it."""

    masks: PackedMasks
    voxels: np.ndarray
    grid: VoxelGrid
    geometry: ConeGeometry
    mended_share: float = 0.0  # of the pixels that were kept, those that needed the tolerant check's second vote


def check(
    masks: np.ndarray | PackedMasks,
    geometry: ConeGeometry,
    *,
    agreement: float = AGREEMENT,
    coverage_deg: float = COVERAGE_DEG,
    voxel_mm: float | None = None,
    voxels: int | None = None,
    visible: np.ndarray | None = None,
    tolerance_mm: float = 0.0,
) -> Checked:
    """Check boolean masks of (views, rows, columns). `visible` marks the pixels that the collimator leaves open.

    The masks keep their own outline where it is within a voxel, or within `tolerance_mm`, of the metal's projection.
    """
    require_tensorflow()
    if not 0 < agreement <= 1:
        raise InputError(f"agreement: expected a fraction above 0 and at most 1, got {agreement}")
    if not 2 <= len(geometry) <= MAX_VIEWS:
        raise InputError(f"the check needs from 2 to {MAX_VIEWS} views, got {len(geometry)}")
    if (voxel_mm is not None and not 0 < voxel_mm < np.inf) or (voxels is not None and voxels < 1):
        raise InputError(f"a grid needs a positive size, got {voxels} voxels of {voxel_mm} mm")
    masks = PackedMasks.of(masks)
    if (share := masks.count() / np.prod(masks.shape)) > _MOST_METAL_SHARE:
        raise InputError(f"the masks mark {share:.0%} of all pixels as metal: are they inverted? Background must be 0")
    size_mm, count = default_grid(geometry.matrices, masks.shape, voxel_mm, voxels)
    grid = VoxelGrid((int(count),) * 3, float(size_mm))
    if count > MAX_VOXELS:
        raise InputError(f"{grid.shape[0]} voxels a side are past the limit of {MAX_VOXELS}; use larger voxels")
    visible = np.ones(masks.shape[1:], bool) if visible is None else visible
    metal = vote(masks, geometry, grid, visible, agreement, coverage_deg)
    return Checked(reprojected_masks(masks, geometry, grid, metal, tolerance_mm), metal, grid, geometry)


def vote(
    masks: PackedMasks,
    geometry: ConeGeometry,
    grid: VoxelGrid,
    visible: np.ndarray,
    agreement: float,
    coverage_deg: float,
) -> np.ndarray:
    """(count, 3): the voxels that are marked in the fraction `agreement` of the views that see them."""
    settings = (np.float64(agreement), np.float64(coverage_deg), np.float64(grid.voxel_mm), np.int32(grid.shape[0]))
    try:
        return _vote(masks.bits, geometry.matrices, visible, *map(tf.constant, settings)).numpy()
    except tf.errors.InvalidArgumentError as error:
        if TOO_MUCH_METAL not in error.message:
            raise
        message = f"{TOO_MUCH_METAL}: the limit is {MAX_METAL_VOXELS} voxels; use larger voxels"
        raise TooMuchMetalError(message) from error


def reprojected_masks(
    masks: PackedMasks, geometry: ConeGeometry, grid: VoxelGrid, metal: np.ndarray, tolerance_mm: float
) -> PackedMasks:
    """The masks that are consistent with the voxels of `metal`."""
    settings = (
        np.float64(grid.voxel_mm),
        np.int32(grid.shape[0]),
        np.int32(tolerance_mm / geometry.isocentre_pixel_mm),
    )
    bits = _reprojected(masks.bits, masks.view_shape, geometry.matrices, metal, *map(tf.constant, settings))
    return PackedMasks(bits.numpy(), masks.view_shape)


def checked_masks(masks: Tensor, matrices: Tensor) -> Tensor:
    """`check` with its defaults, from and to boolean masks. Traceable at any size."""
    matrices = tf.cast(matrices, tf.float64)
    matrices /= matrices[:, 2:, 3:]
    settings = (tf.constant(AGREEMENT, tf.float64), tf.constant(COVERAGE_DEG, tf.float64))
    grid = default_grid(matrices, tf.shape(masks))
    bits, shape = tf.map_fn(packed, masks, fn_output_signature=tf.uint8), tf.shape(masks)[1:]
    metal = _vote_graph(bits, matrices, tf.ones_like(masks[0]), *settings, *grid)
    bits = _reprojected_graph(bits, shape, matrices, metal, *grid, tf.constant(0))
    return tf.map_fn(lambda view: unpacked(view, shape), bits, fn_output_signature=tf.TensorSpec((None, None), tf.bool))


def default_grid(
    matrices: Tensor, shape: Tensor, voxel_mm: float | None = None, voxels: int | None = None
) -> tuple[Tensor, Tensor]:
    """The voxel size and the voxels a side, where they are not given.

    Voxels are the paper's, within half a pixel to two. The grid spans three fields of view: metal that lies further
    out passes the detector in too few views. Given a count alone, it spans at least the paper's 1.8 fields.
    """
    pixel_mm = 1 / tf.reduce_mean(tf.norm(_gradients(matrices), axis=2))
    field_mm = pixel_mm * tf.cast(tf.reduce_max(shape[1:]), tf.float64)
    if voxel_mm is not None:
        size_mm = tf.constant(voxel_mm, tf.float64)
    else:
        size_mm = tf.clip_by_value(tf.constant(_PAPER_VOXEL_MM, tf.float64), pixel_mm / 2, 2 * pixel_mm)
        size_mm = tf.maximum(size_mm, _PAPER_GRID_FIELDS * field_mm / (voxels or MAX_VOXELS / 2))
    source_mm = 1 / tf.maximum(tf.reduce_max(tf.norm(matrices[:, 2, :3], axis=1)), 1e-9)
    span_mm = tf.minimum(_GRID_FIELDS * field_mm, tf.maximum(source_mm, field_mm))
    return size_mm, tf.cast(tf.math.ceil(span_mm / size_mm), tf.int32) if voxels is None else tf.constant(voxels)


def view_weights(matrices: Tensor, coverage_deg: Tensor) -> tuple[Tensor, Tensor]:
    """The angle that each view stands for, and the least sum of them that must see a voxel, in millidegrees."""
    gradients = _gradients(matrices)
    rays = tf.math.l2_normalize(tf.linalg.cross(gradients[:, 0], gradients[:, 1]), 1)
    chords = tf.norm(rays[1:] - rays[:-1], axis=1)
    steps = tf.pad(tf.asin(tf.minimum(chords / 2, 1)) * (360 / np.pi), [[1, 1]], "SYMMETRIC")
    weights = tf.cast(tf.round(tf.minimum((steps[1:] + steps[:-1]) / 2, _MOST_DEG_A_VIEW) * 1000), tf.int32)
    return weights, tf.minimum(tf.cast(coverage_deg * 1000, tf.int32), tf.reduce_sum(weights))


def _gradients(matrices: Tensor) -> Tensor:
    return tf.convert_to_tensor(matrices[:, :2, :3] - matrices[:, :2, 3:] * matrices[:, 2:, :3])


def _by_index(matrices: Tensor, voxel_mm: Tensor, voxels: Tensor) -> Tensor:
    """The matrices that take a voxel's (z, y, x, 1) index to its pixel."""
    steps = matrices[:, :, 2::-1] * voxel_mm
    first = matrices[:, :, 3:] - tf.reduce_sum(steps, 2, keepdims=True) * tf.cast(voxels - 1, tf.float64) / 2
    return tf.concat([steps, first], 2)


def _vote_graph(
    bits: Tensor,
    matrices: Tensor,
    visible: Tensor,
    agreement: Tensor,
    coverage_deg: Tensor,
    voxel_mm: Tensor,
    voxels: Tensor,
) -> Tensor:
    weights, least_weight = view_weights(matrices, coverage_deg)
    return consistent_voxels(
        VoteInputs(bits, visible, _by_index(matrices, voxel_mm, voxels), weights, least_weight, agreement), voxels
    )


def _reprojected_graph(
    bits: Tensor,
    shape: Tensor,
    matrices: Tensor,
    metal: Tensor,
    voxel_mm: Tensor,
    voxels: Tensor,
    tolerance_pixels: Tensor,
) -> Tensor:
    by_index = _by_index(matrices, voxel_mm, voxels)
    surface = tf.cast(tf.transpose(tf.pad(_surface(metal), [[0, 0], [0, 1]], constant_values=1)), tf.float32)
    voxel_pixels = tf.cast(tf.reduce_max(tf.norm(_gradients(matrices), axis=2), 1) * voxel_mm, tf.float32)
    return tf.map_fn(
        lambda view: packed(_reproject(surface, unpacked(view[0], shape), view[1], view[2], tolerance_pixels)),
        (bits, tf.cast(by_index, tf.float32), voxel_pixels),
        fn_output_signature=tf.TensorSpec((None,), tf.uint8),
    )


_vote = compiled(_vote_graph, xla=False)
# The number of voxels differs at every call, and one trace serves them all.
_reprojected = tf.function(
    _reprojected_graph,
    autograph=False,
    input_signature=[
        tf.TensorSpec((None, None), tf.uint8),
        tf.TensorSpec((2,), tf.int32),
        tf.TensorSpec((None, 3, 4), tf.float64),
        tf.TensorSpec((None, 3), tf.int32),
        tf.TensorSpec((), tf.float64),
        tf.TensorSpec((), tf.int32),
        tf.TensorSpec((), tf.int32),
    ],
)


def _surface(voxels: Tensor) -> Tensor:
    """The voxels that lack a neighbour. They project to the same pixels as all of them."""
    strides = np.array([4 * MAX_VOXELS**2, 2 * MAX_VOXELS, 1])
    keys = tf.reduce_sum(tf.cast(voxels, tf.int64) * strides, 1)
    known = tf.concat([tf.sort(keys), [np.iinfo(np.int64).max]], 0)
    enclosed = [tf.gather(known, tf.searchsorted(known, keys + step)) == keys + step for step in (*strides, *-strides)]
    return voxels[~tf.reduce_all(enclosed, 0)]


def _reproject(surface: Tensor, mask: Tensor, matrix: Tensor, voxel_pixels: Tensor, tolerance_pixels: Tensor) -> Tensor:
    """One view's consistent mask: the projection of the voxels, with the mask's own outline wherever the two agree.

    Voxels are coarser than pixels, so the projection alone would fray every edge, and lose a tenth of a thin wire.
    """
    size = tf.shape(mask)[:, None]
    image = matrix @ surface
    pixels = tf.cast(tf.floor(image[1::-1] / tf.maximum(image[2], 1e-3) + 0.5), tf.int32)
    # Voxels just off the detector still shade its edge.
    slack = tf.cast(4 * voxel_pixels, tf.int32) + 2
    near = tf.where(tf.reduce_all((pixels >= -slack) & (pixels < size + slack), 0) & (image[2] > 1e-3))[:, 0]

    def merge() -> Tensor:
        dots = tf.gather(pixels, near, axis=1)
        spacing = voxel_pixels / tf.reduce_min(tf.gather(image[2], near))
        reach = tf.maximum(tf.cast(0.75 * spacing + 1.3, tf.int32), tolerance_pixels)
        low, high = tf.reduce_min(dots, 1) - 2 * reach, tf.reduce_max(dots, 1) + 2 * reach + 1
        height, width = tf.unstack(high - low)
        flat = (dots[0] - low[0]) * width + dots[1] - low[1]
        centres = tf.reshape(tf.scatter_nd(flat[:, None], tf.ones_like(flat), [height * width]), (height, width)) > 0
        shadow = close(centres, tf.cast(tf.math.ceil(1.42 * spacing), tf.int32) + 1)
        own = _window(mask, low, high)
        square = 2 * reach + 1
        # Near to what is discarded or restored, the mask's outline cannot be trusted, and the projection decides.
        discarded, missed = own & ~dilate(shadow, square), shadow & ~dilate(own, square)
        merged = (own & (shadow | ~dilate(discarded, square + 2))) | (shadow & dilate(missed, square + 2))
        return _window(merged, -low, size[:, 0] - low)

    return tf.cond(tf.size(near) > 0, merge, lambda: tf.zeros_like(mask))


def _window(mask: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """`mask[low:high]` on both axes, false where that lies beyond the mask."""
    start, stop = (tf.clip_by_value(end, 0, tf.shape(mask)) for end in (low, high))
    before = tf.clip_by_value(-low, 0, high - low)
    after = high - low - before - (stop - start)
    return tf.pad(mask[start[0] : stop[0], start[1] : stop[1]], tf.stack([before, after], 1))
