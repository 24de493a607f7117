"""The CT under a folder, cut into evenly spaced slabs without metal, for another job to simulate from."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from markeras.constants import METAL_HU
from markeras.ct.files.series import find_series
from markeras.ct.files.slices import CtSlice

_LENGTH_MM = (60.0, 280.0)
_WIDEST_STEP_MM = 5.5
_BONE_HU, _LEAST_BONE_MM3 = 250, 20_000


@dataclass(frozen=True)
class CtSlab:
    slices: Sequence[CtSlice]
    bone_mm3: float

    @property
    def patient(self) -> str:
        return self.slices[0].patient_id

    @property
    def name(self) -> str:
        first, last = self.slices[0], self.slices[-1]
        return f"{getattr(first, 'series_uid', self.patient)} from {first.position_mm:.0f} to {last.position_mm:.0f} mm"

    def read(self) -> tuple[np.ndarray, tuple[float, float, float]]:
        first, last = self.slices[0], self.slices[-1]
        step_mm = (last.position_mm - first.position_mm) / (len(self.slices) - 1)
        return np.stack([one.read().padding_as_air() for one in self.slices]), (step_mm, *first.pixel_mm)


def find_slabs(source: Path) -> list[CtSlab]:
    """A slice that may hold metal parts two slabs, as a gap does."""
    survey = find_series(source, progress=True)
    for line in survey.refused:
        tqdm.write(f"Left out: {line}", sys.stderr)
    shown = tqdm(survey.series, "Checking series", leave=False, delay=1, disable=None)
    return [slab for series in shown if len(series.slices) > 1 for slab in _slabs(series.slices)]


def _slabs(slices: Sequence[CtSlice]) -> Iterator[CtSlab]:
    steps_mm = np.diff([one.position_mm for one in slices])
    step_mm = float(np.median(steps_mm))
    if not 0 < step_mm <= _WIDEST_STEP_MM:
        return
    images = (one.load().hu() for one in slices)
    peak_hu, bone = np.transpose([(hu.max(), np.count_nonzero(hu > _BONE_HU)) for hu in images])
    bright = peak_hu >= METAL_HU
    breaks = (np.abs(steps_mm / step_mm - 1) > 0.1) | bright[1:] | bright[:-1]
    for run in np.split(np.arange(len(slices)), np.flatnonzero(breaks) + 1):
        for part in np.array_split(run, math.ceil(len(run) * step_mm / _LENGTH_MM[1])):
            bone_mm3 = bone[part].sum() * step_mm * math.prod(slices[0].pixel_mm)
            if len(part) * step_mm >= _LENGTH_MM[0] and bone_mm3 >= _LEAST_BONE_MM3:
                yield CtSlab([slices[index] for index in part.tolist()], float(bone_mm3))
