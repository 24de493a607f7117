"""What a correction did to one series: figures and pictures for each slice, kept for the report."""

import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from markeras.constants import BODY_HU
from markeras.errors import check_version

VERSION = 1
RECORD, PICTURES = "series.json", "pictures.zip"
UNCHANGED = {
    "metal_pixels": 0,
    "changed_pixels": 0,
    "mean_change_hu": 0.0,
    "mean_abs_change_hu": 0.0,
    "max_abs_change_hu": 0.0,
}
_PREVIEW_PIXELS = 256


def change_figures(before: np.ndarray, after: np.ndarray, metal: np.ndarray) -> dict[str, Any]:
    """The means are over the body without its metal."""
    change = after - before
    in_body = change[(np.maximum(before, after) > BODY_HU) & ~metal]
    return {
        "metal_pixels": int(np.count_nonzero(metal)),
        "changed_pixels": int(np.count_nonzero(change)),
        "mean_change_hu": round(float(in_body.sum(dtype=float)) / max(in_body.size, 1), 2),
        "mean_abs_change_hu": round(float(np.abs(in_body).sum(dtype=float)) / max(in_body.size, 1), 2),
        "max_abs_change_hu": round(float(np.abs(change).max()), 2),
    }


def picture(before: np.ndarray, after: np.ndarray, metal: np.ndarray) -> bytes:
    """Deflated: rows and columns, then the low and the high bytes of the two images, then the mask.

    The images are HU before, and the change, as int16 steps along each row. report.js reads this.
    """
    first, second = (np.rint(hu).clip(-32768, 32767).astype("<i2") for hu in (before, after))
    steps = np.diff(np.stack([first, second - first]), prepend=np.int16(0))
    planes = steps.view(np.uint8).reshape(2, -1, 2).transpose(0, 2, 1)
    deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return (
        deflate.compress(np.array(before.shape, "<u2").tobytes() + planes.tobytes() + metal.tobytes()) + deflate.flush()
    )


def preview(hu: np.ndarray) -> bytes:
    """A small picture of a slice that was left as it came."""
    step = -(-max(hu.shape) // _PREVIEW_PIXELS)
    small = hu[::step, ::step]
    return picture(small, small, np.zeros(small.shape, bool))


def metal_in(pictures: ZipFile, index: int, shape: tuple[int, int]) -> np.ndarray:
    """The mask of a slice with metal, from its picture."""
    return np.frombuffer(zlib.decompress(pictures.read(str(index)))[-shape[0] * shape[1] :], bool).reshape(shape)


def write_record(folder: Path, record: dict[str, Any]) -> None:
    (folder / RECORD).write_text(json.dumps({"version": VERSION, **record}), "utf-8")


def read_record(folder: Path) -> dict[str, Any] | None:
    """None unless `folder` holds a whole record."""
    try:
        record = json.loads((folder / RECORD).read_text("utf-8"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    check_version("report", record.get("version"), VERSION, folder / RECORD)
    return record if (folder / PICTURES).exists() else None
