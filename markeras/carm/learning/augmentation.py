"""Online augmentation of patches of line integrals. Cropping, flips and quarter turns come before it."""

import itertools
import math
from collections.abc import Callable

import keras
from keras import ops

from markeras.backend import Tensor


class _Draws(keras.random.SeedGenerator):
    """Random numbers that are seeded by the batch itself, so that a stream holds no state and repeats exactly."""

    def __init__(self, views: Tensor) -> None:
        self._seed = ops.cast(ops.mod(ops.abs(ops.sum(views[:, ::7, ::5])) * 4099, 2**24), "int32")
        self._count = itertools.count()
        self._batch = ops.shape(views)[0]

    def next(self, ordered: bool = True) -> Tensor:
        return ops.cast(ops.stack([self._seed, ops.convert_to_tensor(next(self._count), "int32")]), "uint32")

    def each(self, low: float, high: float) -> Tensor:
        """One number for each patch."""
        return keras.random.uniform((self._batch, 1, 1), low, high, seed=self)

    def each_log(self, low: float, high: float) -> Tensor:
        return ops.exp(self.each(math.log(low), math.log(high)))

    def sometimes(self, odds: float, change: Callable[[Tensor, "_Draws"], Tensor], batch: Tensor) -> Tensor:
        """Costly changes apply to a whole batch or not at all, so that they cost only when they apply."""
        return ops.cond(self.each(0, 1)[0, 0, 0] < odds, lambda: change(batch, self), lambda: batch)


def augment(views: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Rotation, Poisson noise, contrast and brightness as in the paper, and what image processing does to X-rays."""
    draws = _Draws(views)
    views, masks = ops.unstack(draws.sometimes(0.12, _rotate, ops.stack([views, masks], axis=-1)), 2, axis=-1)
    views = draws.sometimes(0.2, _poisson_noise, views)
    views = draws.sometimes(0.2, _texture, views)
    knee, choice = draws.each_log(1, 6), draws.each(0, 1)
    views = ops.where(choice < 0.2, knee * ops.log1p(ops.relu(views) / knee), views)
    views *= ops.where(choice > 0.6, draws.each_log(0.55, 1.6), 1.0)
    views += draws.each(-0.6, 0.9)
    views = draws.sometimes(0.1, _soften, views)
    views = draws.sometimes(0.1, _enhance_edges, views)
    views = draws.sometimes(0.06, _eight_bits, views)
    return draws.sometimes(0.1, _defects, views), ops.cast(masks > 0.5, "float32")


def _rotate(pairs: Tensor, draws: _Draws) -> Tensor:
    angle, zoom = draws.each(-math.pi / 4, math.pi / 4)[:, 0], draws.each_log(1, 1.8)[:, 0]
    cos, sin, middle = ops.cos(angle) / zoom, ops.sin(angle) / zoom, (pairs.shape[1] - 1) / 2
    rows = [cos, -sin, middle * (1 - cos + sin), sin, cos, middle * (1 - cos - sin), 0 * cos, 0 * cos]
    return ops.image.affine_transform(pairs, ops.concatenate(rows, axis=1), fill_mode="reflect")


def _poisson_noise(views: Tensor, draws: _Draws) -> Tensor:
    # The square root of a Poisson count is close to normal, with a deviation of one half (Anscombe).
    photons = draws.each_log(2e3, 1e5)
    roots = ops.sqrt(photons * ops.exp(-views)) + keras.random.normal(ops.shape(views), stddev=0.5, seed=draws)
    return -ops.log(ops.maximum(ops.round(ops.square(ops.relu(roots)) - 0.25), 0.5) / photons)


def _blur(views: Tensor, reach: int) -> Tensor:
    for _ in range(2):
        padded = ops.pad(views, ((0, 0), (reach, reach), (0, 0)), "symmetric")
        views = ops.transpose((padded[:, : -2 * reach] + views + padded[:, 2 * reach :]) / 3, (0, 2, 1))
    return views


def _texture(views: Tensor, draws: _Draws) -> Tensor:
    """Trabeculae, which the CT volumes are too coarse to hold."""
    fine = _blur(keras.random.normal(ops.shape(views), seed=draws), 1)
    return views + draws.each(0, 0.03) * fine + draws.each(0, 0.15) * _blur(fine, 2)


def _soften(views: Tensor, draws: _Draws) -> Tensor:
    once = _blur(views, 1)
    return ops.where(draws.each(0, 1) < 0.5, once, _blur(_blur(once, 1), 1))


def _enhance_edges(views: Tensor, draws: _Draws) -> Tensor:
    return views + draws.each(0, 0.8) * (views - _blur(_blur(_blur(views, 1), 3), 7))


def _eight_bits(views: Tensor, draws: _Draws) -> Tensor:
    white = draws.each(150, 500)
    return -ops.log(ops.maximum(ops.round(white * ops.exp(-views)), 0.5) / white)


def _defects(views: Tensor, draws: _Draws) -> Tensor:
    """Pixels and lines whose gain is wrong."""
    batch, size = ops.shape(views)[0], views.shape[1]
    pixels = keras.random.uniform(ops.shape(views), seed=draws) < draws.each_log(1e-4, 3e-3)
    lines = keras.random.uniform((batch, 1, size), seed=draws) < 0.004
    lines = ops.where(draws.each(0, 1) < 0.5, lines, ops.transpose(lines, (0, 2, 1)))
    return views + ops.cast(pixels, "float32") * draws.each(-2, 4) + ops.cast(lines, "float32") * draws.each(-0.5, 0.3)
