"""The rays of a linogram that cross metal, and linear interpolation across them."""

from typing import NamedTuple

from keras import ops

from markeras.backend import Tensor, compiled, take_rows
from markeras.ct.correction.filters import BINOMIAL_3, blur
from markeras.tomography.linogram import Linogram

# In pixels of metal along a ray. With the blur, this leaves a margin of about one pixel for the metal's bloom.
_LEAST_PATH = 0.12
# Enough doublings to cross the widest linogram.
_DOUBLINGS = 12


class Trace(NamedTuple):
    """For each ray: whether it crosses metal, the nearest rays on each side that do not, and its place between them."""

    rays: Tensor
    left: Tensor
    right: Tensor
    share: Tensor


class Rays:
    """The rays of a square image that cross its `metal`."""

    def __init__(self, metal: Tensor) -> None:
        self.transform = Linogram(ops.shape(metal)[0])
        self._trace = _trace(self.transform.project(blur(metal, BINOMIAL_3)))

    def bridged(self, image: Tensor, expected: Tensor | float = 1.0, offset: float = 0.0) -> Tensor:
        """The image with those rays interpolated from the ones beside them, as shares of the `expected` linogram."""
        measured = self.transform.project(image) + offset
        return image - self.transform.invert(measured - expected * _bridge(measured / expected, self._trace))

    def shadow(self) -> Tensor:
        """Their share of the rays through each pixel."""
        return ops.clip(self.transform.average(ops.cast(self._trace.rays, "float32")), 0.0, 1.0)


@compiled
def _bridge(linogram: Tensor, trace: Trace) -> Tensor:
    """The linogram with a straight line across each run of rays that cross metal."""
    flat = ops.reshape(linogram, (-1,))
    left = take_rows(flat, trace.left)
    return left + trace.share * (take_rows(flat, trace.right) - left)


@compiled
def _trace(path: Tensor) -> Trace:
    rays = path > _LEAST_PATH
    halves, slopes, channels = ops.shape(rays)
    channel = ops.arange(channels, dtype="int32")
    left = _running_max(ops.where(rays, 0, channel))
    right = channels - 1 - ops.flip(_running_max(ops.where(ops.flip(rays, -1), 0, channel)), -1)
    share = ops.cast(channel - left, "float32") / ops.cast(ops.maximum(right - left, 1), "float32")
    first = ops.reshape(ops.arange(halves * slopes, dtype="int32") * channels, (halves, slopes, 1))
    return Trace(rays, first + left, first + right, share)


def _running_max(values: Tensor) -> Tensor:
    channels = ops.shape(values)[-1]
    for doubling in range(_DOUBLINGS):
        shift = min(2**doubling, channels) if isinstance(channels, int) else ops.minimum(2**doubling, channels)
        values = ops.maximum(values, ops.pad(values[..., : channels - shift], [(0, 0), (0, 0), (shift, 0)]))
    return values
