"""A second look at a view that leaves the network in doubt: the mean over its eight flips and quarter turns."""

from collections.abc import Callable

import tensorflow as tf

from markeras.backend import Tensor

# From probabilities or line integrals of (1, rows, columns).
Predict = Callable[[Tensor], Tensor]

_ORIENTATIONS = 8
# The edge of plain metal is always in doubt, so this many pixels around it do not count.
_SURE, _RIM_PIXELS = 0.9, 2
_FAINTEST = 0.05
# As a fraction of the view's metal, with a few pixels added for a view without any. Chosen on validation views.
_MOST_DOUBT, _FEW_PIXELS = 0.04, 50


def with_a_second_look(predict: Predict, views: Tensor) -> Tensor:
    """A plain view costs one pass, and a doubtful one eight."""
    first = predict(views)

    def add(number: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        flipped = tf.boolean_mask([1, 2], [number % 2 > 0, number % 4 > 1])
        order = tf.where(number > 3, [0, 2, 1], [0, 1, 2])
        chances = predict(tf.ensure_shape(tf.transpose(tf.reverse(views, flipped), order), (None, None, None)))
        return number + 1, total + tf.reshape(tf.reverse(tf.transpose(chances, order), flipped), tf.shape(total))

    def mean() -> Tensor:
        return tf.while_loop(lambda number, _: number < _ORIENTATIONS, add, (1, first), parallel_iterations=1)[1]

    return tf.cond(_doubt(first) > _MOST_DOUBT, lambda: mean() / _ORIENTATIONS, lambda: first)


def _doubt(chances: Tensor) -> Tensor:
    highest = tf.nn.max_pool2d(chances[..., None], 2 * _RIM_PIXELS + 1, 1, "SAME")[..., 0]
    open_question = tf.where((highest < _SURE) & (chances > _FAINTEST), 4 * chances * (1 - chances), 0.0)
    return tf.reduce_sum(open_question) / (tf.reduce_sum(chances) + _FEW_PIXELS)
