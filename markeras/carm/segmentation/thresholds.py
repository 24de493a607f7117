"""From the network's probabilities to masks."""

from functools import reduce

import numpy as np

from markeras.errors import InputError
from markeras.networks.segmenter import PAPERS_THRESHOLD
from markeras.networks.store import ModelFile

# The check removes what the views do not agree on, but it cannot find a wire that nearly all of them missed.
_MOST_BEFORE_A_CHECK = 10
_RIM_PIXELS = 2
_CORE_PIXELS = 1  # each way. A wire that is thinner would lose too much of itself with its rim.
_RIM_DIVISOR = 4


def threshold_of(model: ModelFile, given: int | None, *, checked: bool) -> int:
    """In percent: the one that is `given`, or else the model's own, which a check lowers."""
    if given is None:
        own = model.settings.get("threshold", PAPERS_THRESHOLD)
        return min(own, _MOST_BEFORE_A_CHECK) if checked else own
    if not 1 <= given <= 99:
        raise InputError(f"threshold: expected a percentage from 1 to 99, got {given}")
    return given


def mask_of(percent: np.ndarray, threshold: int) -> np.ndarray:
    """One view's metal, without the faint rim that a low threshold would add to whatever is wide and plain to see."""
    peak = _nearby(np.maximum, _nearby(np.minimum, percent, _CORE_PIXELS), _CORE_PIXELS + _RIM_PIXELS)
    return (percent >= threshold) & (percent > peak // _RIM_DIVISOR)


def _nearby(extreme: np.ufunc, image: np.ndarray, reach: int) -> np.ndarray:
    """The extreme of the square around each pixel. On bytes, this is much faster than SciPy's filters."""
    padded = np.pad(image, reach, "edge")
    for size in image.shape:
        padded = reduce(extreme, (padded[start : start + size] for start in range(2 * reach + 1))).T
    return padded
