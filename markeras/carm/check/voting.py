"""Back-projection of masks as a vote: the voxels that are metal in nearly all of the views that see them.

The result is that of testing every voxel in every view. Blocks are tested first, against bounds that can only err
towards keeping them, and anything is dropped as soon as the views that remain could not save it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from markeras.backend import Tensor, compiled
from markeras.carm.packed_masks import unpacked

MAX_METAL_VOXELS = 2**25
TOO_MUCH_METAL = "too much of the grid may be metal"
# Rounds to the nearest pixel. The excess keeps symmetric geometries off exact ties, which rounding errors would decide.
HALF_PIXEL = 0.5 + 1e-7
_LARGEST_BLOCK = 64
_CELL = 4  # pixels a side, in the tables that blocks are tested against
_CHUNK = 4096


@dataclass(frozen=True)
class VoteInputs:
    """Only the `visible` pixels of the masks' `bits` vote. `matrices` take a voxel's (z, y, x, 1) index to its pixel.

    A voxel needs a hit in the fraction `agreement` of the views that see it, whose
    `weights` must sum to `least_weight`.
    """

    bits: Tensor
    visible: Tensor
    matrices: Tensor
    weights: Tensor
    least_weight: Tensor
    agreement: Tensor


def consistent_voxels(inputs: VoteInputs, voxels: Tensor) -> Tensor:
    """(count, 3): the index of each voxel that wins the vote, in a cube of `voxels` a side."""
    shape = tf.shape(inputs.visible)
    metal = tf.map_fn(
        lambda bits: _summed_cells(unpacked(bits, shape) & inputs.visible, False),
        inputs.bits,
        fn_output_signature=tf.int32,
    )
    blind = _summed_cells(~inputs.visible, True)
    coarse = tf.cast(inputs.matrices, tf.float32)
    line = tf.range(0, voxels, _LARGEST_BLOCK)
    corners = tf.reshape(tf.stack(tf.meshgrid(line, line, line, indexing="ij"), -1), (-1, 3))

    def refine(size: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
        half = tf.cast(size - 1, tf.float32) / 2
        corners, _ = _count(inputs, corners, lambda *chunk: _count_blocks(*chunk, metal, blind, coarse, half))
        # Blocks of 2 would cost more to test than they save.
        last = size == 4
        offsets = tf.cond(last, lambda: _cube(4), lambda: _cube(2) * (size // 2))
        few_enough = tf.Assert(tf.shape(corners)[0] <= MAX_METAL_VOXELS // tf.shape(offsets)[0], [TOO_MUCH_METAL])
        with tf.control_dependencies([few_enough]):
            corners = tf.reshape(corners[:, None] + offsets, (-1, 3))
        return tf.where(last, 1, size // 2), corners[tf.reduce_max(corners, 1) < voxels]

    start, invariants = (tf.constant(_LARGEST_BLOCK), corners), (tf.TensorShape([]), tf.TensorShape([None, 3]))
    _, corners = tf.while_loop(lambda size, _: size > 1, refine, start, invariants)
    tables = (
        tf.reshape(inputs.bits, (-1,)),
        tf.reshape(inputs.visible, (-1,)),
        shape,
        inputs.matrices,
        inputs.weights,
    )
    winners, counts = _count(inputs, corners, lambda *chunk: _count_voxels(*chunk, *tables))
    return winners[counts[2] >= inputs.least_weight]


def _cube(side: int) -> Tensor:
    return tf.constant(np.argwhere(np.ones((side,) * 3)), tf.int32)


def _count(inputs: VoteInputs, points: Tensor, kernel: Callable[..., Tensor]) -> tuple[Tensor, Tensor]:
    """The points that are not outvoted, and their (hits, misses, weight). Each round's views span the whole scan."""
    views = tf.shape(inputs.matrices)[0]
    order = tf.argsort(tf.range(views) * 40503 % 65536)
    first = tf.minimum(tf.cast(2.5 * (1 - inputs.agreement) * tf.cast(views, tf.float64), tf.int32) + 2, views)
    ends = tf.stack([0, first, tf.minimum(2 * first, views), views])
    least_views = tf.cast(inputs.least_weight // tf.maximum(tf.reduce_max(inputs.weights), 1), tf.float64)

    def vote(turn: Tensor, points: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        total = tf.shape(points)[0]
        # Chunks have one size, so that the kernels compile once.
        chunks = tf.reshape(tf.pad(points, [[0, _CHUNK - total % _CHUNK], [0, 0]]), (-1, _CHUNK, 3))
        votes = tf.map_fn(
            lambda chunk: kernel(tf.transpose(chunk), order, ends[turn], ends[turn + 1]), chunks, parallel_iterations=16
        )
        counts += tf.reshape(tf.transpose(votes, (1, 0, 2)), (3, -1))[:, :total]
        best, misses = tf.cast(counts[0] + views - ends[turn + 1], tf.float64), tf.cast(counts[1], tf.float64)
        alive = tf.where((best > 0) & (best + 1e-9 >= inputs.agreement * tf.maximum(best + misses, least_views)))[:, 0]
        return turn + 1, tf.gather(points, alive), tf.gather(counts, alive, axis=1)

    start = (tf.constant(0), points, tf.zeros((3, tf.shape(points)[0]), tf.int32))
    invariants = (tf.TensorShape([]), tf.TensorShape([None, 3]), tf.TensorShape([3, None]))
    return tf.while_loop(lambda turn, *_: turn < 3, vote, start, invariants)[1:]


def _summed_cells(mask: Tensor, beyond: bool) -> Tensor:
    """The summed-area table of the cells that hold any of the mask."""
    missing = -tf.shape(mask) % _CELL
    mask = tf.pad(mask, [[0, missing[0]], [0, missing[1]]], constant_values=beyond)
    rows, columns = tf.unstack(tf.shape(mask) // _CELL)
    # Four bytes read as one number are non-zero if any of them is.
    words = tf.bitcast(tf.reshape(tf.cast(mask, tf.uint8), (rows, _CELL, columns, _CELL)), tf.int32)
    cells = tf.sign(tf.reduce_max(words, 1))
    return tf.pad(tf.cumsum(tf.cumsum(cells, 0), 1), [[1, 0], [1, 0]])


def _over_views(order: Tensor, start: Tensor, stop: Tensor, vote: Callable[[Tensor], Tensor]) -> Tensor:
    """The sum of each view's votes, which are packed as hits + (misses << 16) + (weight << 32)."""
    _, total = tf.while_loop(
        lambda index, _: index < stop,
        lambda index, total: (index + 1, total + tf.ensure_shape(vote(tf.gather(order, index)), (_CHUNK,))),
        (start, tf.zeros(_CHUNK, tf.int64)),
    )
    return tf.cast(tf.stack([total % 2**16, total // 2**16 % 2**16, total // 2**32]), tf.int32)


def _homogeneous(matrix: Tensor, points: Tensor) -> list[Tensor]:
    return [
        matrix[k, 0] * points[0] + matrix[k, 1] * points[1] + matrix[k, 2] * points[2] + matrix[k, 3] for k in range(3)
    ]


@compiled
def _count_voxels(
    points: Tensor,
    order: Tensor,
    start: Tensor,
    stop: Tensor,
    bits: Tensor,
    visible: Tensor,
    shape: Tensor,
    matrices: Tensor,
    weights: Tensor,
) -> Tensor:
    points, size = tf.cast(points, tf.float64), tf.cast(shape, tf.float64)

    def vote(view: Tensor) -> Tensor:
        x, y, depth = _homogeneous(tf.gather(matrices, view), points)
        column, row = x / depth + HALF_PIXEL, y / depth + HALF_PIXEL
        inside = (depth > 0) & (column >= 0) & (column < size[1]) & (row >= 0) & (row < size[0])
        pixel = tf.cast(tf.where(inside, tf.floor(row) * size[1] + tf.floor(column), np.float64(0)), tf.int32)
        byte = tf.gather(bits, tf.bitwise.right_shift(pixel, 3) + view * ((shape[0] * shape[1] + 7) // 8))
        hit = tf.bitwise.right_shift(tf.cast(byte, tf.int32), pixel & 7) & 1 > 0
        votes = tf.where(hit, np.int64(1), np.int64(2**16)) + tf.cast(tf.gather(weights, view), tf.int64) * 2**32
        return tf.where(inside & tf.gather(visible, pixel), votes, np.int64(0))

    return _over_views(order, start, stop, vote)


@compiled
def _count_blocks(
    corners: Tensor,
    order: Tensor,
    start: Tensor,
    stop: Tensor,
    metal: Tensor,
    blind: Tensor,
    matrices: Tensor,
    half: Tensor,
) -> Tensor:
    """A hit is a view in which some voxel of the block may hit, and a miss is one in which all surely miss."""
    centres = tf.cast(corners, tf.float32) + half
    rows, columns = tf.shape(blind)[0], tf.shape(blind)[1]
    metal, blind = tf.reshape(metal, (-1,)), tf.reshape(blind, (-1,))

    def vote(view: Tensor) -> Tensor:
        matrix = tf.gather(matrices, view)
        *across, depth = _homogeneous(matrix, centres)
        nearest = depth - half * (tf.abs(matrix[2, 0]) + tf.abs(matrix[2, 1]) + tf.abs(matrix[2, 2]))
        ahead = nearest > 1e-2
        whole, bounds = ahead, []
        for k, count in enumerate((columns, rows)):
            middle = across[k] / tf.maximum(depth, 1e-2)
            spread = sum(tf.abs(matrix[k, axis] - middle * matrix[2, axis]) for axis in range(3))
            reach = half * spread / tf.maximum(nearest, 1e-2) + 0.1
            low, high = (middle - reach + 0.5) / _CELL, (middle + reach + 0.5) / _CELL + 1
            last = tf.cast(count - 1, tf.float32)
            whole &= (low >= 0) & (high < last + 1)
            bounds += [tf.cast(tf.clip_by_value(end, 0, last), tf.int32) for end in (low, high)]
        left, right, top, bottom = bounds

        def touches(table: Tensor, first: Tensor) -> Tensor:
            a, b, c, d = (tf.gather(table, first + y * columns + x) for y in (top, bottom) for x in (left, right))
            return a + d > b + c

        miss = tf.where(whole & ~touches(blind, 0), np.int64(2**16), np.int64(0))
        return tf.where(touches(metal, view * rows * columns) | ~ahead, np.int64(1), miss)

    return _over_views(order, start, stop, vote)
