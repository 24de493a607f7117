"""What a CT slice is, whichever format holds it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from markeras.constants import AIR_HU
from markeras.ct.files.padding import find_padding
from markeras.errors import InputError

MATRIX_LIMITS = (16, 2048)
PIXEL_MM_LIMITS = (0.05, 10.0)
MAX_SLICES = 20_000
# Gantries tilt by up to 30 degrees. Steeper planes are reformats, in which streaks do not follow the rays.
MAX_TILT_DEGREES = 35


class DamagedError(InputError):
    """A slice is lost, so the rest of its series would be incomplete."""


@dataclass(frozen=True, slots=True)
class Pixels:
    """One slice's values. `hu` holds padding as it was stored, often far below air."""

    hu: np.ndarray
    padding: np.ndarray

    def padding_as_air(self) -> np.ndarray:
        return np.where(self.padding, np.float32(AIR_HU), self.hu)


@dataclass(frozen=True, slots=True)
class StoredSlice:
    """One slice's values as its file stores them, and their scale."""

    values: np.ndarray
    slope: float
    intercept: float
    bits: int | None = None  # how many of an integer type's bits are in use, if not all
    declared_padding: tuple[int, int] | None = None
    header: Any = None  # for the writer of the same format

    def to_hu(self, values: np.ndarray) -> np.ndarray:
        hu = np.array(values, np.float32, order="C")
        if self.slope != 1:
            hu *= np.float32(self.slope)
        hu += np.float32(self.intercept)
        return hu

    def peak_hu(self) -> float:
        return (
            float((np.fmax if self.slope > 0 else np.fmin).reduce(self.values, axis=None)) * self.slope + self.intercept
        )

    def hu(self) -> np.ndarray:
        """Voxels without a value, which only NIfTI can have, count as air."""
        hu = self.to_hu(self.values)
        return (
            np.nan_to_num(hu, copy=False, nan=AIR_HU, posinf=AIR_HU, neginf=AIR_HU)
            if self.values.dtype.kind == "f"
            else hu
        )

    def pixels(self) -> Pixels:
        hu = self.hu()
        if self.values.dtype.kind == "f":
            return Pixels(hu, find_padding(hu) | ~np.isfinite(self.values))
        if self.declared_padding is None:
            return Pixels(hu, find_padding(hu))
        low, high = sorted(self.to_hu(np.array(self.declared_padding)).tolist())
        return Pixels(hu, find_padding(hu, (low, high)))

    def with_hu(self, hu: np.ndarray) -> "StoredSlice":
        """`hu` on this scale, saturating at its ends. A pixel whose HU is unchanged keeps its exact value."""
        if not np.isfinite(hu).all():
            raise InputError("the new slice holds values that are not finite")
        values, kind = (hu.astype(np.float64) - self.intercept) / self.slope, self.values.dtype.kind
        if kind != "f":
            span = 2 ** (self.bits or 8 * self.values.itemsize)
            least = -span // 2 if kind == "i" else 0
            values = np.rint(values).clip(least, least + span - 1)
        before = self.to_hu(self.values)
        keep = (hu == before) | ~np.isfinite(before)
        return replace(self, values=np.where(keep, self.values, values.astype(self.values.dtype)))


@dataclass(frozen=True, slots=True, kw_only=True)
class CtSlice(ABC):
    """Where a slice is and what its header says: small, picklable, and without pixels until it is read."""

    path: Path
    frame: int | None  # counted from 0, in a file that holds several slices
    patient_id: str
    key: str  # the same wherever the file is moved
    pixel_mm: tuple[float, float]  # between rows, between columns
    shape: tuple[int, int]
    position_mm: float  # along the slice's normal, towards the head
    origin_mm: tuple[float, ...]  # the first pixel's centre, in DICOM's patient coordinates
    orientation: tuple[float, ...]  # unit vectors along a row, then down a column
    phase: int = 0  # which volume of a file that holds several
    corrected_by: str = ""  # who has corrected the metal already, if the header says so

    @abstractmethod
    def load(self) -> StoredSlice:
        """Raises InputError for a damaged file."""

    def steps_mm(self) -> np.ndarray:
        """The vectors from a pixel to the next row's and to the next column's, in patient coordinates."""
        return np.reshape(self.orientation, (2, 3))[::-1] * np.array(self.pixel_mm)[:, None]

    def read(self) -> Pixels:
        """HU as float32[rows, columns], and the padding mask."""
        return self.load().pixels()


@dataclass(frozen=True, slots=True, kw_only=True)
class ArraySlice(CtSlice):
    """A slice that a program holds in memory."""

    hu: np.ndarray = field(compare=False)

    @classmethod
    def stack(
        cls, hu: Iterable[np.ndarray], pixel_mm: tuple[float, float], positions_mm: Iterable[float]
    ) -> list["ArraySlice"]:
        alike: dict[str, Any] = {"path": Path("hu"), "frame": None, "patient_id": "", "key": "", "pixel_mm": pixel_mm}
        return [
            cls(hu=one, shape=one.shape, position_mm=mm, origin_mm=(0, 0, mm), orientation=(1, 0, 0, 0, 1, 0), **alike)
            for one, mm in zip(hu, map(float, positions_mm), strict=True)
        ]

    def load(self) -> StoredSlice:
        return StoredSlice(self.hu, 1, 0)


def check_grid(path: Path, shape: tuple[int, int], pixel_mm: tuple[float, float]) -> None:
    """Refuse a matrix or a pixel size past the stated limits."""
    for values, (least, most), what in ((shape, MATRIX_LIMITS, "pixels"), (pixel_mm, PIXEL_MM_LIMITS, "mm a pixel")):
        if not all(least <= value <= most for value in values):
            raise InputError(f"{path}: {values[0]:g} x {values[1]:g} {what} is outside the limits of {least} to {most}")


def check_slice_count(path: Path, count: int) -> None:
    if count > MAX_SLICES:
        raise InputError(f"{path}: a series of {count} slices is past the limit of {MAX_SLICES}")
