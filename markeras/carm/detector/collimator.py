"""Find the part of the detector that the collimator leaves open. Its blades are metal, but not an implant.

The opening is convex: a rectangle at any angle, an octagon or a circle. So it is the convex hull of the pixels that
are brighter than some level, and the right level is the one whose hull follows a steep step into the dark.
"""

from itertools import pairwise

import numpy as np
import tensorflow as tf

from markeras.backend import Tensor

_SIZE = 256  # the search runs on a square of this many cells, with coordinates from -1 to 1
_CELL = 2 / _SIZE
_ANGLES = np.deg2rad(np.arange(360))
_COS, _SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
_LEVELS = np.array([2, 2.5, 3, 3.5, 4, 4.5, 5, 5.5, 6, 7, 8, 10], np.float32)
_LEAST_DARKNESS = 2.6  # as a line integral above the brightest part: blades pass less than 7%
_LEAST_STEP = 0.5
_PENUMBRA_RINGS = 6
_UNBOUNDED = 9.0
_FRAME = 2  # pixels
_BLADE_DISTANCES = np.arange(0.5, 1 + _CELL, _CELL, dtype=np.float32)
_BLADE_SAMPLES = np.linspace(-0.25, 0.25, 11, dtype=np.float32)  # well within the side of an octagon
_LEAST_BLADE_STEP = 0.25  # across four cells; skin and bone are seldom so steep along a straight line


def find_opening(view: Tensor) -> Tensor:
    """(2, 360): how far the opening reaches in the direction of each whole degree, and how far it is fully lit."""
    # A frame around the picture would be the hull of what is lit.
    view = tf.pad(view[_FRAME:-_FRAME, _FRAME:-_FRAME], [[_FRAME] * 2] * 2, "SYMMETRIC")
    outer = _dark_surround(view)

    def with_blades() -> Tensor:
        inside = open_pixels(outer - 2 * _ring(view), tf.shape(view))
        return tf.minimum(outer, _paired_blades(_small(extend(view, inside))[..., 0], _ring(view)))

    return tf.cond(tf.reduce_min(outer) < _UNBOUNDED / 2, with_blades, lambda: outer)


def _small(view: Tensor) -> Tensor:
    return -tf.math.log(tf.image.resize(tf.exp(-view)[..., None], (_SIZE, _SIZE), "area"))


def _ring(view: Tensor) -> Tensor:
    """The width of a pixel or of a cell, whichever is more."""
    return tf.maximum(2 / tf.cast(tf.reduce_min(tf.shape(view)), tf.float32), _CELL)


def _paired_blades(small: Tensor, ring: Tensor) -> Tensor:
    """The opening between blades that stand inside an image intensifier's round field.

    Scatter and processing leave them no darker than a thick body, so they are known by their shape: a straight step
    near the rim, with nothing bright beyond it, that faces another such step.
    """
    out, along = _BLADE_DISTANCES[:, None], _BLADE_SAMPLES
    cos, sin = _COS[:, None, None], _SIN[:, None, None]

    def cell(across: Tensor, sideways: Tensor) -> Tensor:
        place = tf.constant(out) * across + tf.constant(along) * sideways
        return tf.clip_by_value(tf.cast((place + 1) / _CELL, tf.int32), 0, _SIZE - 1)

    values = tf.gather(tf.reshape(small, [-1]), cell(sin, cos) * _SIZE + cell(cos, -sin))
    steps, profile = values[:, 4:] - values[:, :-4], tf.reduce_mean(values, 2)
    beyond = np.triu(np.ones((steps.shape[1],) * 2, bool))
    brightest_beyond = tf.reduce_min(tf.where(beyond, profile[:, None, 4:], np.inf), 2)
    straight = tf.reduce_mean(tf.cast(steps > _LEAST_BLADE_STEP, tf.float32), 2) > 0.8
    dark = brightest_beyond > profile[:, :-4] + _LEAST_BLADE_STEP
    scores = tf.where(straight & dark, tf.reduce_mean(steps, 2), 0.0)
    best, reach = tf.reduce_max(scores, 1), tf.gather(_BLADE_DISTANCES[2:-2], tf.argmax(scores, 1))
    nearby = tf.reduce_max(tf.gather(best, (np.arange(360)[:, None] + np.arange(-8, 9)) % 360), 1)
    blade = (best > 0) & (best >= nearby) & (tf.roll(nearby, 180, 0) > 0)
    return tf.where(blade, tf.stack([reach - ring, reach - 4 * ring]), _UNBOUNDED)


def _dark_surround(view: Tensor) -> Tensor:
    small = _small(view)
    # A closing, against hot pixels behind the blades.
    small = tf.nn.max_pool2d(tf.pad(small, [[1, 1], [1, 1], [0, 0]], "SYMMETRIC")[None], 2, 1, "VALID")
    small = -tf.nn.max_pool2d(-small, 2, 1, "VALID")[0, ..., 0]
    small -= tf.reduce_min(small)
    everything = tf.fill((2, 360), _UNBOUNDED)
    pixel = 2 / tf.cast(tf.reduce_min(tf.shape(view)), tf.float32)
    ring = _ring(view)

    def search() -> Tensor:
        reaches, steps = tf.map_fn(
            lambda level: _hull(small, level, ring), _LEVELS, fn_output_signature=(tf.float32,) * 2
        )
        reach = reaches[tf.argmax(steps)]
        opening = tf.stack([reach, reach - _penumbra(small, reach, ring) - pixel])
        return tf.where(tf.reduce_max(steps) > _LEAST_STEP, opening, everything)

    return tf.cond(_corners(small > _LEAST_DARKNESS) >= 2, search, lambda: everything)


