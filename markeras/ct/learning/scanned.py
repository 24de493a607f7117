"""A job's slices as the scanner gave them, and which part of which pass over them each example shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from markeras.ct.correction.passes import Work


class ScannedSlice(NamedTuple):
    position_mm: float
    pixel_mm: float
    hu: np.ndarray
    guess: np.ndarray | None

    def work(self) -> Work:
        return Work(self.position_mm, self.pixel_mm, lambda: self.hu.astype(np.float32), self.guess)


class Pick(NamedTuple):
    number: int  # of the slice
    half: bool
    first: bool  # whether it is for the first of two passes at half size
    window: tuple[slice, ...]

    def after(self, previews: int) -> int:
        """How many of so many previews come before its pass."""
        return int(previews == 2 and not self.first) if self.half else previews


class Scanned(NamedTuple):
    slices: Sequence[ScannedSlice]
    picks: Sequence[Pick]
