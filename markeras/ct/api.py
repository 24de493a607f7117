"""The image job on arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from markeras.ct.correction.corrector import Correction, Corrector
from markeras.ct.files.slices import check_grid
from markeras.ct.streaming import FAR_APART_MM, corrected_arrays
from markeras.errors import InputError


def reduce(
    hu: ArrayLike,
    pixel_mm: float | Sequence[float],
    *,
    slice_mm: float | None = None,
    positions_mm: ArrayLike | None = None,
    method: str = "unet",
    model: Path | str | None = None,
) -> np.ndarray:
    """Remove the metal artifacts from a slice or a series.

    Parameters
    ----------
    hu : array_like
        One axial slice [rows, columns], or a series [slices, rows, columns], in HU.
    pixel_mm : float or pair of float
        One size, or the spacing of the rows and of the columns.
    slice_mm : float, optional
        The distance between slices. With it, each slice is corrected with the help of those around it, and those just
        past an implant's end are corrected too. Without it or `positions_mm`, the slices are independent.
    positions_mm : array_like, optional
        Each slice's position, rising, for a series with gaps or uneven spacing. It takes the place of `slice_mm`.
    method : {"unet", "rl-arcnn", "nmar", "li"}, optional
        One of two networks, or of two classical methods.
    model : str or Path, optional
        A model file or a training run's folder, in place of the shipped weights.

    Returns
    -------
    numpy.ndarray
        New float32 HU. The implant, the padding and the slices without metal have their values unchanged.

    Examples
    --------
    >>> hu, pixel_mm = markeras.pelvis_phantom(64)
    >>> scan = markeras.add_metal(hu, pixel_mm, "hip")
    >>> corrected = markeras.reduce(scan.artifact, pixel_mm)
    >>> corrected.shape, np.array_equal(corrected, scan.artifact)
    ((64, 64), False)
    """
    return reduce_with_mask(hu, pixel_mm, slice_mm=slice_mm, positions_mm=positions_mm, method=method, model=model).hu


def reduce_with_mask(
    hu: ArrayLike,
    pixel_mm: float | Sequence[float],
    *,
    slice_mm: float | None = None,
    positions_mm: ArrayLike | None = None,
    method: str = "unet",
    model: Path | str | None = None,
) -> Correction:
    """Remove the metal artifacts as `reduce` does, and also return the implant's pixels.

    Parameters
    ----------
    hu : array_like
        One axial slice [rows, columns], or a series [slices, rows, columns], in HU.
    pixel_mm : float or pair of float
        One size, or the spacing of the rows and of the columns.
    slice_mm : float, optional
        The distance between slices. With it, each slice is corrected with the help of those around it, and those just
        past an implant's end are corrected too. Without it or `positions_mm`, the slices are independent.
    positions_mm : array_like, optional
        Each slice's position, rising, for a series with gaps or uneven spacing. It takes the place of `slice_mm`.
    method : {"unet", "rl-arcnn", "nmar", "li"}, optional
        One of two networks, or of two classical methods.
    model : str or Path, optional
        A model file or a training run's folder, in place of the shipped weights.

    Returns
    -------
    Correction
        A named pair of the corrected `hu` and the boolean mask `metal`, both of the input's shape.

    Examples
    --------
    >>> hu, pixel_mm = markeras.pelvis_phantom(64)
    >>> scan = markeras.add_metal(hu, pixel_mm, "hip")
    >>> corrected, metal = markeras.reduce_with_mask(scan.artifact, pixel_mm)
    >>> bool(metal.any()), np.array_equal(corrected[metal], scan.artifact[metal])
    (True, True)
    """
    given, spacing_mm = checked_slices(hu, pixel_mm, slice_mm)
    stack = given.reshape(-1, *given.shape[-2:])
    if positions_mm is None:
        positions_mm = np.arange(len(stack)) * (slice_mm or FAR_APART_MM)
    positions = np.asarray(positions_mm, float)
    if positions.shape != (len(stack),) or not (np.isfinite(positions).all() and (np.diff(positions) > 0).all()):
        raise InputError(f"positions_mm must hold one rising position for each of the {len(stack)} slices")
    found = np.zeros(stack.shape, bool)
    outcomes = corrected_arrays(stack, spacing_mm, positions, Corrector(method, model))
    for outcome in tqdm(outcomes, "Correcting", len(stack), unit="slice", leave=False, delay=2, disable=None):
        if outcome.metal is not None:
            stack[outcome.index], found[outcome.index] = outcome.after.values, outcome.metal
    return Correction(stack.reshape(given.shape), found.reshape(given.shape))


def checked_slices(
    hu: ArrayLike, pixel_mm: float | Sequence[float], slice_mm: float | None
) -> tuple[np.ndarray, tuple[float, float]]:
    """A caller's slices as a new float32 array, and the spacing of their rows and columns."""
    given = np.array(hu, np.float32, order="C")
    if given.ndim not in (2, 3) or not given.size:
        raise InputError(f"hu must be [rows, columns] or [slices, rows, columns]; got shape {given.shape}")
    if not np.isfinite(given).all():
        raise InputError("hu must be finite; it holds NaN or infinity")
    if given.min() >= 0 and np.mean((given > 850) & (given < 1200)) > 0.05:
        raise InputError("hu has air at 0 and tissue near 1000; apply RescaleSlope and RescaleIntercept first")
    if np.shape(pixel_mm) not in ((), (2,)):
        raise InputError(f"pixel_mm must be one size, or two for rows and columns; got {pixel_mm}")
    if slice_mm is not None and not 0 < slice_mm < np.inf:
        raise InputError(f"slice_mm must be positive; got {slice_mm}")
    row_mm, column_mm = np.broadcast_to(pixel_mm, 2).astype(float).tolist()
    check_grid(Path("hu"), (given.shape[-2], given.shape[-1]), (row_mm, column_mm))
    return given, (row_mm, column_mm)
