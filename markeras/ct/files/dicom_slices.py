"""The CT slices in a DICOM file, or the reason why it has none that can be corrected."""

import math
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import parse_basic_offsets, parse_fragments

from markeras.ct.files.dicom_frames import Frames, is_enhanced
from markeras.ct.files.dicom_labels import check_hu, corrected_by
from markeras.ct.files.dicom_pixels import decode
from markeras.ct.files.slices import MAX_TILT_DEGREES, CtSlice, DamagedError, StoredSlice, check_grid, check_slice_count
from markeras.errors import InputError, blaming
from markeras.io.dicom_file import code, codes, element, frame_count, numbers, open_dicom, pixel_bytes, text, word

CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)


@dataclass(frozen=True, slots=True, kw_only=True)
class DicomSlice(CtSlice):
    instance_uid: str
    series_uid: str
    frame_of_reference_uid: str
    instance_number: float

    @property
    def number(self) -> tuple[float, int]:
        """Its place in the order that the scanner or the exporter gave."""
        return self.instance_number, self.frame or 0

    def header(self) -> Dataset:
        if self.frame is None:
            return open_dicom(self.path, header_only=True)
        return _frames(self.path, self.path.stat().st_mtime_ns).header(self.frame)

    def load(self) -> StoredSlice:
        if self.frame is None:
            dataset = header = open_dicom(self.path)
        else:
            dataset, header = _frames(self.path, self.path.stat().st_mtime_ns).dataset, self.header()
        if code(header, "SOPInstanceUID") != self.instance_uid:
            raise InputError(f"{self.path}: the file changed while it was being read")
        return decode(self.path, dataset, header, self.frame)


@lru_cache(maxsize=2)
def _frames(path: Path, modified_ns: int) -> Frames:
    with blaming(path, "damaged header"):
        return Frames(open_dicom(path, header_only=True))


def is_dose_screen(dataset: Dataset) -> bool:
    """Some scanners store the dose report and the protocol as pictures of the CT class."""
    kinds = code(dataset, "ImageType")
    return "AXIAL" not in kinds and ("SCREEN SAVE" in kinds or "\\DOSE" in kinds or kinds.endswith(" PROT"))


def slices_in(path: Path, dataset: Dataset) -> list[DicomSlice]:
    """The slices of a file of one of the CT_CLASSES, from its header alone."""
    try:
        frames = frame_count(dataset)
        check_slice_count(path, frames)
        _check_whole(path, dataset, frames)
        if is_enhanced(dataset):
            header_of = Frames(dataset).header
            return [_describe(path, header_of(frame), frame) for frame in range(frames)]
        if frames > 1:
            raise InputError(f"{path}: {frames} frames, but no position for each")
        return [_describe(path, dataset, None)]
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, NotImplementedError) as error:
        raise DamagedError(f"{path}: damaged header ({error})") from error


def _check_whole(path: Path, dataset: Dataset, frames: int) -> None:
    data = element(dataset, "PixelData")
    if not isinstance(data, RawDataElement):
        raise DamagedError(f"{path}: truncated, or without pixel data")
    if data.length == 0xFFFFFFFF:
        if frames > 1:
            with path.open("rb") as file:
                file.seek(data.value_tell)
                parse_basic_offsets(file)
                # Each frame has a fragment or more.
                if (fragments := parse_fragments(file)[0]) < frames:
                    raise DamagedError(f"{path}: truncated: {fragments} of {frames} compressed frames")
        return
    present = data.length if data.value is None else len(data.value)
    if code(dataset.file_meta, "TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        present = min(present, path.stat().st_size - data.value_tell)
    needed = pixel_bytes(dataset)
    check_grid(path, (word(dataset, "Rows") or 0, word(dataset, "Columns") or 0), (1, 1))
    if present < needed:
        raise DamagedError(f"{path}: truncated: {present} of {needed} bytes of pixel data")


def _describe(path: Path, header: Dataset, frame: int | None) -> DicomSlice:
    kinds = codes(header, "ImageType")
    if {"LOCALIZER", "SCOUT"} & set(kinds):
        raise InputError(f"{path}: a localizer, not a cross-section")
    check_hu(path, header, kinds)
    origin, orientation, spacing = (
        _required(path, header, keyword, count)
        for keyword, count in (("ImagePositionPatient", 3), ("ImageOrientationPatient", 6), ("PixelSpacing", 2))
    )
    orientation, normal = _orientation_and_normal(orientation)
    if normal[2] < math.cos(math.radians(MAX_TILT_DEGREES)):
        plane = "a sagittal" if abs(normal[0]) > 0.8 else "a coronal" if abs(normal[1]) > 0.8 else "an oblique"
        raise InputError(f"{path}: {plane} reformat; only the axial slices can be corrected")
    shape, pixel_mm = (word(header, "Rows") or 0, word(header, "Columns") or 0), (spacing[0], spacing[1])
    check_grid(path, shape, pixel_mm)
    instance_uid, series_uid = code(header, "SOPInstanceUID"), code(header, "SeriesInstanceUID")
    if not (instance_uid and series_uid):
        raise DamagedError(f"{path}: no {'SeriesInstanceUID' if instance_uid else 'SOPInstanceUID'}")
    number = code(header, "InstanceNumber")
    return DicomSlice(
        path=path,
        frame=frame,
        patient_id=sys.intern(text(header, "PatientID")),
        key=instance_uid if frame is None else f"{instance_uid}#{frame}",
        pixel_mm=pixel_mm,
        shape=shape,
        position_mm=sum(a * b for a, b in zip(origin, normal, strict=True)),
        instance_uid=instance_uid,
        series_uid=sys.intern(series_uid),
        frame_of_reference_uid=sys.intern(code(header, "FrameOfReferenceUID")),
        instance_number=int(number) if number.isdecimal() else 0,
        origin_mm=origin,
        orientation=orientation,
        corrected_by=corrected_by(header),
    )


def _required(path: Path, header: Dataset, keyword: str, count: int) -> tuple[float, ...]:
    values = numbers(header, keyword)
    if len(values) != count or not all(map(math.isfinite, values)):
        raise DamagedError(f"{path}: no usable {keyword}")
    return tuple(values)


@lru_cache(maxsize=64)
def _orientation_and_normal(orientation: tuple[float, ...]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Cached, so that the slices of a series also share one tuple."""
    normal = np.cross(orientation[:3], orientation[3:])
    length = float(np.linalg.norm(normal))
    if abs(length - 1) > 0.02:
        raise ValueError("ImageOrientationPatient is not two perpendicular unit vectors")
    return orientation, tuple((normal / math.copysign(length, normal[2])).tolist())
