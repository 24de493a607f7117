"""Decode a DICOM image's stored values."""

from pathlib import Path
from typing import Any, cast

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.pixels import get_decoder

from markeras.ct.files.slices import StoredSlice
from markeras.errors import blaming
from markeras.io import dicom_jpeg
from markeras.io.dicom_file import code, element, frame_count, numbers, word


def decode(path: Path, dataset: Dataset, header: Dataset, frame: int | None) -> StoredSlice:
    """One slice of `dataset`, as little-endian 16-bit integers. `header` is the frame's, or `dataset` itself."""
    signed, bits = word(header, "PixelRepresentation") == 1, word(header, "BitsStored") or 16
    with blaming(path, "the pixel data is damaged or cannot be decoded"):
        values = _values(path, dataset, frame, signed, bits)
    # Whether the padding value is signed follows from the pixels, not from the VR that the file gives it.
    declared = [word(header, "PixelPaddingValue"), word(header, "PixelPaddingRangeLimit")]
    padding = [value - 0x10000 if signed and value >= 0x8000 else value for value in declared if value is not None]
    return StoredSlice(
        values=values.astype("<i2" if signed else "<u2", copy=False),
        slope=numbers(header, "RescaleSlope")[0],
        intercept=numbers(header, "RescaleIntercept")[0],
        bits=bits,
        declared_padding=(min(padding), max(padding)) if padding else None,
        header=header,
    )


def _values(path: Path, dataset: Dataset, frame: int | None, signed: bool, bits: int) -> np.ndarray:
    syntax, data = uid.UID(code(dataset.file_meta, "TransferSyntaxUID")), element(dataset, "PixelData")
    if data is None:
        raise ValueError("it is cut short")
    # Given the dataset or its path, pydicom would convert or parse the header again, for every frame.
    options: dict[str, Any] = {
        "index": frame or 0,
        "rows": word(dataset, "Rows"),
        "columns": word(dataset, "Columns"),
        "bits_allocated": 16,
        "bits_stored": bits,
        "pixel_representation": int(signed),
        "samples_per_pixel": 1,
        "number_of_frames": frame_count(dataset),
        "photometric_interpretation": "MONOCHROME2",
        "pixel_keyword": "PixelData",
        "decoding_plugin": dicom_jpeg.plugin_for(syntax),
    }
    if data.value is not None or syntax.is_deflated:
        return get_decoder(syntax).as_array(data.value or dataset.PixelData, **options)[0]
    with path.open("rb") as file:
        file.seek(cast(RawDataElement, data).value_tell)
        return get_decoder(syntax).as_array(file, **options)[0]
