"""Read each series that is compared, and what its header says that it is."""

import math
from pathlib import Path

import numpy as np

from markeras.ct.commissioning.scan import Scan
from markeras.ct.files.series import Series, only_series
from markeras.errors import InputError
from markeras.io.dicom_file import text
from markeras.io.paths import existing

MAX_VOXELS = 2**28
# A commissioning holds for one scanner, one protocol and one method.
_HEADER = {
    "date": ("SeriesDate",),
    "scanner": ("Manufacturer", "ManufacturerModelName", "StationName"),
    "kvp": ("KVP",),
    "kernel": ("ConvolutionKernel",),
    "derivation": ("DerivationDescription",),
    "series_uid": ("SeriesInstanceUID",),
}


def read_scan(path: Path | str) -> tuple[Scan, dict[str, str]]:
    series = only_series(existing(path))
    slices, first = series.slices, series.slices[0]
    if slices[-1].phase:
        raise InputError(f"{path}: holds {slices[-1].phase + 1} volumes; give a file with only one")
    if len(slices) * math.prod(first.shape) > MAX_VOXELS:
        raise InputError(f"{path}: {len(slices)} slices of {first.shape} are past the limit of {MAX_VOXELS} voxels")
    hu = np.empty((len(slices), *first.shape), np.float32)
    for index, one in enumerate(slices):
        hu[index] = one.read().padding_as_air()
    steps_mm = np.reshape(first.orientation, (2, 3))[::-1] * np.array(first.pixel_mm)[:, None]
    return Scan(hu, np.array([one.origin_mm for one in slices]), steps_mm), {"path": str(path)} | _identity(series)


def _identity(series: Series) -> dict[str, str]:
    identity = {"patient_id": series.slices[0].patient_id, "description": series.description}
    if series.dicom_slices:
        header = series.dicom_slices[0].header()
        identity |= {name: " ".join(text(header, one) for one in tags).strip() for name, tags in _HEADER.items()}
    return {name: value for name, value in identity.items() if value}
