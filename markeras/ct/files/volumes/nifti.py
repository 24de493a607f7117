"""CT volumes in NIfTI files."""

import gzip
import math
import shutil
import weakref
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from markeras.ct.files.volumes.volume import Volume

_CHUNK_BYTES = 2**20
# The header and its extensions, which hold text or a DICOM header.
_MAX_HEADER_BYTES = 2**26


def nifti_header(path: Path) -> Any:
    import nibabel

    image: Any = nibabel.load(path)
    if image.dataobj.offset > _MAX_HEADER_BYTES:
        raise ValueError(f"its voxels start after {image.dataobj.offset} bytes")
    return image


class NiftiVolume(Volume):
    """The voxels stay on the disk, unpacked into a temporary file if need be. Bytes after them are left behind."""

    def __init__(self, path: Path, copy_in: Path | None = None) -> None:
        self.path, self.image, self._writable = path, nifti_header(path), copy_in is not None
        proxy, packed = self.image.dataobj, path.suffix.lower() == ".gz"
        self.slope, self.intercept = proxy.slope, proxy.inter
        self._file = TemporaryFile(dir=copy_in) if packed or copy_in else path.open("rb")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        if packed or copy_in:
            size = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
            with gzip.open(path) if packed else path.open("rb") as source:
                self._file.writelines(_chunks(source, size))
                # gzip tests its checksum at the end, and damage can make the data somewhat longer.
                for _ in _chunks(source, size):
                    pass
            self._file.flush()

    @property
    def stored(self) -> np.ndarray:
        """Mapped afresh each time, so that the pages of earlier slices do not pile up in memory."""
        proxy = self.image.dataobj
        return np.memmap(self._file, proxy.dtype, "r+" if self._writable else "r", proxy.offset, proxy.shape, "F")

    def copy(self, folder: Path) -> Volume:
        return NiftiVolume(self.path, folder)

    def save(self, path: Path, description: str) -> None:
        """Every byte of the header stays as it was, but for the description."""
        field, offset = self.image.header.structarr.dtype.fields["descrip"]
        self._file.seek(offset)
        self._file.write(description.encode()[: field.itemsize - 1].ljust(field.itemsize, b"\0"))
        self._file.seek(0)
        with gzip.open(path, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
            shutil.copyfileobj(self._file, file)


def _chunks(source: Any, size: int) -> Iterator[bytes]:
    while chunk := source.read(min(size, _CHUNK_BYTES)):
        size -= len(chunk)
        yield chunk
