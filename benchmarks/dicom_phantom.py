"""A series for the benchmarks of `markeras reduce`."""

from collections.abc import Container
from pathlib import Path

import numpy as np
import pydicom

from markeras.io.dicom_new import write_new_series


def write_phantom(folder: Path, slices: int, metal: Container[int] = (), *, size: int = 512) -> None:
    """A noisy pelvis-sized ellipse with 2.5 mm slices, padding, and a header as long as a scanner's."""
    y, x = np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    hu = np.where(np.hypot(y / 0.5, x / 0.75) < 1, 30.0, -1000.0) + np.random.default_rng(0).normal(0, 12, (size, size))
    hu[np.hypot(y, np.abs(x) - 0.4) < 0.1] += 700
    hu[np.hypot(y, x) > 1] = -3024
    (path,) = write_new_series(folder, hu[None], pixel_mm=460 / size, slice_mm=2.5)
    dataset = pydicom.dcmread(path)
    path.unlink()
    vendor = dataset.private_block(0x0019, "VENDOR", create=True)
    for number in range(100):
        vendor.add_new(number, "DS", number / 4)
    plain, with_metal = dataset.PixelData, np.where(np.hypot(y, x - 0.4) < 0.05, 3071, hu).astype("<i2").tobytes()
    for index in range(slices):
        dataset.SOPInstanceUID, dataset.InstanceNumber = pydicom.uid.generate_uid(None), index + 1
        dataset.ImagePositionPatient[2] = 2.5 * index
        dataset.PixelData = with_metal if index in metal else plain
        dataset.save_as(folder / f"{index:05}.dcm", enforce_file_format=True)
