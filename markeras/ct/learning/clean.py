"""The clean slices under a folder that examples are made from, in stacks whose neighbours are known."""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from markeras.constants import BODY_HU, METAL_HU
from markeras.ct.correction.neighbours import REACH_MM
from markeras.ct.files.finding import find_ct
from markeras.ct.files.slices import CtSlice
from markeras.ct.learning.settings import SliceData
from markeras.ct.learning.views import WHOLE_FIELD_MM
from markeras.errors import InputError
from markeras.simulation.implants.placement import Survey

# Metal throws streaks into the slices this close to those in which it is bright.
_STREAKED_MM = 5.0
_last: dict[str, Any] = {}


@dataclass(frozen=True)
class Stack:
    """Slices of one grid in order of position, each within reach of the last, and how much each has to teach."""

    slices: list[CtSlice]
    interest: np.ndarray


def clean_stacks(source: Path, data: SliceData) -> tuple[dict[str, list[Stack]], str]:
    """Each patient's usable slices, and a digest of their pixels. What is left out is named."""
    files = sorted(path for path in (source, *source.rglob("*")) if path.is_file())
    stamps = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    # Every stage of a run asks again.
    asked = (source, stamps, data.implants, data.pelvis_only, data.not_metal)
    if _last.get("asked") != asked:
        _last.update(answer=_surveyed(source, data), asked=asked)
    return _last["answer"]


def _surveyed(source: Path, data: SliceData) -> tuple[dict[str, list[Stack]], str]:
    found = find_ct(source, progress=True)
    reasons = [refusal.reason for refusal in found.refused]
    series: dict[tuple, list[CtSlice]] = defaultdict(list)
    one: CtSlice
    for one in found.slices:
        grid = (one.shape, np.round(one.pixel_mm + one.orientation, 3).tobytes(), one.phase)
        series[_home(one), one.patient_id, getattr(one, "series_uid", ""), grid].append(one)
    if unknown := set(data.not_metal) - {_name(home, source) for home, *_ in series}:
        raise InputError(f"not_metal names {min(unknown)!r}, which is no series' folder or file under {source}")
    patients: dict[str, list[Stack]] = defaultdict(list)
    seen = set()
    with tqdm(desc="Checking slices", total=len(found.slices), unit="slice", leave=False, delay=1, disable=None) as bar:
        # The longest series first, so that of a slice's copies the one with neighbours stays.
        for (home, patient, *_), slices in sorted(series.items(), key=lambda item: -len(item[1])):
            slices.sort(key=lambda one: one.position_mm)
            first, last = data.not_metal.get(_name(home, source), (0, -1))
            interest, bright_mm = np.zeros(len(slices)), []
            for index, one in enumerate(slices):
                bar.update()
                try:
                    hu = one.read().padding_as_air()
                except InputError as error:
                    reasons.append(str(error))
                    continue
                # A copy of a slice under another name or patient would leak across the splits.
                is_new = (digest := hashlib.sha256(hu.tobytes()).hexdigest()) not in seen
                seen.add(digest)
                if hu.max() >= METAL_HU and not first <= index <= last:
                    bright_mm.append(one.position_mm)
                    reasons.append(f"{one.path}: {'' if one.frame is None else f'slice {one.frame} '}may hold metal")
                elif is_new and (hu > BODY_HU).mean() > 0.005:
                    interest[index] = _interest(hu, one.pixel_mm[0], data)
            for position_mm in bright_mm:
                interest[[abs(one.position_mm - position_mm) <= _STREAKED_MM for one in slices]] = 0
            patients[patient] += _stacks(slices, interest)
    for reason in dict.fromkeys(reasons):
        tqdm.write(f"Left out: {reason}", sys.stderr)
    if not any(patients.values()):
        raise InputError(f"{source}: no clean CT slice found")
    usable = {patient: stacks for patient, stacks in patients.items() if stacks}
    return usable, hashlib.sha256("".join(sorted(seen)).encode()).hexdigest()


def _interest(hu: np.ndarray, pixel_mm: float, data: SliceData) -> float:
    """More for a slice that suits many implants, and less for one that is cut out of a larger field."""
    survey, field = Survey(hu, pixel_mm), min(max(hu.shape) * pixel_mm / WHOLE_FIELD_MM, 1)
    if data.pelvis_only and not survey.is_pelvis:
        return 0
    return survey.odds(data.implants).sum() ** 1.5 * field**2


def _home(one: CtSlice) -> Path:
    return one.path.parent if one.frame is None else one.path


def _name(home: Path, source: Path) -> str:
    return home.relative_to(source).as_posix() if home.is_relative_to(source) else home.name


def _stacks(slices: list[CtSlice], interest: np.ndarray) -> Iterator[Stack]:
    """Phases that share a position are no neighbours, so they part a stack too."""
    usable = np.flatnonzero(interest)
    steps_mm = np.diff([slices[index].position_mm for index in usable])
    for indices in np.split(usable, np.flatnonzero((steps_mm > REACH_MM) | (steps_mm < 0.1)) + 1):
        if len(indices):
            yield Stack([slices[index] for index in indices], interest[indices])
