"""Cone-beam projection and back-projection, for any 3x4 matrices.

Both go through the grid's middle slice, across the axis that is nearest to the rays. Seen from the source, every
parallel slice is a scaled and shifted copy of that plane, so each step is an interpolation between whole rows, which
vectorises. One homography a view then relates the plane to the detector, however that is tilted.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from keras import ops
from scipy import ndimage

from markeras.backend import Tensor, compiled, take_rows
from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid

_UNROLL = 8
_BLOCK_ROWS = 32
_LEAST_TABLE_ROWS, _LEAST_DEPTH = 2**17, 512
# The views' planes are held this many bytes at a time. Each batch costs a pass over the volume.
_BATCH_BYTES = 2**26
# Neighbouring slices share one interpolation along the rotation axis while that moves no sample further than this.
_SHARED_ERROR_VOXELS = 0.25


@dataclass(frozen=True)
class _Plane:
    """The samples of the middle slice that one view needs. Coordinates are in voxels from the grid's centre."""

    axes: tuple[int, int, int]  # of the volume: across the slices, along the plane's columns, along its rows
    homography: np.ndarray  # from the plane's (column, row, 1) to the detector's
    source: np.ndarray  # homogeneous, in the order of `axes`
    corner: np.ndarray
    spacing: float
    counts: np.ndarray  # columns, rows

    def samples_of(self, depths: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """(depths, 4): voxel (i, j) of a slice falls on column `a * i + b` and row `a * j + c`; gives a, b, c, zoom."""
        ahead = 1 - depths * self.source[3] / self.source[0]
        zoom = 1 / np.maximum(ahead, 1e-3)
        first = zoom[:, None] * (-(sizes - 1) / 2 - depths[:, None] * self.source[1:3] / self.source[0])
        return np.column_stack([zoom / self.spacing, (first - self.corner) / self.spacing, zoom * (ahead > 1e-3)])


def _planes(geometry: ConeGeometry, grid: VoxelGrid, spacing: float) -> list[_Plane]:
    rows, columns = geometry.shape
    detector = np.array([[u, v, 1.0] for u in (-1, columns) for v in (-1, rows)])
    upright = np.abs(geometry.axis[::-1]) + np.array([2e-9, 1e-9, 0])
    planes = []
    for matrix, source in zip(geometry.matrices, geometry.sources, strict=True):
        across = int(np.abs(source[2::-1]).argmax())
        beside, along = sorted((axis for axis in range(3) if axis != across), key=lambda axis: upright[axis])
        source = np.append(source[[2 - across, 2 - beside, 2 - along]], source[3] * grid.voxel_mm)
        homography = matrix[:, [2 - beside, 2 - along, 3]] * [grid.voxel_mm, grid.voxel_mm, 1]

        half = (np.array(grid.shape)[[across, beside, along]] + 1) / 2
        box = half * np.array([[a, b, c] for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)])
        ahead = np.maximum(1 - box[:, :1] * source[3] / source[0], 0.2)
        shadow = (box[:, 1:] - box[:, :1] * source[1:3] / source[0]) / ahead
        low, high = shadow.min(axis=0), shadow.max(axis=0)
        seen = detector @ np.linalg.inv(homography).T
        if (seen[:, 2] > 0).all():
            seen = seen[:, :2] / seen[:, 2:]
            low, high = np.maximum(low, seen.min(axis=0)), np.minimum(high, seen.max(axis=0))
        low = low - spacing
        counts = np.ceil(np.maximum(high - low, 0) / spacing).astype(int) + 2
        to_plane = np.array([[spacing, 0, low[0]], [0, spacing, low[1]], [0, 0, 1]])
        planes.append(_Plane((across, beside, along), homography @ to_plane, source, low, spacing, counts))
    return planes


