"""Refuse values that are not what the exposure options say, or whose polarity is inverted."""

import numpy as np
from scipy import ndimage

from markeras.carm.binning import binned
from markeras.carm.detector.collimator import open_pixels
from markeras.carm.detector.exposure import to_line_integrals
from markeras.carm.segmentation.inference import levelled, scan_opening
from markeras.errors import InputError

_CELLS = 96
_VIEWS = 6
_MOST_LINE_INTEGRAL = 40
# Blades and the fall of light near them make any field a basin, so this much of its half width is left out.
_RIM = 0.15
_SATURATED_RIM = 0.03  # more than an implant that leaves the field would cover
_ADVICE = "If that is wrong, use --trust-polarity"


def require_line_integrals(
    stored: np.ndarray, views: np.ndarray, *, are_line_integrals: bool, i0_known: bool = False
) -> None:
    """`views` are the line integrals that were made from the `stored` values."""
    require_range(stored, views, are_line_integrals=are_line_integrals, i0_known=i0_known)
    require_polarity(stored, views, are_line_integrals=are_line_integrals)


def _some(stack: np.ndarray) -> np.ndarray:
    return np.nan_to_num(stack[:: -(-len(stack) // _VIEWS)].astype(np.float32), posinf=0, neginf=0)


def require_range(stored: np.ndarray, views: np.ndarray, *, are_line_integrals: bool, i0_known: bool) -> None:
    """Refuse intensities that were called line integrals, and the reverse, by their size."""
    views = _some(views)
    usual, high = np.quantile(_some(stored)[:, ::4, ::4], (0.8, 0.999))
    if are_line_integrals and usual > _MOST_LINE_INTEGRAL:
        raise InputError(
            f"values near {usual:.0f} are too high for -ln(I / I0). If they are intensities, whose polarity is the "
            "inverse of that of line integrals, give --i0 or --flat instead; if they are scaled, undo that"
        )
    small = stored.dtype.kind == "f" and not i0_known and 1.5 < high < _MOST_LINE_INTEGRAL / 2
    if not are_line_integrals and (small or np.quantile(views[:, ::4, ::4], 0.01) > 7):
        raise InputError(
            f"values up to {high:g} are too low for intensities. If they are line integrals, whose polarity is "
            "the inverse of that of intensities, use --line-integrals; otherwise give the right I0"
        )


def require_polarity(stored: np.ndarray, views: np.ndarray, *, are_line_integrals: bool) -> None:
    """Refuse views that are plainly the negative of a body."""
    values, views = _some(stored), _some(views)
    low, high = np.quantile(values[:, ::4, ::4], (0.001, 0.999))
    if not high > low:
        return
    opposite = to_line_integrals(high - values, are_line_integrals=are_line_integrals)
    opening = np.minimum(scan_opening(views), scan_opening(opposite))
    if not are_line_integrals and _has_saturated_air(values, opening):
        return
    opening -= _RIM
    (detail, outline), (other_detail, other_outline) = _solidity(views, opening), _solidity(opposite, opening)
    # Two limbs side by side make a basin too, but their bones are still ridges.
    if outline < 0 and other_detail > 0.1 and other_outline - outline + 2 * (other_detail - detail) > 1:
        if are_line_integrals:
            raise InputError(f"the polarity is inverted: in line integrals, air is low and bone high. {_ADVICE}")
        raise InputError(
            "the polarity is inverted: in intensities, air is bright and bone dark. "
            f"Use --line-integrals if the values are -ln(I / I0), or else invert them. {_ADVICE}"
        )


def _has_saturated_air(intensities: np.ndarray, opening: np.ndarray) -> bool:
    """Whether a stretch of the field's rim has the highest value of all. Air does that, and nothing in a negative."""
    lit = np.asarray(open_pixels(opening, intensities.shape[1:], fully_lit=True))
    rim = lit & ~ndimage.binary_erosion(lit, iterations=3)
    return bool(rim.any() and (intensities[:, rim] == intensities[:, lit].max()).mean() > _SATURATED_RIM)


def _solidity(views: np.ndarray, opening: np.ndarray) -> np.ndarray:
    """Two scores from -1 to 1 that a body earns and its negative does not.

    Its details, bone and metal, are ridges rather than valleys, and its outline is a hill rather than a basin.
    """
    cell = max(min(views.shape[1:]) // _CELLS, 1)
    scores = []
    for view in views:
        small = binned(np.asarray(levelled(view, opening)), cell)
        small /= np.ptp(small) + 1e-6
        up, down = (np.add(_relief(sign * small), _relief(sign * small.T)) for sign in (1, -1))
        scores.append((up - down) / (up + down + 1e-2))
    return np.mean(scores, axis=0)


def _relief(image: np.ndarray) -> tuple[float, float]:
    """Along rows, how far pixels stand above near neighbours on both sides, and above the lowest on both sides."""
    near = np.minimum(image[:, 4:-4] - image[:, :-8], image[:, 4:-4] - image[:, 8:])
    floor = np.maximum(np.minimum.accumulate(image, 1), np.minimum.accumulate(image[:, ::-1], 1)[:, ::-1])
    return np.square(np.maximum(near, 0)).sum(), np.square(image - floor).sum()