def open_pixels(opening: Tensor, shape: Tensor | tuple[int, ...], *, fully_lit: bool = False) -> Tensor:
    """The pixels inside the opening. `fully_lit` leaves out the blurred edge of the blades too."""
    return _inside(opening[int(fully_lit)], shape[0], shape[1])


def extend(view: Tensor, lit: Tensor) -> Tensor:
    """Replace what is not `lit`, a convex region, by the nearest lit value in its row or column."""

    def nearest(mask: Tensor) -> Tensor:
        marks = tf.cast(mask, tf.int32)
        first = tf.argmax(marks, -1, tf.int32)[..., None]
        last = first + tf.maximum(tf.reduce_sum(marks, -1, keepdims=True) - 1, 0)
        return tf.minimum(tf.maximum(tf.range(tf.shape(mask)[-1]), first), last)

    def along_rows(view: Tensor, lit: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = nearest(tf.reduce_any(lit, 1)), nearest(lit)
        moved = tf.abs(tf.gather(columns, rows) - tf.range(tf.shape(lit)[1]))
        moved += tf.abs(rows - tf.range(tf.shape(lit)[0]))[:, None]
        return tf.gather(tf.gather(view, columns, batch_dims=1), rows), moved

    def extended() -> Tensor:
        sideways, far = along_rows(view, lit)
        upright, high = map(tf.transpose, along_rows(tf.transpose(view), tf.transpose(lit)))
        return tf.where(far <= high, sideways, upright)

    return tf.cond(tf.reduce_all(lit), lambda: view, extended)


def _centres(count: Tensor | int) -> Tensor:
    return (tf.range(tf.cast(count, tf.float32)) + 0.5) * 2 / tf.cast(count, tf.float32) - 1


def _inside(reach: Tensor, rows: Tensor | int, columns: Tensor | int) -> Tensor:
    limits = (reach - _centres(rows)[:, None] * _SIN) / np.where(np.abs(_COS) < 1e-6, np.float32(1e-6), _COS)
    left = tf.reduce_max(tf.where(_COS < -1e-6, limits, -_UNBOUNDED), 1, keepdims=True)
    right = tf.reduce_min(tf.where(_COS < -1e-6, _UNBOUNDED, limits), 1, keepdims=True)
    return (_centres(columns) >= left) & (_centres(columns) <= right)


def _corners(mask: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(mask[:: _SIZE - 1, :: _SIZE - 1], tf.int32))


def _hull(small: Tensor, level: Tensor, ring: Tensor) -> tuple[Tensor, Tensor]:
    """The hull of what is brighter than `level`, and the step across its edge, or 0 if that is no collimator's."""
    lit, centres = small < level, _centres(_SIZE)
    left = tf.reduce_min(tf.where(lit, centres, _UNBOUNDED), 1, keepdims=True)
    right = tf.reduce_max(tf.where(lit, centres, -_UNBOUNDED), 1, keepdims=True)
    support = tf.maximum(left * _COS, right * _COS) + centres[:, None] * _SIN
    reach = tf.reduce_max(tf.where(left <= right, support, -_UNBOUNDED), 0) + _CELL / 2
    # The detector's own edge is no blade.
    reach = tf.where(reach > (np.abs(_COS) + np.abs(_SIN)) * (1 - _CELL / 2), _UNBOUNDED, reach)
    inner, near, hull, far = (_inside(reach + rings * ring, _SIZE, _SIZE) for rings in (-5, -3, 0, 3))
    outside = _mean(small, far & ~hull)
    # Anatomy goes on darkening beyond its edge, and holds no less metal there; a blade is dark at once.
    blade = (outside > _LEAST_DARKNESS) & (outside > _mean(small, ~hull) - 1.5) & (_corners(~hull) >= 2)
    # Around metal in the corners the hull bridges dark bays; along a blade it runs beside light.
    blade &= _mean(tf.cast(lit, tf.float32), near & ~inner) > 0.8
    return reach, tf.where(
        blade & (tf.reduce_mean(tf.cast(inner, tf.float32)) > 0.05), outside - _mean(small, near & ~inner), 0.0
    )


def _penumbra(small: Tensor, reach: Tensor, ring: Tensor) -> Tensor:
    """How far inside the hull the picture stops growing brighter."""
    hulls = [_inside(reach - count * ring, _SIZE, _SIZE) for count in range(_PENUMBRA_RINGS + 1)]
    rings = tf.stack([_mean(small, outer & ~inner) for outer, inner in pairwise(hulls)])
    return (1 + tf.reduce_sum(tf.math.cumprod(tf.cast(rings[:-1] - rings[1:] > 0.06, tf.float32)))) * ring


def _mean(small: Tensor, where: Tensor) -> Tensor:
    weights = tf.cast(where, tf.float32)
    return tf.math.divide_no_nan(tf.reduce_sum(small * weights), tf.reduce_sum(weights))
