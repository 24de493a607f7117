"""MetaImage and NRRD files, as RTK, plastimatch and 3D Slicer save them, through SimpleITK."""

import errno
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from markeras.io.inflating import ZLIB_OR_GZIP, inflated

RAW_SUFFIXES = (".raw", ".zraw")
_READERS = {".mha": "MetaImageIO", ".mhd": "MetaImageIO", ".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO"}
_MAX_HEADER_BYTES = 2**20
# A MetaImage's header ends with the name of its data, and a NRRD's with an empty line.
_HEADER_END = re.compile(rb"^ElementDataFile.*\n|\n\r?\n", re.MULTILINE)
_DATA_FILE = re.compile(r"^(?:ElementDataFile *=|data ?file:) *(?!LOCAL\s*$)(\S.*?)\s*$", re.MULTILINE | re.IGNORECASE)
_DEFLATED = re.compile(r"^(CompressedData *= *[t1]|encoding: *gz)", re.MULTILINE | re.IGNORECASE)
_HEADER_SIZE = re.compile(r"^HeaderSize *= *(\d+)", re.MULTILINE)


def is_itk(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def open_itk(path: Path) -> Any:
    """A SimpleITK reader that has read the header."""
    import SimpleITK

    reader: Any = SimpleITK.ImageFileReader()
    reader.SetImageIO(_READERS[path.suffix.lower()])
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        # The lines before the last name ITK's own source files.
        raise ValueError(f"its header cannot be read: {str(error).strip().splitlines()[-1]}") from error
    return reader


def voxel_type(reader: Any) -> np.dtype:
    import SimpleITK

    return SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype


def read_itk(path: Path) -> Any:
    """The SimpleITK image."""
    reader = open_itk(path)
    _check_whole(path, reader)
    return reader.Execute()


def write_itk(path: Path, image: Any, deflate: bool) -> None:
    """Write a SimpleITK image in the format of the suffix. Raises OSError, as on a full disk."""
    import SimpleITK

    try:
        SimpleITK.WriteImage(image, str(path), useCompression=deflate, compressionLevel=1)
        if is_itk(path):
            _check_whole(path, open_itk(path))
    except (RuntimeError, ValueError) as error:
        raise OSError(errno.EIO, "could not be written whole; see whether the disk is full", str(path)) from error


def is_deflated(path: Path) -> bool:
    return bool(_DEFLATED.search(_header(path)[0]))


def data_file(path: Path) -> Path:
    """Where the voxels are: in the file itself, or in one that its header names."""
    named = _DATA_FILE.search(_header(path)[0])
    return path.parent / named[1] if named else path


def _header(path: Path) -> tuple[str, int]:
    with path.open("rb") as file:
        start = file.read(_MAX_HEADER_BYTES)
    ends = (found for found in _HEADER_END.finditer(start) if start.startswith(b"NRRD") or found[0].strip())
    length = next((found.end() for found in ends), len(start))
    return start[:length].decode(errors="surrogateescape"), length


def _check_whole(path: Path, reader: Any) -> None:
    """ITK returns what it could unpack of damaged data as if that were all, and makes room before it looks."""
    (header, length), data = _header(path), data_file(path)
    if not data.is_file():
        raise ValueError(f"expected its voxels in the one file {data.name}")
    needed = math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * voxel_type(reader).itemsize
    start = length if data == path else int(skip[1]) if (skip := _HEADER_SIZE.search(header)) else 0
    if is_deflated(path):
        with data.open("rb") as file:
            file.seek(start)
            present = sum(map(len, inflated(file, ZLIB_OR_GZIP, needed + 1)))
        if present > needed:
            raise ValueError(f"it unpacks to more than the {needed} bytes that its header names")
    else:
        present = data.stat().st_size - start
    if present < needed:
        raise ValueError(f"{present} of {needed} bytes of voxels")
