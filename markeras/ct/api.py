"""The image job on arrays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from markeras.ct.correction.corrector import Correction, Corrector
from markeras.ct.files.slices import ArraySlice, check_grid
from markeras.ct.streaming import FAR_APART_MM, UNMARKED, Marks, Outcome, corrected_slices
from markeras.ct.structures.found import uncertain_region
from markeras.ct.structures.implants import Implant, ImplantFinder
from markeras.errors import InputError


@dataclass(frozen=True, eq=False)
class Findings:
    """`reduce_with_findings` describes each field."""

    hu: np.ndarray = field(repr=False)
    metal: np.ndarray = field(repr=False)
    share: np.ndarray | None = field(repr=False)
    error_hu: np.ndarray | None = field(repr=False)
    uncertain: np.ndarray | None = field(repr=False)
    implants: list[Implant]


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
    given, slices = _as_slices(hu, pixel_mm, slice_mm, positions_mm)
    stack, found = given.reshape(-1, *given.shape[-2:]), np.zeros((len(slices), *given.shape[-2:]), bool)
    for outcome in _corrected(slices, Corrector(method, model), UNMARKED):
        stack[outcome.index], found[outcome.index] = outcome.after.values, outcome.metal
    return Correction(given, found.reshape(given.shape))


def reduce_with_findings(
    hu: ArrayLike,
    pixel_mm: float | Sequence[float],
    *,
    slice_mm: float | None = None,
    positions_mm: ArrayLike | None = None,
    method: str = "unet",
    model: Path | str | None = None,
    metal: ArrayLike | None = None,
    protect: ArrayLike | None = None,
) -> Findings:
    """Remove the metal artifacts as `reduce` does, and also return the implants and where the result is uncertain.

    Parameters
    ----------
    hu, pixel_mm, slice_mm, positions_mm, method, model : as for `reduce`
        The slices, their grid, and what corrects them.
    metal : array_like, optional
        A mask of the shape of `hu`. It is treated as metal, however faint it is.
    protect : array_like, optional
        A mask of the shape of `hu`. It keeps its values.

    Returns
    -------
    Findings
        The corrected `hu`, the mask `metal`, each pixel's `share` of metal, its expected absolute error `error_hu`, and
        the mask `uncertain` of what may be wrong by over 150 HU, all of the input's shape. The last three are None
        unless the model is a U-Net for series. `implants` lists each separate object with its `name`, `volume_mm3`,
        `length_mm`, `peak_hu`, whether it is `clipped` or `possible_contrast`, and its `centre_mm`, which runs along
        the columns and the rows from the first pixel, and then gives the position among the slices.

    Examples
    --------
    >>> hu, pixel_mm = markeras.pelvis_phantom(64)
    >>> scan = markeras.add_metal(hu, pixel_mm, "hip")
    >>> found = markeras.reduce_with_findings(scan.artifact, pixel_mm)
    >>> found.implants[0].name, found.implants[0].peak_hu
    ('Metal_1', 3071.0)
    """
    given, slices = _as_slices(hu, pixel_mm, slice_mm, positions_mm)
    corrector, finder = Corrector(method, model), ImplantFinder(slices)
    marks = Marks(_pages("metal", metal, given.shape), _pages("protect", protect, given.shape))
    stack = given.reshape(-1, *given.shape[-2:])
    found, (share, error_hu) = np.zeros(stack.shape, bool), np.zeros((2, *stack.shape), np.float32)
    for outcome in _corrected(slices, corrector, marks):
        found[outcome.index] = outcome.metal
        finder.add(outcome.index, stack[outcome.index], found[outcome.index])
        stack[outcome.index] = outcome.after.values
        if corrector.sees_series:
            share[outcome.index], error_hu[outcome.index] = outcome.share, outcome.error_hu
    found, share, error_hu = (image.reshape(given.shape) for image in (found, share, error_hu))
    if not corrector.sees_series:
        return Findings(given, found, None, None, None, finder.implants())
    return Findings(given, found, share, error_hu, uncertain_region(error_hu, found), finder.implants())


def _as_slices(
    hu: ArrayLike, pixel_mm: float | Sequence[float], slice_mm: float | None, positions_mm: ArrayLike | None
) -> tuple[np.ndarray, list[ArraySlice]]:
    """A copy of `hu`, and its slices."""
    given, spacing_mm = checked_slices(hu, pixel_mm, slice_mm)
    stack = given.reshape(-1, *given.shape[-2:])
    if positions_mm is None:
        positions_mm = np.arange(len(stack)) * (slice_mm or FAR_APART_MM)
    positions = np.asarray(positions_mm, float)
    if positions.shape != (len(stack),) or not (np.isfinite(positions).all() and (np.diff(positions) > 0).all()):
        raise InputError(f"positions_mm must hold one rising position for each of the {len(stack)} slices")
    return given, ArraySlice.stack(stack, spacing_mm, positions)


def _corrected(slices: list[ArraySlice], corrector: Corrector, marks: Marks) -> Iterator[Outcome]:
    """Those that needed it, with a progress bar."""
    outcomes = corrected_slices(slices, corrector, marks)
    shown = tqdm(outcomes, "Correcting", len(slices), unit="slice", leave=False, delay=2, disable=None)
    return (outcome for outcome in shown if outcome.metal is not None)


def _pages(name: str, mask: ArrayLike | None, shape: tuple[int, ...]) -> Callable[[int], np.ndarray | None]:
    if mask is None:
        return lambda index: None
    if np.shape(mask) != shape:
        raise InputError(f"{name} must be a mask of the shape of hu, {shape}; got {np.shape(mask)}")
    return (np.asarray(mask) >= 0.5).reshape(-1, *shape[-2:]).__getitem__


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