def _by_axes(planes: list[_Plane]) -> Iterable[tuple[tuple[int, int, int], list[int], tuple[int, int]]]:
    """The views that share their axes, with one (rows, columns) for their planes, rounded up to compile seldom."""
    for axes in sorted({plane.axes for plane in planes}):
        views = [view for view, plane in enumerate(planes) if plane.axes == axes]
        columns, rows = -(-np.max([planes[view].counts for view in views], axis=0) // 64) * 64
        yield axes, views, (int(rows), int(columns))


def _neighbours(positions: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Indices and weights of linear interpolation, with zeros beyond both ends."""
    below = ops.floor(positions)
    share = positions - below
    low, high = ops.clip(below, 0, count - 1), ops.clip(below + 1, 0, count - 1)
    low_weight = ops.where(ops.equal(low, below), 1 - share, 0.0)
    high_weight = ops.where(ops.equal(high, below + 1), share, 0.0)
    return ops.cast(low, "int32"), ops.cast(high, "int32"), low_weight, high_weight


def _rows_at(table: Tensor, positions: Tensor, count: Tensor, first: Tensor = 0, gain: Tensor = 1.0) -> Tensor:
    """Interpolate between the `count` rows of `table` that start at `first`."""
    low, high, low_weight, high_weight = _neighbours(positions, count)
    lower = take_rows(table, low + first) * (low_weight * gain)[..., None]
    return lower + take_rows(table, high + first) * (high_weight * gain)[..., None]


def _warp(image: Tensor, homography: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sample `image` at `homography @ (column, row, 1)`. Also gives those columns, rows and third coordinates."""
    u, v = ops.arange(shape[1], dtype="float32")[None], ops.arange(shape[0], dtype="float32")[:, None]
    x, y, w = (homography[k, 0] * u + homography[k, 1] * v + homography[k, 2] for k in range(3))
    w = ops.maximum(w, 1e-6)
    x, y = x / w, y / w
    rows, columns = image.shape
    left, right, left_weight, right_weight = _neighbours(x, columns)
    top, bottom, top_weight, bottom_weight = _neighbours(y, rows)
    flat = ops.reshape(image, (-1,))
    upper, lower = (
        take_rows(flat, row * columns + left) * left_weight + take_rows(flat, row * columns + right) * right_weight
        for row in (top, bottom)
    )
    return upper * top_weight + lower * bottom_weight, x, y, w


@compiled
def _sum_slices(table: Tensor, samples: Tensor, depth: Tensor, height: Tensor, *, shape: tuple[int, int]) -> Tensor:
    """`table` holds `depth` slices of `height` rows. Neither is part of a shape, so few volumes need compiling."""
    rows, columns = (ops.arange(count, dtype="float32") for count in shape)
    lines = ops.cast(height, "float32")

    def add(index: Tensor, total: Tensor) -> Tensor:
        sample = take_rows(samples, index)
        strip = _rows_at(table, (columns - sample[1]) / sample[0], lines, index * height, ops.sign(sample[3]))
        return total + _rows_at(ops.transpose(strip), (rows - sample[2]) / sample[0], table.shape[1])

    return ops.fori_loop(0, depth, add, ops.zeros(shape))


def _as_table(slices: np.ndarray) -> Tensor:
    """The rows of all the slices, padded with zeros to one of a few shapes."""
    depth, height, width = slices.shape
    table = np.zeros((max(_power_of_two(depth * height), _LEAST_TABLE_ROWS), -(-width // 64) * 64), np.float32)
    table[: depth * height].reshape(depth, height, -1)[..., :width] = slices
    return ops.convert_to_tensor(table)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@compiled
def _to_detector(plane: Tensor, homography: Tensor, slopes: Tensor, *, shape: tuple[int, int]) -> Tensor:
    image, column, row, _ = _warp(plane, homography, shape)
    return image * ops.sqrt(1 + ops.square(slopes[0] * column + slopes[1]) + ops.square(slopes[0] * row + slopes[2]))


class Projector:
    """Projects one (z, y, x) volume, centred on the isocentre, in any number of geometries."""

    def __init__(self, volume: np.ndarray, voxel_mm: float, *, samples_per_voxel: float = 2) -> None:
        # Bone or metal fills a small part of its grid, so only the box around it is projected.
        (box,) = ndimage.find_objects((volume != 0).view(np.uint8)) or [(slice(0, 1),) * 3]
        middle = [(side.start + side.stop - 1) / 2 for side in box]
        self._centre_mm, volume = (VoxelGrid(volume.shape, voxel_mm).affine @ [*middle, 1])[:3], volume[box]
        self._grid, self._spacing = VoxelGrid(volume.shape, voxel_mm), 1 / samples_per_voxel
        self._table = cache(lambda axes: _as_table(volume.transpose(axes)))

    def __call__(self, geometry: ConeGeometry) -> np.ndarray:
        """(views, rows, columns): the integral in mm along each pixel's ray."""
        planes = _planes(geometry.about(self._centre_mm), self._grid, self._spacing)
        views = np.empty((len(geometry), *geometry.shape), np.float32)

        def project(view: int, table: Tensor, shape: tuple[int, int]) -> None:
            plane, source = planes[view], planes[view].source
            sizes = np.take(self._grid.shape, plane.axes).astype(np.int32)
            depths = np.arange(max(_power_of_two(int(sizes[0])), _LEAST_DEPTH)) - (sizes[0] - 1) / 2
            samples = plane.samples_of(depths, sizes[1:]).astype(np.float32)
            total = _sum_slices(table, samples, np.array(sizes[0]), np.array(sizes[1]), shape=shape)
            slopes = np.append(plane.spacing * source[3], plane.corner * source[3] - source[1:3]) / source[0]
            inverse = np.linalg.inv(plane.homography).astype(np.float32)
            views[view] = _to_detector(total, inverse, slopes.astype(np.float32), shape=geometry.shape)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for axes, members, shape in _by_axes(planes):
                list(pool.map(partial(project, table=self._table(axes), shape=shape), members))
        views *= self._grid.voxel_mm
        return views


@compiled
def _to_plane(image: Tensor, homography: Tensor, *, shape: tuple[int, int], power: int) -> Tensor:
    plane, _, _, depth = _warp(image, homography, shape)
    return plane / depth**power


@compiled
def _spread(
    planes: Tensor, shared: Tensor, samples: Tensor, thickness: Tensor, *, width: int, rows: int, order: tuple[int, ...]
) -> Tensor:
    """The sum of the planes over one block of the volume: (slices, width, rows), transposed by `order`.

    Each step adds a group of views to a slab of `thickness` slices. For each view of the group, `shared` places the
    rows of a step, and `samples` the columns of a slice.
    """
    views, height, columns = planes.shape
    depth = samples.shape[1]
    slabs = (depth + thickness - 1) // thickness
    table, samples = ops.reshape(planes, (-1, columns)), ops.reshape(samples, (-1, _UNROLL, 3))
    across, along = ops.arange(width, dtype="float32"), ops.arange(rows, dtype="float32")

    def cut(step: Tensor) -> Tensor:
        line, group = take_rows(shared, step), ops.minimum(step // slabs, views // _UNROLL - 1)
        first = (group * _UNROLL + ops.arange(_UNROLL, dtype="int32"))[:, None] * height
        return _rows_at(table, line[:, :1] * along + line[:, 1:], height, first)

    # Each step cuts the next one's strips. Otherwise XLA fuses cut, transpose and sum, which is four times slower.
    def add_slab(step: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        strips = ops.reshape(ops.transpose(state[1], (0, 2, 1)), (-1, rows))

        def add_slice(index: Tensor, volume: Tensor) -> Tensor:
            sample = take_rows(samples, step // slabs * depth + index)
            low, high, low_weight, high_weight = _neighbours(sample[:, :1] * across + sample[:, 1:2], columns)
            ends = ((low, low_weight * sample[:, 2:]), (high, high_weight * sample[:, 2:]))
            total = ops.slice(volume, (index, 0, 0), (1, width, rows))
            for view in range(_UNROLL):
                total += sum(take_rows(strips, at[view] + view * columns) * w[view][:, None] for at, w in ends)
            return ops.slice_update(volume, (index, 0, 0), total)

        first = step % slabs * thickness
        return ops.fori_loop(first, ops.minimum(first + thickness, depth), add_slice, state[0]), cut(step + 1)

    start = (ops.zeros((depth, width, rows)), cut(0))
    return ops.transpose(ops.fori_loop(0, views // _UNROLL * slabs, add_slab, start)[0], order)


def backproject(
    image_of: Callable[[int], Tensor],
    geometry: ConeGeometry,
    grid: VoxelGrid,
    *,
    power: int = 0,
    advance: Callable[[float], object] = lambda views: None,
) -> np.ndarray:
    """(z, y, x): the sum over views of the value that each voxel falls on, divided by its depth to the `power`.

    Depth is the matrices' third coordinate, 1 at the isocentre. `image_of` gives a view by its number, and
    `advance` hears how many views' worth of work was done.
    """
    spacing = 0.6 * max(1.0, geometry.isocentre_pixel_mm / grid.voxel_mm)
    planes = _planes(geometry, grid, spacing)
    volume = np.zeros(grid.shape, np.float32)
    for _, members, shape in _by_axes(planes):

        def warp(view: int, shape: tuple[int, int] = shape) -> Tensor:
            image = ops.convert_to_tensor(image_of(view), "float32")
            return _to_plane(image, planes[view].homography.astype(np.float32), shape=shape, power=power)

        # The batches are of one size, so that they compile once.
        batches = -(-len(members) * 4 * shape[0] * shape[1] // _BATCH_BYTES)
        size = -(-len(members) // (batches * _UNROLL)) * _UNROLL
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for start in range(0, len(members), size):
                batch = members[start : start + size]
                warped = ops.stack([*pool.map(warp, batch), *[ops.zeros(shape)] * (size - len(batch))])
                _add_planes(volume, warped, [planes[view] for view in batch], power, pool, advance)
    return volume


def _add_planes(
    volume: np.ndarray,
    warped: Tensor,
    planes: list[_Plane],
    power: int,
    pool: ThreadPoolExecutor,
    advance: Callable[[float], object],
) -> None:
    turned = volume.transpose(planes[0].axes)
    order = tuple(np.argsort(planes[0].axes).tolist())
    depth, width, height = turned.shape
    samples = np.zeros((len(warped), depth, 4), np.float32)
    for index, plane in enumerate(planes):
        samples[index] = plane.samples_of(np.arange(depth) - (depth - 1) / 2, np.array([width, height]))
    scale, left, top, zoom = samples.reshape(-1, _UNROLL, depth, 4).transpose(3, 0, 2, 1)
    across = np.stack([scale, left, np.where(zoom > 0, zoom**power, 0)], axis=-1)
    rows = min(_BLOCK_ROWS, height)

    def add_block(start: int) -> None:
        ends = np.array([start, start + rows]) - height / 2
        drift = max(np.abs(p.source[2] - ends * p.source[3]).max() / abs(p.source[0]) for p in planes)
        thickness = int(np.clip(1 + 2 * _SHARED_ERROR_VOXELS / max(drift, 1e-9), 1, 16))
        firsts = np.arange(0, depth, thickness)
        lines = np.add.reduceat(np.stack([scale, top + start * scale], axis=-1), firsts, axis=1)
        lines = (lines / np.diff(firsts, append=depth)[:, None, None]).reshape(-1, _UNROLL, 2)
        shared = np.zeros((len(scale) * depth + 1, _UNROLL, 2), np.float32)
        shared[: len(lines)] = lines
        block = _spread(warped, shared, across, np.int32(thickness), width=width, rows=rows, order=order)
        target = turned[:, :, start : start + rows].transpose(order)
        target += np.asarray(block)[tuple(map(slice, target.shape))]

    for _ in pool.map(add_block, range(0, height, rows)):
        advance(len(planes) / -(-height // rows))
