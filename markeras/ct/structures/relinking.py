"""Give a derived series its own copy of each structure set that was drawn on its source."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, RTStructureSetStorage

from markeras.ct.files.series import Series
from markeras.ct.output.dicom_derived import STALE, DerivedDicom, new_identity, new_uid
from markeras.errors import blaming
from markeras.io.dicom_copy import MAX_EXPLICIT_BYTES, copied, plain, write_dicom
from markeras.io.dicom_file import Elements, code, element, is_cut, numbers, open_dicom, tag, text

_APPROVAL = frozenset(int(tag(keyword)) for keyword in ("ReviewDate", "ReviewTime", "ReviewerName"))
_DAMAGED = "truncated or damaged structure set"
_ON_THE_SLICE_MM = 0.1


@dataclass(frozen=True)
class StructureSet:
    path: Path
    instance_uid: str
    series_uids: frozenset[str]
    image_uids: frozenset[str]

    @classmethod
    def read(cls, path: Path) -> "StructureSet":
        dataset = open_dicom(path)
        with blaming(path, _DAMAGED):
            if any(map(is_cut, dataset.values())) or element(dataset, "ROIContourSequence") is None:
                raise ValueError("its contours are cut short or missing")
            series = list(referenced_series(dataset))
            # The contours say which phase they were drawn on; the list of images often names every phase.
            images = list(_images(_contours(dataset))) or list(_images(iter(series)))
        return cls(
            path,
            code(dataset, "SOPInstanceUID"),
            frozenset(code(item, "SeriesInstanceUID") for item in series),
            frozenset(code(image, "ReferencedSOPInstanceUID") for image in images),
        )

    def drawn_on(self, candidates: list[Series]) -> list[Series]:
        """The series that hold its images or, failing that, the ones that it names."""
        return [s for s in candidates if any(one.instance_uid in self.image_uids for one in s.dicom_slices)] or [
            s for s in candidates if any(one.series_uid in self.series_uids for one in s.dicom_slices[:1])
        ]


def write_relinked(source: Path, derived: DerivedDicom, path: Path) -> None:
    """Copy a structure set with new UIDs, pointing at `derived`. Its approval was given on other images, and goes."""
    with blaming(source, _DAMAGED):
        dataset = open_dicom(source)
        # Explicit VR can hold a long contour only as VR UN, which readers drop.
        lengths = (getattr(element(one, "ContourData"), "length", 0) for one in _contours(dataset))
        implicit = bool(dataset.original_encoding[0]) or max(lengths, default=0) > MAX_EXPLICIT_BYTES
        elements = _relinked(dataset, derived, implicit)
    write_dicom(path, elements, implicit)


def _relinked(dataset: Dataset, derived: DerivedDicom, implicit: bool) -> Elements:
    series_uid = derived.sources[0].series_uid
    ours = {one.instance_uid for one in derived.sources}
    elsewhere: set[str] = set()
    for item in [*referenced_series(dataset), *dataset.get("ReferencedSeriesSequence", [])]:
        keyword = "ReferencedInstanceSequence" if "ReferencedInstanceSequence" in item else "ContourImageSequence"
        listed = {code(image, "ReferencedSOPInstanceUID") for image in item.get(keyword, [])}
        if code(item, "SeriesInstanceUID") == series_uid or listed & ours:
            item.add_new("SeriesInstanceUID", "UI", derived.series_uid)
            item.add_new(keyword, "SQ", [_reference(CTImageStorage, uid) for uid in derived.instance_uids])
        else:
            elsewhere |= listed
    _relink_contours(dataset, derived, elsewhere)
    previous = _reference(RTStructureSetStorage, code(dataset, "SOPInstanceUID"))
    dataset.add_new("PredecessorStructureSetSequence", "SQ", [previous])
    description = f"{derived.derivation.prefix} {text(dataset, 'SeriesDescription')}"
    elements = copied(dataset, implicit, STALE | _APPROVAL) | new_identity(dataset, new_uid(), description)
    return elements | plain(SOPClassUID=RTStructureSetStorage, SOPInstanceUID=new_uid(), ApprovalStatus="UNAPPROVED")


def _relink_contours(dataset: Dataset, derived: DerivedDicom, elsewhere: set[str]) -> None:
    """A contour whose image is not in this series goes to the slice that it lies on, or to none."""
    sources = derived.sources
    index_of = {(one.instance_uid, one.frame): index for index, one in enumerate(sources)}
    normal = np.cross(sources[0].orientation[:3], sources[0].orientation[3:])
    planes_mm = np.array([one.origin_mm for one in sources]) @ normal
    for contour in _contours(dataset):
        indices: list[int] = []
        kept = []
        for image in contour.get("ContourImageSequence", []):
            uid = code(image, "ReferencedSOPInstanceUID")
            frames = [None, *(int(number) - 1 for number in numbers(image, "ReferencedFrameNumber"))]
            if matches := [index_of[uid, frame] for frame in frames if (uid, frame) in index_of]:
                indices += matches
            elif uid in elsewhere:
                kept.append(image)
            elif len(point := numbers(contour, "ContourData")[:3]) == 3:
                indices += np.flatnonzero(np.abs(planes_mm - point @ normal) < _ON_THE_SLICE_MM)[:1].tolist()
        kept += [_reference(CTImageStorage, derived.instance_uids[index]) for index in dict.fromkeys(indices)]
        contour.pop("ContourImageSequence", None)
        if kept:
            contour.add_new("ContourImageSequence", "SQ", kept)


def _reference(class_uid: str, instance_uid: str) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = class_uid, instance_uid
    return item


def referenced_series(dataset: Dataset) -> Iterator[Dataset]:
    for frame_of_reference in dataset.get("ReferencedFrameOfReferenceSequence", []):
        for study in frame_of_reference.get("RTReferencedStudySequence", []):
            yield from study.get("RTReferencedSeriesSequence", [])


def _contours(dataset: Dataset) -> Iterator[Dataset]:
    for structure in dataset.get("ROIContourSequence", []):
        yield from structure.get("ContourSequence", [])


def _images(items: Iterator[Dataset]) -> Iterator[Dataset]:
    for item in items:
        yield from item.get("ContourImageSequence", [])
