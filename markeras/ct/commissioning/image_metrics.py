"""How far an image is from its reference. Arrays are HU of one shape; `where` picks the pixels that count."""

import math
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from markeras.constants import BODY_HU

_MAD_TO_SIGMA = 1.4826


def _pick(values: np.ndarray, where: np.ndarray | None) -> np.ndarray:
    return values.ravel() if where is None else values[where]


def _mean(values: np.ndarray) -> float:
    return float(values.mean(dtype=np.float64)) if values.size else math.nan


def bias(hu: np.ndarray, reference: np.ndarray, where: np.ndarray | None = None) -> float:
    """The signed mean error in HU: negative where `hu` is too dark. Like every metric here, NaN for no pixels."""
    return _mean(_pick(hu, where).astype(np.float64) - _pick(reference, where))


def rmse(hu: np.ndarray, reference: np.ndarray, where: np.ndarray | None = None) -> float:
    return math.sqrt(_mean(np.square(_pick(hu, where).astype(np.float64) - _pick(reference, where))))


def psnr(
    hu: np.ndarray, reference: np.ndarray, where: np.ndarray | None = None, *, window_hu: tuple[float, float]
) -> float:
    """In dB, with both images clipped to `window_hu`, whose width is the peak. State the window with the figure."""
    error = rmse(np.clip(hu, *window_hu), np.clip(reference, *window_hu), where)
    return 20 * math.log10((window_hu[1] - window_hu[0]) / error) if error else math.inf


def ssim(
    hu: np.ndarray, reference: np.ndarray, where: np.ndarray | None = None, *, window_hu: tuple[float, float]
) -> float:
    """Wang's SSIM in each slice (Gaussian weights, sigma 1.5), with `window_hu` mapped to 0..1, averaged."""
    from skimage.metrics import structural_similarity

    low, high = window_hu
    a, b = (((np.clip(x, low, high) - low) / (high - low)).reshape(-1, *hu.shape[-2:]) for x in (hu, reference))
    options = {"data_range": 1, "gaussian_weights": True, "use_sample_covariance": False, "full": True}
    maps = [structural_similarity(*pair, **options)[1] for pair in zip(a, b, strict=True)]
    return _mean(_pick(np.reshape(maps, hu.shape), where))


def smooth(hu: np.ndarray, pixel_mm: tuple[float, float], sigma_mm: float) -> np.ndarray:
    """A Gaussian blur within each slice."""
    return ndimage.gaussian_filter(hu, [sigma_mm / size for size in pixel_mm], axes=(-2, -1))


def noise(hu: np.ndarray, pixel_mm: tuple[float, float], where: np.ndarray | None = None) -> float:
    """The spread in HU about a 3 mm blur, from the median deviation, so that a few edges in `where` do not count."""
    detail = _pick(hu - smooth(hu, pixel_mm, 3.0), where)
    return _MAD_TO_SIGMA * float(np.median(np.abs(detail - np.median(detail)))) if detail.size else math.nan


def streak_amplitude(hu: np.ndarray, reference: np.ndarray, pixel_mm: tuple[float, float], where: np.ndarray) -> float:
    """Bright to dark in HU: the 2.5th to the 97.5th percentile of the error, after a 1 mm blur has calmed noise."""
    weight = smooth(where.astype(np.float32), pixel_mm, 1.0)
    error = smooth(np.where(where, hu - reference, np.float32(0)), pixel_mm, 1.0)[where] / weight[where]
    return float(np.ptp(np.percentile(error, [2.5, 97.5]))) if error.size else math.nan


def dice(mask: np.ndarray, reference: np.ndarray) -> float:
    total = np.count_nonzero(mask) + np.count_nonzero(reference)
    return 2 * np.count_nonzero(mask & reference) / total if total else math.nan


def relative_stopping_power(hu: np.ndarray) -> np.ndarray:
    """A generic calibration: 0 at air, 1 at water, and half as steep above water, as bone is."""
    return np.maximum(1 + np.where(hu > 0, hu / 2000, hu / 1000), 0)


def water_path_errors_mm(
    hu: np.ndarray,
    reference: np.ndarray,
    pixel_mm: tuple[float, float],
    where: np.ndarray,
    *,
    angles: int = 18,
    calibration: Callable[[np.ndarray], np.ndarray] = relative_stopping_power,
) -> np.ndarray:
    """The signed error in water-equivalent length of each ray that crosses `where` in one slice.

    Rays are one pixel apart, at evenly spaced angles, and only their length inside `where` counts.
    """
    rows, columns = np.nonzero(where)
    if not rows.size:
        return np.zeros(0)
    error = np.where(where, calibration(hu) - calibration(reference), 0)
    points_mm, step_mm = np.array([rows * pixel_mm[0], columns * pixel_mm[1]]), min(pixel_mm)
    errors = []
    for angle in np.linspace(0, np.pi, angles, endpoint=False):
        # Resample on a grid that is turned by the angle and just holds `where`, and sum along its rows.
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        turned = turn @ points_mm / step_mm
        first = np.floor(turned.min(axis=1)) - 1
        matrix = turn.T * step_mm / np.array(pixel_mm)[:, None]
        shape = (turned.max(axis=1) - first).astype(int) + 3
        sums = ndimage.affine_transform(error, matrix, matrix @ first, shape, np.float64, order=1).sum(axis=1)
        crossing = np.bincount(np.rint(turned[0] - first[0]).astype(np.intp), minlength=len(sums)) > 0
        errors.append(sums[ndimage.binary_closing(crossing, iterations=2) | crossing] * step_mm)
    return np.concatenate(errors)


def body_mask(hu: np.ndarray) -> np.ndarray:
    """The outline of each slice with all that it encloses, without thin things such as the couch's shell."""
    in_plane = ndimage.generate_binary_structure(2, 1).reshape((1,) * (hu.ndim - 2) + (3, 3))
    solid = ndimage.binary_opening(hu > BODY_HU, in_plane, iterations=3)
    planes = solid.reshape(-1, *hu.shape[-2:])
    filled = np.empty_like(planes)
    for index, plane in enumerate(planes):
        # Labelling the air is many times quicker than binary_fill_holes.
        air, _ = ndimage.label(np.pad(~plane, 1, constant_values=True))
        filled[index] = air[1:-1, 1:-1] != air[0, 0]
    return filled.reshape(hu.shape)
