"""The folder that keeps what a correction did to one series, from which its report and its masks are made."""

import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from markeras.ct.report import packing
from markeras.ct.structures.found import Structure
from markeras.errors import check_version

VERSION = 2
RECORD, PICTURES = "series.json", "pictures.zip"
ERROR_TYPE = np.dtype("<u2")
_ERROR_PREFIX, _STRUCTURES = "error-", "structures.json"

Record = dict[str, Any]


class Pictures(ZipFile):
    """A series' pictures and expected errors, by the index of their slice, and its structures."""

    def __init__(self, folder: Path, record: Record | None = None) -> None:
        """Without the `record` of a finished folder, a new file is opened for writing."""
        super().__init__(folder / PICTURES, "r" if record else "w")
        self._record = record or {}

    def add(self, index: int, picture: packing.Picture) -> None:
        self.writestr(str(index), packing.pack(picture))

    def add_error(self, index: int, error_hu: np.ndarray) -> None:
        """Rounded up, so that a whole threshold picks the same pixels from the saved values as from the true ones."""
        whole = np.fmin(np.ceil(error_hu), np.iinfo(ERROR_TYPE).max).astype(ERROR_TYPE)
        self.writestr(f"{_ERROR_PREFIX}{index}", zlib.compress(whole.tobytes(), 1))

    def add_structures(self, structures: list[Structure]) -> None:
        self.writestr(_STRUCTURES, json.dumps(list(map(vars, structures))), ZIP_DEFLATED, 1)

    def structures(self) -> list[Structure]:
        """Only a DICOM series has them, and none that release 0.2.0 wrote."""
        stored = json.loads(self.read(_STRUCTURES)) if _STRUCTURES in self.namelist() else []
        return [Structure(**one) for one in stored]

    def sizes(self) -> dict[int, int]:
        """The bytes of each picture."""
        return {int(one.filename): one.file_size for one in self.infolist() if one.filename.isdecimal()}

    def picture(self, index: int) -> packing.Picture:
        return packing.unpack(self.read(str(index)), self._record["version"], self._record["shape"])

    def packed(self, index: int) -> bytes:
        """In the newest layout, whichever version wrote it."""
        return self.read(str(index)) if self._record["version"] == VERSION else packing.pack(self.picture(index))

    def metal(self, index: int) -> np.ndarray:
        if not self._record["slices"][index]["metal_pixels"]:
            return np.zeros(self._record["shape"], bool)
        return self.picture(index).marks & packing.METAL > 0

    def error_hu(self, index: int) -> np.ndarray:
        """0 in a slice that was not corrected."""
        try:
            data = self.read(f"{_ERROR_PREFIX}{index}")
        except KeyError:
            return np.zeros(self._record["shape"], ERROR_TYPE)
        return np.frombuffer(zlib.decompress(data), ERROR_TYPE).reshape(self._record["shape"])


def write_record(folder: Path, record: Record) -> None:
    (folder / RECORD).write_text(json.dumps(record), "utf-8")


def read_record(folder: Path) -> Record | None:
    """None unless `folder` holds a whole record."""
    try:
        record = json.loads((folder / RECORD).read_text("utf-8"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    check_version("report", record.get("version"), VERSION, folder / RECORD)
    return record if (folder / PICTURES).exists() else None
