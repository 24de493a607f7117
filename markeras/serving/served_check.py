"""The paper's consistency check as one graph, which fails where `markeras check` does."""

import numpy as np
import tensorflow as tf

from markeras.backend import Tensor
from markeras.carm.check import mistakes
from markeras.carm.check.consistency import checked_masks

# Between two views an object stays within about one of this many cells along each side of the detector.
_CELLS = 32


def check_scan(scan: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
    """The outputs for one scan's masks and matrices."""
    masks, matrices = scan[0] > 0, scan[1]
    checked = checked_masks(masks, matrices)
    total, kept = _count(masks), _count(masks & checked)
    lasting = _lasting_pixels(masks & ~checked)
    has_metal = ~_is_without_metal(masks, lasting)
    wrong = has_metal & mistakes.mostly_lost(total, kept, tf.reduce_sum(lasting))
    suspect = wrong | (has_metal & (tf.reduce_sum(lasting) > mistakes.SUSPECT_SHARE * total))
    found = tf.cond(suspect, lambda: _mistakes(masks, matrices), lambda: tf.zeros(len(mistakes.MISTAKES), tf.bool))
    named = tf.strings.reduce_join(tf.boolean_mask(list(mistakes.MISTAKES), found), separator=", or ")
    cause = tf.where(tf.reduce_any(found), "it looks as if " + named, mistakes.UNKNOWN_CAUSE)
    fits = tf.Assert(~(wrong | tf.reduce_any(found)), ["the consistency check discarded much of the metal: " + cause])
    with tf.control_dependencies([fits]):
        share = tf.math.divide_no_nan(total - kept, total)
        return {"checked_masks": tf.cast(checked, tf.uint8), "discarded_share": share}


def _count(masks: Tensor, axis: tuple[int, ...] | None = None) -> Tensor:
    return tf.cast(tf.math.count_nonzero(masks, axis), tf.float32)


def _lasting_pixels(lost: Tensor) -> Tensor:
    """For each view, the lost pixels that have lost pixels nearby in the views before and after it."""
    cell = tf.maximum(tf.shape(lost)[1:] // _CELLS, 1)
    cells = tf.shape(lost)[1:] // cell

    def binned(view: Tensor) -> Tensor:
        whole = view[: cells[0] * cell[0], : cells[1] * cell[1]]
        return _count(tf.reshape(whole, (cells[0], cell[0], cells[1], cell[1])), (1, 3))

    counts = tf.map_fn(binned, lost, fn_output_signature=tf.TensorSpec((None, None)))
    near = tf.pad(tf.nn.max_pool2d(counts[..., None], 3, 1, "SAME")[..., 0] > 0, [[1, 1], [0, 0], [0, 0]])
    return tf.reduce_sum(tf.where(near[:-2] & near[2:], counts, 0.0), (1, 2))


def _is_without_metal(masks: Tensor, lasting: Tensor) -> Tensor:
    views, rows, columns = tf.unstack(tf.cast(tf.shape(masks), tf.float32), 3)
    bare = _count(_count(masks, (1, 2)) < mistakes.SPECKS_SHARE * rows * columns)
    run = tf.cast(tf.math.ceil(mistakes.FLEETING_VIEWS * views), tf.int32)
    so_far = tf.pad(tf.cumsum(tf.cast(lasting > 0, tf.int32)), [[1, 0]])
    return (bare >= mistakes.FLEETING_VIEWS * views) & tf.reduce_all(so_far[run:] - so_far[:-run] < run)


def _mistakes(masks: Tensor, matrices: Tensor) -> Tensor:
    step = tf.maximum(tf.shape(masks)[0] // mistakes.TRIAL_VIEWS, 1)
    some = tf.ensure_shape(masks[::step], (None, None, None))
    pairs = [(some, matrices), *(undo(some, matrices) for undo in mistakes.MISTAKES.values())]
    trials = (tf.stack([pair[0] for pair in pairs]), tf.stack([pair[1][::step] for pair in pairs]))

    def lost(pair: tuple[Tensor, Tensor]) -> Tensor:
        trial, rays = tf.ensure_shape(pair[0], (None, None, None)), tf.ensure_shape(pair[1], (None, 3, 4))
        return tf.math.divide_no_nan(_count(trial & ~checked_masks(trial, rays)), _count(trial))

    shares = tf.map_fn(lost, trials, fn_output_signature=tf.TensorSpec((), np.float32), parallel_iterations=1)
    return mistakes.is_saved(shares[0], shares[1:])
