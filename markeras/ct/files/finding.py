"""Sort the files under a folder into CT slices, structure sets, files to refuse and files that are not CT."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import config, uid
from tqdm import tqdm

from markeras.ct.files.dicom_slices import CT_CLASSES, DicomSlice, is_dose_screen, slices_in
from markeras.ct.files.nifti import NiftiSlice, nifti_slices
from markeras.ct.files.slices import DamagedError
from markeras.errors import InputError, blaming
from markeras.io.atomic import PARTIAL_PREFIX
from markeras.io.dicom_file import code, element, is_cut, looks_like_dicom, open_dicom
from markeras.io.nifti import is_nifti, nifti_stem

Skip = Callable[[Path, str], bool]


@dataclass(frozen=True, slots=True)
class Refusal:
    """A file that is, or may be, CT but cannot be used."""

    path: Path
    reason: str  # one line that names the file and the cause
    series_uid: str = ""
    damaged: bool = False  # a slice is lost, as opposed to an image of a kind that we do not correct


@dataclass
class Found:
    slices: list[DicomSlice | NiftiSlice] = field(default_factory=list)
    structure_sets: list[Path] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    not_ct: list[str] = field(default_factory=list)  # one line for each file, saying what it is


def find_ct(root: Path, *, skip: Skip = lambda folder, name: False, progress: bool = False) -> Found:
    """Look at the header of every file under `root`, a file or a folder, in order of path."""
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    found = Found()
    paths = list(_files(root, skip, found)) if root.is_dir() else [root]
    for path in tqdm(paths, "Reading headers", unit="file", leave=False, delay=1, disable=None if progress else True):
        try:
            with blaming(path, "cannot be read"):
                _add(path, root if root.is_dir() else root.parent, found)
        except InputError as error:
            found.refused.append(Refusal(path, str(error), damaged=not is_nifti(path)))
    return found


def _files(root: Path, skip: Skip, found: Found) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        found.refused.append(Refusal(Path(error.filename), f"{error.filename}: {error.strerror}"))

    def wanted(name: str) -> bool:
        return not (name.startswith(PARTIAL_PREFIX) or skip(folder, name))

    seen = set()
    for name, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(wanted, folders))
        yield from (folder / file for file in sorted(filter(wanted, files)))


def _add(path: Path, root: Path, found: Found) -> None:
    # macOS leaves a "._" twin of each file on a memory stick.
    if not path.is_file() or path.name.startswith("._"):
        found.not_ct.append(f"{path}: not DICOM or NIfTI")
    elif is_nifti(path):
        # The file names no patient, and data sets often call every case's file the same.
        found.slices += nifti_slices(path, (path.parent.relative_to(root) / nifti_stem(path)).as_posix())
    elif looks_like_dicom(path):
        _add_dicom(path, found)
    elif path.suffix.lower() in (".dcm", ".ima") and (size := path.stat().st_size) < 132:
        raise InputError(f"{path}: truncated: only {size} bytes")
    else:
        found.not_ct.append(f"{path}: not DICOM or NIfTI")


def _add_dicom(path: Path, found: Found) -> None:
    dataset = open_dicom(path, header_only=True)
    name = code(dataset, "SOPClassUID") or code(dataset.file_meta, "MediaStorageSOPClassUID")
    kind = uid.UID(name, validation_mode=config.IGNORE)
    if kind == uid.RTStructureSetStorage:
        found.structure_sets.append(path)
    elif kind in CT_CLASSES and not is_dose_screen(dataset):
        try:
            found.slices += slices_in(path, dataset)
        except InputError as error:
            series_uid = "" if is_cut(element(dataset, "SeriesInstanceUID")) else code(dataset, "SeriesInstanceUID")
            found.refused.append(Refusal(path, str(error), series_uid, isinstance(error, DamagedError)))
    elif kind in CT_CLASSES:
        found.not_ct.append(f"{path}: a dose report, not a cross-section")
    elif (kind and kind.name != kind) or len(dataset) > 10:
        found.not_ct.append(f"{path}: {kind.name or 'DICOM without a class'}, not a CT image")
    else:
        raise InputError(f"{path}: truncated or damaged DICOM")
