"""Labels from two scans of one specimen, with and without metal."""

import numpy as np
from scipy import ndimage

from markeras.errors import InputError

_NOISE_DEVIATIONS = 5
# Metal also shades the scatter around it a little.
_LEAST_CONTRAST = 0.06
_MISALIGNED_SHARE = 0.003
_SPECK_PIXELS = 4


def subtraction_mask(with_metal: np.ndarray, without: np.ndarray, lit: np.ndarray) -> np.ndarray:
    """The `lit` pixels whose line integral the metal raises by more than the noise could."""
    difference = with_metal - without
    difference -= np.median(difference[lit][::7])  # the exposure may have changed between the scans
    smooth = ndimage.gaussian_filter(difference, 0.6)
    # Counting noise grows as the square root of the attenuation. Metal covers too few pixels to move the median.
    growth = np.exp(ndimage.uniform_filter(without, 5) / 2)
    deviation = np.median(np.abs((smooth[:, 2:] - smooth[:, :-2]) / growth[:, 1:-1])[lit[:, 1:-1]]) / 0.6745 / 2**0.5
    threshold = np.maximum(_NOISE_DEVIATIONS * deviation * growth, _LEAST_CONTRAST)
    # Metal only ever darkens a view. Movement darkens one side of each edge and brightens the other.
    brighter = (smooth < -threshold)[lit].mean()
    if brighter > _MISALIGNED_SHARE:
        raise InputError(
            f"{brighter:.1%} of the pixels are brighter with the metal than without it: "
            "the two scans are misaligned, or swapped"
        )
    # Blur spreads an edge; it lies where about half of the light that the metal takes is lost.
    lost = 1 - np.exp(-smooth)
    mask = (smooth > threshold) & (lost > 0.5 * ndimage.maximum_filter(lost, 3)) & lit
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    return mask & (np.bincount(labels.ravel()) >= _SPECK_PIXELS)[labels]
