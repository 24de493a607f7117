"""The record's fields on whose series it is, and where its slices lie."""

import re

from pydicom import Dataset

from markeras.ct.files.dicom_slices import DicomSlice
from markeras.ct.files.series import Series
from markeras.ct.files.slices import CtSlice
from markeras.ct.report.evidence import Record
from markeras.io.dicom_file import code, text


def series_fields(series: Series) -> Record:
    """A volume's file names no patient and no date, so those are empty."""
    first = series.slices[0]
    header = first.header() if isinstance(first, DicomSlice) else Dataset()
    dates = (_date(header, keyword) for keyword in ("AcquisitionDate", "SeriesDate", "StudyDate"))
    return {
        "patient_name": text(header, "PatientName"),
        "birth_date": _date(header, "PatientBirthDate"),
        "scan_date": next(filter(None, dates), ""),
        "patient_position": code(header, "PatientPosition"),
        "contrast_agent": text(header, "ContrastBolusAgent"),
        "orientation": first.orientation,
    }


def slice_fields(where: CtSlice) -> Record:
    number = int(where.instance_number) if isinstance(where, DicomSlice) else 0
    return {"image": number or None, "phase": where.phase, "origin_mm": [round(mm, 4) for mm in where.origin_mm]}


def _date(header: Dataset, keyword: str) -> str:
    """Year first, which no country misreads."""
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", code(header, keyword))
