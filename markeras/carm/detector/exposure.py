"""From detector intensities to finite line integrals, by Lambert-Beer's law."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from scipy import ndimage

from markeras.backend import Tensor, compiled
from markeras.carm.morphology import thin_parts
from markeras.errors import InputError

# No detector resolves less than e^-12 of the beam. Where nothing at all arrives, the line integral is at least 8.
MAX_LINE_INTEGRAL = 12.0
_UNLIT = 8.0
_DEFECT_PIXELS = 4
_SPECK_PIXELS = 4  # in a square of 5, which any wire crosses with more
_LINE_SHARE = 0.45  # a detector is read out in halves, and half a line may fail
_MOVING_VIEWS = 3
_HOT_CONTRAST = 0.3
_LEAST_FLAT = 0.05
_STUCK_VIEWS = 8
_STUCK_PIXELS = 16
MIN_PIXELS = 16


def lambert_beer(intensities: Tensor, i0: Tensor, fixed: Tensor | None = None) -> Tensor:
    """The line integrals of one view, repaired. `i0` is a number or an image."""
    return repair(-tf.math.log(intensities / tf.where(i0 > 0, i0, np.nan)), fixed)


def repair(view: Tensor, fixed: Tensor | None = None) -> Tensor:
    """Fill dead and saturated pixels and lines from their neighbours. Wider dead areas are truly unlit.

    So is a wire that lets no photon through. Unlike a defect it moves, so more than a speck is filled only where it is
    `fixed`: unlit in most views. Without other views, a defect is what runs exactly along a row or a column.
    """
    view = tf.transpose(_without_border(tf.transpose(_without_border(view))))
    dead = ~tf.math.is_finite(view)
    darkest = tf.reduce_max(tf.where(dead, _UNLIT, view))
    view = tf.minimum(tf.where(dead, darkest, view), MAX_LINE_INTEGRAL)
    suspect = dead | (view == tf.reduce_min(view))
    where = tf.cast(tf.where(thin_parts(suspect, _DEFECT_PIXELS)), tf.int32)
    offsets = np.argwhere(np.ones((5, 5))).astype(np.int32) - 2
    around = tf.clip_by_value(where[:, None] + offsets, 0, tf.shape(view) - 1)
    nearness = (0.1 + (offsets**2).sum(axis=1, dtype=np.float32)) ** -2
    good, values, own = ~tf.gather_nd(suspect, around), tf.gather_nd(view, around), tf.gather_nd(view, where)
    weights = tf.cast(good, tf.float32) * nearness
    filled = tf.math.divide_no_nan(tf.reduce_sum(weights * values, axis=1), tf.reduce_sum(weights, axis=1))
    hot = tf.reduce_all(~good | (values > own[:, None] + _HOT_CONTRAST), axis=1)
    fixed = _straight_lines(dead) if fixed is None else fixed
    speck = tf.math.count_nonzero(tf.gather_nd(dead & ~fixed, around), axis=1) <= _SPECK_PIXELS
    defect = tf.where(tf.gather_nd(dead, where), speck | tf.gather_nd(fixed, where), hot)
    return tf.tensor_scatter_nd_update(view, where, tf.where(defect & tf.reduce_any(good, axis=1), filled, own))


def _straight_lines(dead: Tensor) -> Tensor:
    rows, columns = (tf.reduce_mean(tf.cast(dead, tf.float32), axis, keepdims=True) > _LINE_SHARE for axis in (1, 0))
    return rows | columns


def _without_border(view: Tensor) -> Tensor:
    """A first or last row of one value is a frame that was drawn around the picture, or else is like the next row."""
    first, last = (
        tf.where(tf.reduce_all(view[edge, 1:-1] == view[edge, 1]), view[inner], view[edge])
        for edge, inner in ((0, 1), (-1, -2))
    )
    return tf.concat([first[None], view[1:-1], last[None]], 0)


_lambert_beer, _repair = compiled(lambert_beer, xla=False), compiled(repair, xla=False)


def to_line_integrals(
    views: np.ndarray,
    *,
    i0: ArrayLike | None = None,
    flat: np.ndarray | None = None,
    dark: np.ndarray | None = None,
    are_line_integrals: bool = False,
) -> np.ndarray:
    """Finite float32 line integrals of a stack of (views, rows, columns).

    `i0` is the intensity in air, one number or one a view. `flat` is the image of air, and `dark` that without a beam:
    one a view, or any other number to average. With both, `flat` gives the pattern and `i0` its median in each view.
    With neither, each view's brightest part is taken for air.
    """
    if views.ndim != 3 or not len(views) or min(views.shape[1:]) < MIN_PIXELS:
        raise InputError(f"expected (views, rows, columns) with at least {MIN_PIXELS} pixels a side, got {views.shape}")
    darks = _one_a_view("dark", dark, views.shape, 0)
    flats = _one_a_view("flat", flat, views.shape, 1)
    if flat is not None and not _brightest(flats[0] - darks[0]) > 0:
        raise InputError("the flat field is no brighter than the dark field; are the two swapped?")
    levels = None if i0 is None else _levels(i0, len(views))
    unlit = flat is not None and np.isnan(_lit(flats[0] - darks[0]))
    bad, nearest = _stuck_pixels(views, unlit, are_line_integrals)
    result = np.empty(views.shape, np.float32)
    fixed = None
    if len(views) >= _MOVING_VIEWS:
        some = range(0, len(views), max(len(views) // _STUCK_VIEWS, 1))
        works = sum(np.isfinite(views[k]) & (are_line_integrals | (views[k] > darks[k])) for k in some)
        fixed = tf.constant((works <= len(some) / 4) | unlit)

    def air(index: int, view: np.ndarray) -> np.ndarray:
        if flat is None:
            return np.asarray(_brightest(view) if levels is None else levels[index], np.float32)
        pattern = _lit(flats[index] - darks[index])
        return pattern if levels is None else pattern * np.float32(levels[index] / np.nanmedian(pattern[::3, ::3]))

    def convert(index: int) -> None:
        view = views[index].astype(np.float32) - darks[index]
        result[index] = _repair(view, fixed) if are_line_integrals else _lambert_beer(view, air(index, view), fixed)
        result[index][bad] = result[index][nearest]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(convert, range(len(views))))
    return result


def _lit(flat: np.ndarray) -> np.ndarray:
    """NaN where the flat field is dead or behind the collimator: dividing by that would give only noise."""
    return np.where(flat > _LEAST_FLAT * _brightest(flat), flat, np.nan)


def _brightest(view: np.ndarray) -> np.float32:
    sample = np.nan_to_num(view[:: max(len(view) // 128, 1), :: max(view.shape[1] // 128, 1)], posinf=0, neginf=0)
    return np.quantile(ndimage.median_filter(sample, 3), 0.99)


def _levels(i0: ArrayLike, views: int) -> np.ndarray:
    levels = np.ravel(i0).astype(float)
    if len(levels) not in (1, views):
        raise InputError(f"i0: expected one number, or one for each of the {views} views; got {len(levels)}")
    if not (np.isfinite(levels) & (levels > 0)).all():
        raise InputError(f"i0: expected positive numbers, got {levels.min():g}")
    return np.broadcast_to(levels, views)


def _one_a_view(name: str, images: np.ndarray | None, shape: tuple[int, ...], default: float) -> np.ndarray:
    if images is None:
        return np.full(shape[0], default, np.float32)
    if images.shape[-2:] != shape[1:]:
        raise InputError(f"the {name} field has {images.shape[-2:]} pixels, but views have {shape[1:]}")
    images = images.reshape(-1, *shape[1:]).astype(np.float32)
    return images if len(images) == shape[0] else np.broadcast_to(images.mean(axis=0), shape)


def _stuck_pixels(
    views: np.ndarray, known: np.ndarray | bool, are_line_integrals: bool
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """Small patches that read the same in every view, with the nearest good pixel to each of their pixels."""
    stuck = np.zeros(views.shape[1:], bool)
    if len(views) >= _STUCK_VIEWS:
        some = views[:: max(len(views) // 32, 1)]
        stuck = (some == some[0]).all(axis=0) | ~np.isfinite(some).any(axis=0)
        unlit = ~np.isfinite(some[0]) if are_line_integrals else ~(some[0] > 0)
        # Without noise, or with saturated air, much of a good detector stands still too.
        if (stuck & ~unlit).mean() > 0.03:
            stuck &= unlit
    stuck |= known
    bad = np.nonzero(thin_parts(stuck, _STUCK_PIXELS).numpy() if stuck.any() else stuck)
    if not len(bad[0]):
        return bad, bad
    nearest = ndimage.distance_transform_edt(stuck, return_distances=False, return_indices=True)
    return bad, tuple(axis[bad] for axis in nearest)
