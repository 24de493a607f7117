"""A slice to try the CT functions on, and a picture of what they did."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from markeras.ct.files.slices import MATRIX_LIMITS
from markeras.ct.report import pictures
from markeras.errors import InputError
from markeras.simulation.phantoms import FIELD_MM, pelvis


class PhantomSlice(NamedTuple):
    hu: np.ndarray
    pixel_mm: float


def pelvis_phantom(matrix: int = 512, *, seed: int = 0) -> PhantomSlice:
    """Draw an axial slice of a female pelvis without metal, on a field of 410 mm.

    Parameters
    ----------
    matrix : int, optional
        The number of rows, and of columns.
    seed : int, optional
        Each seed gives a patient of another build, and other noise.

    Returns
    -------
    PhantomSlice
        A named pair of `hu` and `pixel_mm`.

    Examples
    --------
    >>> hu, pixel_mm = markeras.pelvis_phantom(100)
    >>> hu.shape, pixel_mm
    ((100, 100), 4.1)
    """
    least, most = MATRIX_LIMITS
    if not isinstance(matrix, int | np.integer) or not least <= matrix <= most:
        raise InputError(f"matrix must be a whole number from {least} to {most}; got {matrix!r}")
    return PhantomSlice(pelvis(matrix, seed=seed), FIELD_MM / matrix)


def side_by_side(slices: Mapping[str, ArrayLike], window_hu: tuple[float, float] = (-200, 300)) -> Image.Image:
    """Draw slices next to each other in one grey window, each under its title.

    Parameters
    ----------
    slices : dict
        Each title, and its slice of HU. All have one shape.
    window_hu : pair of float, optional
        The values that are drawn black and white.

    Returns
    -------
    PIL.Image.Image
        A notebook shows it, and its `save` method writes a file.

    Examples
    --------
    >>> hu, _ = markeras.pelvis_phantom(64)
    >>> markeras.side_by_side({"Phantom": hu, "Brighter": hu + 100}).size
    (128, 64)
    """
    images = {str(title): np.asarray(hu, np.float32) for title, hu in slices.items()}
    shapes = [image.shape for image in images.values()]
    if len(set(shapes)) != 1 or len(shapes[0]) != 2:
        raise InputError(f"slices must all be [rows, columns] of one shape; got shapes {shapes}")
    if not window_hu[0] < window_hu[1]:
        raise InputError(f"window_hu must be the lower value and then the higher; got {window_hu}")
    return pictures.side_by_side(images, window_hu)
