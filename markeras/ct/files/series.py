"""Group the slices under a folder into series, each one stack in order of position."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from markeras.ct.files.dicom_slices import DicomSlice
from markeras.ct.files.finding import Refusal, Skip, find_ct
from markeras.ct.files.nifti import NiftiSlice
from markeras.ct.files.slices import CtSlice, check_slice_count
from markeras.errors import InputError, blaming
from markeras.io.dicom_file import code, numbers, text
from markeras.io.nifti import nifti_stem

SAME_POSITION_MM = 0.02
_SAME_GRID = 1e-3
# A step this many times the usual one means that a slice is missing, or that the spacing is uneven.
_GAP_STEPS = 1.5

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Series:
    """A NIfTI file, or DICOM slices on one grid with no two at one position, in order towards the head."""

    slices: Sequence[CtSlice]
    description: str
    number: str = ""
    part: str = ""  # "2/10" for the second of ten stacks under one series UID

    @property
    def path(self) -> Path:
        return self.slices[0].path

    @property
    def dicom_slices(self) -> list[DicomSlice]:
        return [one for one in self.slices if isinstance(one, DicomSlice)]

    @property
    def is_nifti(self) -> bool:
        return isinstance(self.slices[0], NiftiSlice)

    def affine(self) -> np.ndarray:
        """From (column, row, slice) of a DICOM series to the patient's millimetres, with its mean slice step."""
        first, last, count = self.dicom_slices[0], self.dicom_slices[-1], len(self.slices)
        along_row, along_column = np.reshape(first.orientation, (2, 3))
        step = (
            np.subtract(last.origin_mm, first.origin_mm) / (count - 1)
            if count > 1
            else np.cross(along_row, along_column)
        )
        columns = [along_row * first.pixel_mm[1], along_column * first.pixel_mm[0], step, np.array(first.origin_mm)]
        return np.vstack([np.transpose(columns), [0, 0, 0, 1]])

    @property
    def corrected_by(self) -> str:
        return next((one.corrected_by for one in self.slices if one.corrected_by), "")


@dataclass
class Survey:
    series: list[Series] = field(default_factory=list)
    structure_sets: list[Path] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # one line each, naming a file and the cause
    not_ct: list[str] = field(default_factory=list)


def find_series(root: Path, *, skip: Skip = lambda folder, name: False, progress: bool = False) -> Survey:
    """Every whole series under a file or folder. A series that has lost a slice to a damaged file is refused."""
    found = find_ct(root, skip=skip, progress=progress)
    survey = Survey([], found.structure_sets, _one_line_each(found.refused), found.not_ct)
    lost = [refusal for refusal in found.refused if refusal.damaged]
    dicom = [one for one in found.slices if isinstance(one, DicomSlice)]
    for slices in _groups(dicom, lambda one: (one.series_uid, one.patient_id)):
        try:
            if not any(refusal.series_uid == slices[0].series_uid for refusal in lost):
                with blaming(slices[0].path, "damaged header in its series"):
                    stacks = _named(_stacks(slices, survey.not_ct))
                _check_nothing_lost(stacks, lost)
                survey.series += stacks
        except InputError as error:
            survey.refused.append(str(error))
    for volume in _groups((one for one in found.slices if isinstance(one, NiftiSlice)), lambda one: one.path):
        volume.sort(key=lambda one: (one.phase, one.position_mm))
        survey.series.append(Series(volume, nifti_stem(volume[0].path)))
    return survey


def only_series(root: Path) -> Series:
    """The one series under `root`, for commands that work on exactly one."""
    survey = find_series(root)
    if len(survey.series) == 1:
        return survey.series[0]
    if not survey.series:
        raise InputError(survey.refused[0] if survey.refused else f"{root}: no CT series found")
    raise InputError(f"{root}: holds {len(survey.series)} CT series; give a folder with only one")


def read_even_volume(root: Path) -> tuple[np.ndarray, tuple[float, float, float], str]:
    """The HU of the one series under `root`, the spacing of its slices, rows and columns, and its patient."""
    slices = only_series(root).slices
    steps = np.diff([one.position_mm for one in slices])
    if len(slices) < 8 or np.ptp(steps) > 0.1 * steps.mean():
        raise InputError(f"{root}: expected a volume of at least 8 evenly spaced slices")
    hu = np.stack([one.read().padding_as_air() for one in slices])
    return hu, (float(steps.mean()), *slices[0].pixel_mm), slices[0].patient_id


def gaps(series: Series) -> list[str]:
    """Where slices seem to be missing. A change of spacing, with no hole in the numbering, is not a gap."""
    slices = series.dicom_slices
    if len(slices) < 2:
        return []
    steps = np.diff([one.position_mm for one in slices])
    skips = np.abs(np.diff([one.instance_number for one in slices]))
    usual_mm, usual_skip = np.quantile([steps, skips], 0.5, axis=1, method="lower")
    if skips.all() and (skips == usual_skip).mean() >= 0.5:
        missing = (skips > usual_skip) & (steps > 1.2 * steps.min())
        beside = np.pad(steps, 1, "reflect")
        missing |= steps > _GAP_STEPS * np.maximum(beside[:-2], beside[2:])
    else:
        missing = steps > _GAP_STEPS * usual_mm
    # With every other slice missing, both spacing and numbering are even.
    with suppress(ValueError):
        for thickness_mm in numbers(slices[0].header(), "SliceThickness")[:1] if not series.part else []:
            missing |= (skips > 1) & (steps > _GAP_STEPS * (thickness_mm or np.inf))
    return [
        f"between {slices[at].position_mm:g} and {slices[at + 1].position_mm:g} mm" for at in np.flatnonzero(missing)
    ]


