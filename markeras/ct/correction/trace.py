"""The rays of a linogram that cross metal, and linear interpolation across them."""

from typing import NamedTuple

from keras import ops

from markeras.backend import Tensor, compiled, nearest_marked, take_rows
from markeras.ct.correction.filters import BINOMIAL_3, blur
from markeras.tomography.linogram import Linogram

# In pixels of metal along a ray. With the blur, this leaves a margin of about one pixel for the metal's bloom.
_LEAST_PATH = 0.12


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
        """The image with those rays interpolated from the ones beside them, as fractions of the `expected` linogram."""
        measured = self.transform.project(image) + offset
        return image - self.transform.invert(measured - expected * _bridge(measured / expected, self._trace))

    def shadow(self) -> Tensor:
        """Their fraction of the rays through each pixel."""
        return ops.clip(self.transform.average(ops.cast(self._trace.rays, "float32")), 0.0, 1.0)


@compiled
def _bridge(linogram: Tensor, trace: Trace) -> Tensor:
    """The linogram with a straight line across each run of rays that cross metal."""
    flat = ops.reshape(linogram, (-1,))
    left = take_rows(flat, trace.left)
    return left + trace.share * (take_rows(flat, trace.right) - left)


def _trace(path: Tensor) -> Trace:
    rays, channels = path > _LEAST_PATH, ops.shape(path)[-1]
    channel = ops.arange(channels, dtype="int32")
    # Each view's first and last rays are ends too, so that no bridge leads into the next view.
    left, right = nearest_marked(~rays | (channel == 0) | (channel == channels - 1))
    share = ops.cast(ops.arange(ops.shape(left)[0], dtype="int32") - left, "float32") / ops.cast(
        ops.maximum(right - left, 1), "float32"
    )
    return Trace(rays, *(ops.reshape(values, ops.shape(path)) for values in (left, right, share)))
