"""Write an array of HU as a new CT series."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from markeras import __version__
from markeras.errors import InputError
from markeras.io.atomic import whole_folder

# Type 2 in the CT image's modules: present, even if empty. Other objects of its study have the first of them too.
OF_THE_STUDY = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
    "StudyID",
    "AccessionNumber",
    "PositionReferenceIndicator",
)
ALWAYS_PRESENT = (*OF_THE_STUDY, "Manufacturer", "SliceThickness", "KVP", "AcquisitionNumber")


def write_new_series(
    folder: Path,
    hu: np.ndarray,
    *,
    pixel_mm: float | tuple[float, float],
    slice_mm: float,
    description: str = "markeras",
    patient_id: str = "PHANTOM",
    origin_mm: Sequence[float] | None = None,
) -> list[Path]:
    """Write `hu[slices, rows, columns]` into `folder`, which must be missing or empty, and return the files.

    Columns run to the patient's left, rows to the back and slices to the head. `origin_mm` is the first voxel's
    centre; by default the volume is centred on zero. Values are rounded, and saturate at -32768 and 32767.
    """
    if hu.ndim != 3 or not hu.size:
        raise InputError(f"hu: expected [slices, rows, columns], got shape {hu.shape}")
    row_mm, column_mm = np.broadcast_to(pixel_mm, 2)
    step_mm = np.array([column_mm, row_mm, slice_mm], float)
    origin = -(np.array(hu.shape[::-1]) - 1) / 2 * step_mm if origin_mm is None else np.array(origin_mm, float)
    dataset = _series_header(description, patient_id)
    dataset.Rows, dataset.Columns = hu.shape[1:]
    dataset.PixelSpacing = _decimals([row_mm, column_mm])
    dataset.SliceThickness = _decimals([slice_mm])[0]
    names = [f"CT{number:05}.dcm" for number in range(1, len(hu) + 1)]
    with whole_folder(folder) as partial:
        for index, (name, plane) in enumerate(zip(names, hu, strict=True)):
            if not np.isfinite(plane).all():
                raise InputError(f"hu: slice {index} holds values that are not finite")
            dataset.SOPInstanceUID = generate_uid(None)
            dataset.InstanceNumber = index + 1
            dataset.ImagePositionPatient = _decimals([origin[0], origin[1], origin[2] + index * slice_mm])
            dataset.PixelData = np.rint(plane.astype(np.float32)).clip(-32768, 32767).astype("<i2").tobytes()
            dataset.save_as(partial / name, enforce_file_format=True)
    return [folder / name for name in names]


def _decimals(values: Sequence[float]) -> list[str]:
    return [format_number_as_ds(round(float(value), 8)) for value in values]


def _series_header(description: str, patient_id: str) -> Dataset:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    now = datetime.now()
    date, time = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
    values: dict[Any, Any] = (
        dict.fromkeys(ALWAYS_PRESENT)
        | {f"{level}Date": date for level in ("Study", "Series", "Content")}
        | {f"{level}Time": time for level in ("Study", "Series", "Content")}
        | {keyword: generate_uid(None) for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
        | {
            "SpecificCharacterSet": "ISO_IR 100" if (description + patient_id).isascii() else "ISO_IR 192",
            "SOPClassUID": CTImageStorage,
            "Modality": "CT",
            "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
            "PatientName": f"{patient_id[:63]}^",
            "PatientID": patient_id[:64],
            "PatientPosition": "HFS",
            "Laterality": None,
            "StudyID": "1",
            "SeriesNumber": 1,
            "SeriesDescription": description[:64],
            "Manufacturer": "markeras",
            "SoftwareVersions": __version__,
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": 16,
            "BitsStored": 16,
            "HighBit": 15,
            "PixelRepresentation": 1,
            "RescaleSlope": 1,
            "RescaleIntercept": 0,
            "RescaleType": "HU",
            "WindowCenter": 40,
            "WindowWidth": 400,
        }
    )
    dataset.update(values)
    return dataset
