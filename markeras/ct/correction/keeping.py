"""Which pixels are the implant's, and keep their values. `implant` is the network's probability for each."""

from keras import ops

from markeras.backend import Tensor
from markeras.constants import METAL_HU
from markeras.ct.correction.filters import connected, dilate

DENSE_HU = 2000.0
_SURE, _DOUBTFUL, _HOPELESS = 0.5, 0.07, 0.004


def kept_pixels(hu: Tensor, guess: Tensor, implant: Tensor) -> Tensor:
    bright = (guess > 0) | (hu >= METAL_HU)
    return (bright & ~streaks_among(bright, implant)) | ((hu >= DENSE_HU) & (implant > _SURE))


def streaks_among(bright: Tensor, implant: Tensor) -> Tensor:
    """The bright pixels that may be corrected: they touch a sure implant, and are unlikely to be part of it.

    A separate bright object is never among them, so that the network cannot erase a needle or a seed. Nor is a
    peak of the probability, which may be a needle inside a streak.
    """
    highest = dilate(implant, 2)
    summits = ops.cast((implant > _HOPELESS) & (implant >= highest), "float32")
    peaks = (dilate(summits, 2) > 0) & (implant > 0.3 * highest)
    return connected(bright & (implant > _SURE), bright) & (implant < _DOUBTFUL) & ~peaks
