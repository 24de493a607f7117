"""MetaImage and NRRD files, as RTK, plastimatch and 3D Slicer save them, through SimpleITK."""

import math
import re
from pathlib import Path
from typing import Any

from markeras.io.inflating import ZLIB_OR_GZIP, inflated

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
    reader.ReadImageInformation()
    return reader


def read_itk(path: Path) -> Any:
    """The SimpleITK image."""
    import SimpleITK

    reader = open_itk(path)
    voxel = SimpleITK.Image([1, 1], reader.GetPixelID())
    _check_whole(path, math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * voxel.GetSizeOfPixelComponent())
    return reader.Execute()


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


def _check_whole(path: Path, needed: int) -> None:
    """ITK returns what it could unpack of damaged data as if that were all, and makes room before it looks."""
    (header, length), data = _header(path), data_file(path)
    if not data.is_file():
        raise ValueError(f"expected its voxels in the one file {data.name}")
    start = length if data == path else int(skip[1]) if (skip := _HEADER_SIZE.search(header)) else 0
    if _DEFLATED.search(header):
        with data.open("rb") as file:
            file.seek(start)
            present = sum(map(len, inflated(file, ZLIB_OR_GZIP, needed + 1)))
        if present > needed:
            raise ValueError(f"it unpacks to more than the {needed} bytes that its header names")
    else:
        present = data.stat().st_size - start
    if present < needed:
        raise ValueError(f"{present} of {needed} bytes of voxels")
