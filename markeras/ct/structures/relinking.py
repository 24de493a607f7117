"""Give a derived series its own copy of each structure set that was drawn on its source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, RTStructureSetStorage

from markeras.ct.files.series import Series
from markeras.ct.output.dicom_derived import STALE, DerivedDicom, new_identity, new_uid
from markeras.ct.structures.adding import add_structures
from markeras.ct.structures.contours import Planes, contours, image_uids, reference, relink_contours, some_points
from markeras.ct.structures.found import Structure
from markeras.errors import InputError, blaming
from markeras.io.dicom_copy import MAX_EXPLICIT_BYTES, copied, plain, write_dicom
from markeras.io.dicom_file import code, element, is_cut, open_dicom, tag, text

_APPROVAL = frozenset(int(tag(keyword)) for keyword in ("ReviewDate", "ReviewTime", "ReviewerName"))
_DAMAGED = "truncated or damaged structure set"
# The class by which structure sets refer to a study, though it is retired.
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True)
class StructureSet:
    path: Path
    instance_uid: str
    series_uids: frozenset[str]
    image_uids: frozenset[str]
    patient_id: str
    frame_of_reference_uids: frozenset[str]
    points: list[np.ndarray] = field(compare=False)  # some of each contour's, if the set names no series

    @classmethod
    def read(cls, path: Path) -> "StructureSet":
        dataset = open_dicom(path)
        with blaming(path, _DAMAGED):
            if any(map(is_cut, dataset.values())) or element(dataset, "ROIContourSequence") is None:
                raise ValueError("its contours are cut short or missing")
            series = list(referenced_series(dataset))
            series_uids = frozenset(code(one, "SeriesInstanceUID") for one in series) - {""}
            return cls(
                path,
                code(dataset, "SOPInstanceUID"),
                series_uids,
                # The contours say which phase they were drawn on; the list of images often names every phase.
                frozenset(image_uids(contours(dataset)) or image_uids(series)),
                text(dataset, "PatientID"),
                frozenset(_frame_uids(dataset)),
                [] if series_uids else list(map(some_points, contours(dataset))),
            )

    def drawn_on(self, candidates: list[Series]) -> list[Series]:
        """Of its patient's series in its frame of reference, those that it names, or else the one that it fits.

        Raises InputError if it seems to belong to one of the candidates, but cannot be given to any.
        """
        candidates = [series for series in candidates if series.dicom_slices]
        agreeing = [series for series in candidates if not self._disagreement(series)]
        if owners := self._named(agreeing):
            return owners
        if not self.series_uids and self.frame_of_reference_uids and agreeing:
            return [self._only_fit(agreeing)]
        for series in candidates:
            if self._held_by(series) or self._names(series):
                differs = self._disagreement(series)
                raise self._refusal(f"it names the series of {series.path}, but its {differs} differs")
        return []

    def _disagreement(self, series: Series) -> str:
        """Exporters reuse the UIDs of images and series for another patient or another day."""
        first = series.dicom_slices[0]
        same_frame = first.frame_of_reference_uid in self.frame_of_reference_uids
        if self.patient_id != first.patient_id and (self.patient_id or not same_frame):
            return "PatientID"
        known = first.frame_of_reference_uid and self.frame_of_reference_uids
        return "frame of reference" if known and not same_frame else ""

    def _held_by(self, series: Series) -> frozenset[str]:
        return self.image_uids.intersection(one.instance_uid for one in series.dicom_slices)

    def _names(self, series: Series) -> bool:
        return series.dicom_slices[0].series_uid in self.series_uids

    def _named(self, candidates: list[Series]) -> list[Series]:
        """The series that hold its images or, failing that, the ones that it names."""
        held = [(series, self._held_by(series)) for series in candidates]
        certain = frozenset[str]().union(*(uids for series, uids in held if self._names(series)))
        held = [(series, uids) for series, uids in held if (uids if self._names(series) else uids - certain)]
        for (one, uids), (other, other_uids) in combinations(held, 2):
            if uids & other_uids and one.dicom_slices[0].series_uid != other.dicom_slices[0].series_uid:
                raise self._refusal(f"its images' UIDs are in both the series of {one.path} and of {other.path}")
        owners = [series for series, _ in held] or list(filter(self._names, candidates))
        if len({series.slices[0].patient_id for series in owners}) > 1:
            raise self._refusal("it names no patient, and fits several")
        return owners

    def _only_fit(self, candidates: list[Series]) -> Series:
        """Markers and applicators lie between the slices, so not every contour need be on one."""
        outlines = [points for points in self.points if len(points) > 2]

        def fits(series: Series) -> bool:
            planes = Planes(series.dicom_slices)
            return 2 * sum(len(planes.holding(points)) for points in outlines) >= len(outlines)

        fitting = list(filter(fits, candidates))
        if not fitting:
            raise self._refusal("it names no series, and its contours lie on the slices of none")
        if len(fitting) > 1:
            raise self._refusal(f"it names no series, and fits those of both {fitting[0].path} and {fitting[1].path}")
        return fitting[0]

    def _refusal(self, cause: str) -> InputError:
        remedy = "export it again with only the series that it was drawn on"
        return InputError(f"{self.path}: this structure set is not copied, because {cause}; {remedy}")


def write_relinked(source: Path, derived: DerivedDicom, path: Path, added: Sequence[Structure]) -> None:
    """Copy a structure set with new UIDs, pointing at `derived`. Its approval was given on other images, and goes."""
    with blaming(source, _DAMAGED):
        dataset = open_dicom(source)
        frame_uid = derived.sources[0].frame_of_reference_uid or next(iter(_frame_uids(dataset)), "")
        _relink(dataset, derived, frame_uid)
        add_structures(dataset, added, derived, frame_uid)
        # Explicit VR can hold a long contour only as VR UN, which readers drop.
        lengths = (getattr(element(one, "ContourData"), "length", 0) for one in contours(dataset))
        implicit = bool(dataset.original_encoding[0]) or max(lengths, default=0) > MAX_EXPLICIT_BYTES
        description = f"{derived.derivation.prefix} {text(dataset, 'SeriesDescription')}"
        elements = copied(dataset, implicit, STALE | _APPROVAL) | new_identity(dataset, new_uid(), description)
    elements |= plain(SOPClassUID=RTStructureSetStorage, SOPInstanceUID=new_uid(), ApprovalStatus="UNAPPROVED")
    # Many exporters leave these out, and validators ask for them.
    required = plain(OperatorsName="", PositionReferenceIndicator="", FrameOfReferenceUID=frame_uid)
    write_dicom(path, required | elements, implicit)


def _frame_uids(dataset: Dataset) -> list[str]:
    uids = [code(one, "ReferencedFrameOfReferenceUID") for one in dataset.get("StructureSetROISequence", [])]
    uids += [code(one, "FrameOfReferenceUID") for one in dataset.get("ReferencedFrameOfReferenceSequence", [])]
    return list(filter(None, uids if any(uids) else [code(dataset, "FrameOfReferenceUID")]))


def referenced_series(dataset: Dataset) -> Iterator[Dataset]:
    for frame_of_reference in dataset.get("ReferencedFrameOfReferenceSequence", []):
        for study in frame_of_reference.get("RTReferencedStudySequence", []):
            yield from study.get("RTReferencedSeriesSequence", [])


def _relink(dataset: Dataset, derived: DerivedDicom, frame_uid: str) -> None:
    listings, elsewhere = list(referenced_series(dataset)), set[str]()
    if not _relink_listings(listings, "ContourImageSequence", derived, elsewhere):
        add_listing(dataset, derived, frame_uid)
    _relink_listings(dataset.get("ReferencedSeriesSequence", []), "ReferencedInstanceSequence", derived, elsewhere)
    relink_contours(dataset, derived.sources, derived.instance_uids, elsewhere)
    previous = reference(RTStructureSetStorage, code(dataset, "SOPInstanceUID"))
    dataset.add_new("PredecessorStructureSetSequence", "SQ", [previous])


def _relink_listings(listings: list[Dataset], keyword: str, derived: DerivedDicom, elsewhere: set[str]) -> bool:
    """Point the source's lists of images at `derived`, if there are any. Other images are added to `elsewhere`."""
    sources = {one.instance_uid for one in derived.sources}
    ours = [one for one in listings if code(one, "SeriesInstanceUID") in ("", derived.sources[0].series_uid)]
    ours = ours or [one for one in listings if image_uids([one], keyword) & sources]
    for listing in listings:
        if any(listing is one for one in ours):
            _list_images(listing, keyword, derived)
        else:
            elsewhere |= image_uids([listing], keyword)
    return bool(ours)


