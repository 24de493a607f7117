"""A geometry of twelve numbers a view: 3x4 matrices, or the rows of ASTRA's `cone_vec`."""

import numpy as np

from markeras.errors import InputError

# A detector's rows and columns are square to each other, and its pixels nearly square. Calibration errs by far less.
_MOST_COSINE = 0.1
_MOST_ASPECT = 5.0
_LEAST_DISTANCE_PIXELS = 8.0


def matrices_of(numbers: np.ndarray, shape: tuple[int, ...] | None) -> np.ndarray:
    """(views, 3, 4), for a detector of (rows, columns). Flat rows of twelve are told apart by what they describe."""
    if not numbers.size or numbers.shape[-1] not in (4, 12) or numbers.size % 12:
        raise InputError(f"expected a 3x4 matrix or a row of 12 numbers for each view, got shape {numbers.shape}")
    vectors = numbers.reshape(-1, 4, 3)
    if numbers.shape[-1] == 4 or not _are_cone_vec(vectors):
        return numbers.reshape(-1, 3, 4)
    if shape is None:
        raise InputError("ASTRA's cone_vec rows need the detector's \"shape\", as [rows, columns]")
    source, middle, across, down = vectors.transpose(1, 0, 2)
    first = middle - across * (shape[1] - 1) / 2 - down * (shape[0] - 1) / 2
    to_pixels = np.linalg.inv(np.stack([across, down, first - source], axis=2))
    return np.concatenate([to_pixels, -to_pixels @ source[..., None]], axis=2)


def _are_cone_vec(vectors: np.ndarray) -> bool:
    """Whether each view is a source, the detector's middle, and the steps to the next column and the next row."""
    source, middle, across, down = vectors.transpose(1, 0, 2)
    width, height, distance = (np.linalg.norm(vector, axis=1) for vector in (across, down, middle - source))
    square = np.abs((across * down).sum(axis=1)) < _MOST_COSINE * width * height
    alike = np.maximum(width, height) < _MOST_ASPECT * np.minimum(width, height)
    return bool((square & alike & (distance > _LEAST_DISTANCE_PIXELS * width)).all())
