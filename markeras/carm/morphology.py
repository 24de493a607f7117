"""Morphology of one mask by squares, whose size may be known only when the graph runs."""

import tensorflow as tf

from markeras.backend import Tensor


def dilate(mask: Tensor, size: Tensor | int) -> Tensor:
    return _any_in_squares(tf.pad(mask, [[size // 2, (size - 1) // 2]] * 2), size)


def close(mask: Tensor, size: Tensor | int) -> Tensor:
    """Fill the gaps that a square of `size` does not fit into. Beyond the edge lies background."""
    return ~_any_in_squares(~_any_in_squares(tf.pad(mask, [[size - 1, size - 1]] * 2), size), size)


def thin_parts(mask: Tensor, size: int) -> Tensor:
    """The pixels that no square of `size` inside the mask covers."""
    fits = ~_any_in_squares(~mask, size)
    return mask & ~_any_in_squares(tf.pad(fits, [[size - 1, size - 1]] * 2), size)


def _any_in_squares(mask: Tensor, size: Tensor | int) -> Tensor:
    """Smaller by `size - 1` each way. Each step doubles the reach."""

    def grow(reach: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        step = tf.minimum(reach, size - reach)
        mask = mask[step:] | mask[:-step]
        return reach + step, mask[:, step:] | mask[:, :-step]

    invariants = (tf.TensorShape([]), tf.TensorShape([None, None]))
    return tf.while_loop(lambda reach, _: reach < size, grow, (tf.constant(1), mask), invariants)[1]
