"""Group the slices under a folder into series, each one stack in order of position."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from markeras.ct.files.dicom_slices import DicomSlice
from markeras.ct.files.finding import UNPACK, Found, Refusal, Skip, Stray, find_ct
from markeras.ct.files.missing import gaps_in, lost_slices
from markeras.ct.files.phases import Stack, groups
from markeras.ct.files.slices import CtSlice
from markeras.ct.files.stacks import by_series_uid, stacks
from markeras.ct.files.volumes.slices import VolumeSlice, volume_files, volume_stem
from markeras.errors import InputError, blaming
from markeras.io.dicom_file import code, text


@dataclass(frozen=True)
class Series:
    """A volume's file, or DICOM slices on one grid with no two at one position, in order towards the head."""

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
    def is_volume(self) -> bool:
        """Whether one file holds it: NIfTI, NRRD or MetaImage."""
        return isinstance(self.slices[0], VolumeSlice)

    def files(self) -> list[Path]:
        return volume_files(self.path) if self.is_volume else list(dict.fromkeys(one.path for one in self.slices))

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

    def why_empty(self, root: Path) -> str:
        """The line for a user who expected a series under `root`."""
        passed_over = (line for line in self.not_ct if root.is_file() or line.endswith(UNPACK))
        return next(iter(self.refused), None) or next(passed_over, f"{root}: no CT series found")


def find_series(root: Path, *, skip: Skip = lambda folder, name: False, progress: bool = False) -> Survey:
    """Every whole series under a file or folder. A series that has lost a slice to a damaged file is refused."""
    found = find_ct(root, skip=skip, progress=progress)
    survey = Survey([], found.structure_sets, _one_line_each(found.refused), found.not_ct)
    survey.series += _dicom_series(found, survey)
    for volume in groups((one for one in found.slices if isinstance(one, VolumeSlice)), lambda one: one.path):
        volume.sort(key=lambda one: (one.phase, one.position_mm))
        survey.series.append(Series(volume, volume_stem(volume[0].path)))
    return survey


def only_series(root: Path) -> Series:
    """The one series under `root`, for commands that work on exactly one."""
    survey = find_series(root)
    if len(survey.series) == 1:
        return survey.series[0]
    if not survey.series:
        raise InputError(survey.why_empty(root))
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
    return gaps_in(series.dicom_slices, is_phase=bool(series.part))


def _dicom_series(found: Found, survey: Survey) -> list[Series]:
    dicom = [one for one in found.slices if isinstance(one, DicomSlice)]
    uids, lost = {one.series_uid for one in dicom}, [refusal for refusal in found.refused if refusal.damaged]
    incomplete = {refusal.series_uid for refusal in lost}
    # What is left of a UID that the damage cut into names no series.
    cut = {uid for uid in incomplete - uids if not uid or any(whole.startswith(uid) for whole in uids)}
    strays = found.strays + [Stray(one.path, "cannot be read", True) for one in lost if one.series_uid in cut]
    scans: list[list[Series]] = []
    for slices in (own for own in by_series_uid(dicom, survey.refused) if own[0].series_uid not in incomplete):
        try:
            with blaming(slices[0].path, "damaged header in its series"):
                patients = groups(stacks(slices, survey.not_ct, survey.refused), lambda stack: stack[0].patient_id)
                scans += [_named(own) for own in patients]
        except InputError as error:
            survey.refused.append(str(error))
    refusals = lost_slices([[series.dicom_slices for series in scan] for scan in scans], strays)
    survey.refused += refusals.values()
    return [series for index, scan in enumerate(scans) if index not in refusals for series in scan]


def _one_line_each(refusals: list[Refusal]) -> list[str]:
    """Hundreds of files of one series with one cause make one line."""
    lines = []
    for same in groups(refusals, lambda r: (r.series_uid or r.path, r.reason.removeprefix(str(r.path)))):
        others = f" (and {len(same) - 1} more files of its series)" if len(same) > 1 else ""
        series = "; its series is left out" if same[0].damaged and same[0].series_uid else ""
        lines.append(same[0].reason + others + series)
    return lines


def _named(stacks: list[Stack]) -> list[Series]:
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
