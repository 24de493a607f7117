"""The image job on arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from markeras.errors import InputError
from markeras.io.ct import check_grid
from markeras.io.padding import find_padding
from markeras.reduction.corrector import Correction, Corrector
from markeras.reduction.screen import METAL_HU, metal_mask, neighbours


def reduce(
    hu: ArrayLike,
    pixel_mm: float | Sequence[float],
    *,
    slice_mm: float | None = None,
    method: str = "unet",
    model: Path | str | None = None,
) -> np.ndarray:
    """Remove the metal artifacts from an axial slice [rows, columns] or a series [slices, rows, columns] of HU.

    `pixel_mm` is one size, or the spacing of the rows and of the columns. With `slice_mm`, the distance between
    slices, those just past an implant's end are corrected too. `method` is unet, rl-arcnn, nmar or li, and `model`
    replaces its shipped weights. The result is a new float32 array, in which the implant, the padding and the slices
    without metal have their values unchanged.
    """
    return reduce_with_mask(hu, pixel_mm, slice_mm=slice_mm, method=method, model=model).hu


def reduce_with_mask(
    hu: ArrayLike,
    pixel_mm: float | Sequence[float],
    *,
    slice_mm: float | None = None,
    method: str = "unet",
    model: Path | str | None = None,
) -> Correction:
    """`reduce`, which also returns the implant's pixels: a named pair of `hu` and `metal`."""
    given, spacing_mm = _checked(hu, pixel_mm, slice_mm)
    corrector = Corrector(method, model)
    stack = given.reshape(-1, *given.shape[-2:])
    metal, found = np.zeros((2, *stack.shape), bool)
    for index in np.flatnonzero(stack.max((1, 2)) >= METAL_HU):
        metal[index] = metal_mask(np.where(find_padding(stack[index]), -1000, stack[index]), spacing_mm)
    around = neighbours(metal.any((1, 2)), np.arange(len(stack)) * (slice_mm or 1e3))
    chosen, size = [index for index, near in enumerate(around) if len(near)], corrector.batch_size
    with tqdm(desc="Correcting", total=len(chosen), unit="slice", leave=False, delay=2, disable=None) as bar:
        for batch in (chosen[first : first + size] for first in range(0, len(chosen), size)):
            nearby = np.stack([metal[around[index]].any(0) for index in batch])
            padding = np.stack([find_padding(stack[index]) for index in batch])
            stack[batch], found[batch] = corrector.correct(
                stack[batch], spacing_mm, padding=padding, nearby_metal=nearby
            )
            bar.update(len(batch))
    return Correction(stack.reshape(given.shape), found.reshape(given.shape))


def _checked(
    hu: ArrayLike, pixel_mm: float | Sequence[float], slice_mm: float | None
) -> tuple[np.ndarray, tuple[float, float]]:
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