def _list_images(listing: Dataset, keyword: str, derived: DerivedDicom) -> None:
    listing.add_new("SeriesInstanceUID", "UI", derived.series_uid)
    listing.add_new(keyword, "SQ", [reference(CTImageStorage, uid) for uid in derived.instance_uids])


def add_listing(dataset: Dataset, derived: DerivedDicom, frame_uid: str) -> None:
    """Planning systems find a set's images through this list, which the standard lets a set leave out."""
    first, listing = derived.sources[0], Dataset()
    _list_images(listing, "ContourImageSequence", derived)
    study = reference(_STUDY_CLASS, code(first.header(), "StudyInstanceUID"))
    study.add_new("RTReferencedSeriesSequence", "SQ", [listing])
    frames = list(dataset.get("ReferencedFrameOfReferenceSequence", []))
    ours = next((one for one in frames if code(one, "FrameOfReferenceUID") == frame_uid), None)
    if ours is None:
        frames.append(ours := Dataset(plain(FrameOfReferenceUID=frame_uid)))
    others = [one for one in ours.get("RTReferencedStudySequence", []) if one.get("RTReferencedSeriesSequence")]
    ours.add_new("RTReferencedStudySequence", "SQ", [*others, study])
    dataset.add_new("ReferencedFrameOfReferenceSequence", "SQ", frames)
