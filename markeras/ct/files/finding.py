"""Sort the files under a folder into CT slices, structure sets, files to refuse and files that are not CT."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import config, uid
from tqdm import tqdm

from markeras.ct.files.dicom_slices import CT_CLASSES, DicomSlice, is_dose_screen, slices_in
from markeras.ct.files.slices import DamagedError
from markeras.ct.files.volumes.slices import VolumeSlice, is_volume, volume_slices, volume_stem
from markeras.errors import InputError, blaming
from markeras.io.atomic import PARTIAL_PREFIX
from markeras.io.dicom_copy import MAGIC_OFFSET
from markeras.io.dicom_file import code, element, is_cut, looks_like_dicom, open_dicom
from markeras.io.itk import RAW_SUFFIXES, is_itk, open_itk, voxel_type

Skip = Callable[[Path, str], bool]
UNPACK = "an archive; unpack it, and give the folder"
_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tgz", ".tar.gz")
# Every file format has something other than zero this near its start.
_BLANK_BYTES = 2**16
_DICOM_SUFFIXES = (".dcm", ".ima")


@dataclass(frozen=True, slots=True)
class Refusal:
    """A file that is, or may be, CT but cannot be used."""

    path: Path
    reason: str  # one line that names the file and the cause
    series_uid: str = ""
    damaged: bool = False  # a slice is lost, as opposed to an image of a kind that we do not correct


@dataclass(frozen=True, slots=True)
class Stray:
    """A file that does not say which series it is of. It may be what is left of a slice."""

    path: Path
    what: str
    damaged: bool  # it is no file of another kind


@dataclass
class Found:
    slices: list[DicomSlice | VolumeSlice] = field(default_factory=list)
    structure_sets: list[Path] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    not_ct: list[str] = field(default_factory=list)  # one line for each file, saying what it is
    strays: list[Stray] = field(default_factory=list)


def find_ct(root: Path, *, skip: Skip = lambda folder, name: False, progress: bool = False) -> Found:
    """Look at the header of every file under `root`, a file or a folder, in order of path."""
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    found = Found()
    paths = list(_files(root, skip, found)) if root.is_dir() else [root]
    for path in tqdm(paths, "Reading headers", unit="file", leave=False, delay=1, disable=None if progress else True):
        try:
            with blaming(path, "truncated or damaged" if is_volume(path) else "cannot be read"):
                _add(path, root if root.is_dir() else root.parent, found)
        except InputError as error:
            found.refused.append(Refusal(path, str(error), damaged=not is_volume(path)))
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
    name = path.name.lower()
    # macOS leaves a "._" twin of each file on a memory stick.
    if name.startswith("._") or (path.exists() and not path.is_file()):
        found.not_ct.append(f"{path}: not an image")
    elif name.endswith(_ARCHIVES):
        found.not_ct.append(f"{path}: {UNPACK}")
    elif name.endswith(RAW_SUFFIXES):
        found.not_ct.append(f"{path}: voxels without a header, which are read only through a .mhd or .nhdr file")
    elif is_itk(path) and voxel_type(open_itk(path)) == "uint8":
        # Slicer and plastimatch save their structures so, often beside the series.
        found.not_ct.append(f"{path}: a mask, not a CT image")
    elif is_volume(path):
        # The file names no patient, and data sets often call every case's file the same.
        found.slices += volume_slices(path, (path.parent.relative_to(root) / volume_stem(path)).as_posix())
    elif path.exists() and looks_like_dicom(path):
        _add_dicom(path, found)
    elif name.endswith(_DICOM_SUFFIXES):
        raise InputError(f"{path}: {_blank(path) or 'truncated or damaged DICOM'}")
    else:
        blank = _blank(path)
        what = blank or "not DICOM, NIfTI, NRRD or MetaImage"
        found.not_ct.append(f"{path}: {what}")
        # Programs leave empty files such as .lock and done.txt.
        found.strays.append(Stray(path, what, bool(blank) and not re.search(r"\.[a-z_]+$", name)))


def _blank(path: Path) -> str:
    """What a failed copy has left, if that is what this is."""
    if not path.exists():
        return "a broken link"
    with path.open("rb") as file:
        start = file.read(_BLANK_BYTES)
    if any(start):
        return ""
    return "damaged: it holds only zeros" if len(start) > MAGIC_OFFSET else f"truncated: only {len(start)} bytes"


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
    elif kind.name != kind or len(dataset) > 10:
        what = f"{kind.name or 'DICOM without a class'}, not a CT image"
        found.not_ct.append(f"{path}: {what}")
    else:
        raise InputError(f"{path}: truncated or damaged DICOM")