def _groups(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _one_line_each(refusals: list[Refusal]) -> list[str]:
    """Hundreds of files of one series with one cause make one line."""
    lines = []
    for same in _groups(refusals, lambda r: (r.series_uid or r.path, r.reason.removeprefix(str(r.path)))):
        others = f" (and {len(same) - 1} more files of its series)" if len(same) > 1 else ""
        series = "; its series is left out" if same[0].damaged and same[0].series_uid else ""
        lines.append(same[0].reason + others + series)
    return lines


def _check_nothing_lost(stacks: list[Series], lost: list[Refusal]) -> None:
    """A file cut before its series UID may belong to any series beside it that has a hole or a missing end."""
    nameless = [refusal.path for refusal in lost if not refusal.series_uid]
    if not nameless:
        return
    slices = [one for stack in stacks for one in stack.slices]
    folders = {one.path.parent for one in slices}
    for path in (path for path in nameless if path.parent in folders):
        named_alike = _name_pattern(path) in {_name_pattern(one.path) for one in slices}
        if named_alike or any(map(gaps, stacks)):
            raise InputError(
                f"{slices[0].path}: its series is left out, because {path.name} seems to be one of its slices"
            )


def _name_pattern(path: Path) -> str:
    return "".join(character for character in path.name if not character.isdigit())


def _stacks(slices: list[DicomSlice], notes: list[str]) -> list[list[DicomSlice]]:
    check_slice_count(slices[0].path, len(slices))
    grids: list[list[DicomSlice]] = []
    for same in _groups(slices, lambda one: (one.frame_of_reference_uid, one.shape, one.pixel_mm, one.orientation)):
        if grid := next((grid for grid in grids if _same_grid(grid[0], same[0])), None):
            grid += same
        else:
            grids.append(same)
    return [phase for grid in grids for phase in _phases(_without_copies(grid, notes))]


def _same_grid(a: DicomSlice, b: DicomSlice) -> bool:
    return (a.frame_of_reference_uid, a.shape) == (b.frame_of_reference_uid, b.shape) and np.allclose(
        a.pixel_mm + a.orientation, b.pixel_mm + b.orientation, rtol=0, atol=_SAME_GRID
    )


def _by_position(slices: list[DicomSlice]) -> list[list[DicomSlice]]:
    places: list[list[DicomSlice]] = []
    for one in sorted(slices, key=lambda one: one.position_mm):
        if places and one.position_mm - places[-1][0].position_mm < SAME_POSITION_MM:
            places[-1].append(one)
        else:
            places.append([one])
    return places


def _without_copies(slices: list[DicomSlice], notes: list[str]) -> list[DicomSlice]:
    """Drop a file that was exported twice. A shared UID alone does not prove it: anonymisers reuse them."""
    kept = []
    for same in _groups(slices, lambda one: (one.key, one.origin_mm)):
        distinct: list[tuple[DicomSlice, np.ndarray]] = []
        for one in same if len(same) > 1 else []:
            hu = one.read().hu
            if original := next((other for other, values in distinct if np.array_equal(values, hu)), None):
                notes.append(f"{one.path}: a copy of {original.path}")
            else:
                distinct.append((one, hu))
        kept += [one for one, _ in distinct] or same
    return kept


def _phases(slices: list[DicomSlice]) -> list[list[DicomSlice]]:
    """Split slices that share positions by the tags that tell them apart, and failing that by their order."""
    places = _by_position(slices)
    depth = max(map(len, places))
    if depth == 1:
        return [[place[0] for place in places]]
    marks = {one: one.phase_marks() for one in slices}
    for index in range(len(marks[slices[0]])):
        groups = _groups(slices, {one: values[index] for one, values in marks.items()}.get)
        # A cine scan counts acquisitions along the table, which would shred each phase.
        if 1 < len(groups) <= depth and all(max(map(len, _by_position(group))) < depth for group in groups):
            groups.sort(key=lambda group: min((one.instance_number, one.frame or 0) for one in group))
            return [phase for group in groups for phase in _phases(group)]
    for place in places:
        place.sort(key=lambda one: (one.instance_number, one.frame or 0))
    return [[place[rank] for place in places if rank < len(place)] for rank in range(depth)]


def _named(stacks: list[list[DicomSlice]]) -> list[Series]:
    headers = [stack[0].header() for stack in stacks]
    return [
        Series(
            stack,
            description=text(header, "SeriesDescription"),
            number=code(header, "SeriesNumber"),
            part=f"{index + 1}/{len(stacks)}" if len(stacks) > 1 else "",
        )
        for index, (stack, header) in enumerate(zip(stacks, headers, strict=True))
    ]
