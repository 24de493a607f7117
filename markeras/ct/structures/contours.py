"""Where a structure set's contours lie, and which images they name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage

from markeras.ct.files.dicom_slices import DicomSlice
from markeras.ct.files.slices import CtSlice
from markeras.io.dicom_copy import plain
from markeras.io.dicom_file import code, codes, numbers, text

# Contours are often written with one decimal.
_ON_THE_SLICE_MM = 0.1
# Enough of a contour's points, spread along it, to tell its plane.
_SAMPLED_POINTS = 4


def named_contours(dataset: Dataset, frame_of_reference_uid: str = "") -> Iterator[tuple[str, Sequence[Dataset]]]:
    """Each structure's name and contours, less those said to be in another frame of reference than the given."""
    rois = {code(roi, "ROINumber"): roi for roi in dataset.get("StructureSetROISequence", [])}
    for structure in dataset.get("ROIContourSequence", []):
        roi = rois.get(code(structure, "ReferencedROINumber"), Dataset())
        own = code(roi, "ReferencedFrameOfReferenceUID")
        if not (own and frame_of_reference_uid) or own == frame_of_reference_uid:
            yield text(roi, "ROIName"), structure.get("ContourSequence", [])


def contours(dataset: Dataset, frame_of_reference_uid: str = "") -> Iterator[Dataset]:
    return (contour for _, some in named_contours(dataset, frame_of_reference_uid) for contour in some)


def image_uids(items: Iterable[Dataset], keyword: str = "ContourImageSequence") -> set[str]:
    return {code(image, "ReferencedSOPInstanceUID") for item in items for image in item.get(keyword, [])}


def some_points(contour: Dataset) -> np.ndarray:
    """A few of the contour's points, as [points, 3] in mm."""
    values = codes(contour, "ContourData")
    count = len(values) // 3
    starts = range(0, 3 * count, 3 * max(count // _SAMPLED_POINTS, 1))
    return np.array([values[start : start + 3] for start in starts], float).reshape(-1, 3)


def to_patient(where: CtSlice, pixels: np.ndarray) -> np.ndarray:
    """From [points, 2] rows and columns of a slice to DICOM's patient coordinates."""
    return where.origin_mm + pixels @ where.steps_mm()


def to_pixels(where: CtSlice, points_mm: np.ndarray) -> np.ndarray:
    return (points_mm - where.origin_mm) @ np.linalg.pinv(where.steps_mm())


class Planes:
    """The planes of a series' slices."""

    def __init__(self, slices: Sequence[DicomSlice]) -> None:
        self._normal = np.cross(slices[0].orientation[:3], slices[0].orientation[3:])
        self._heights_mm = np.array([one.origin_mm for one in slices]) @ self._normal

    def holding(self, points: np.ndarray) -> list[int]:
        """The index of the slice that all the points lie on, if there is one."""
        if not len(points):
            return []
        distances_mm = np.abs(self._heights_mm[:, None] - points @ self._normal).max(axis=1)
        return [int(distances_mm.argmin())] if distances_mm.min() < _ON_THE_SLICE_MM else []


def relink_contours(dataset: Dataset, sources: list[DicomSlice], new_uids: list[str], elsewhere: set[str]) -> None:
    """A contour goes to the one slice that it names, or else to the slice that it lies on, or to none.

    References to images `elsewhere`, in the set's other series, stay.
    """
    planes, named = Planes(sources), defaultdict(list)
    for index, one in enumerate(sources):
        named[one.instance_uid, one.frame].append(index)
    for contour in contours(dataset, sources[0].frame_of_reference_uid):
        indices: list[int] = []
        kept = []
        for image in contour.get("ContourImageSequence", []):
            uid = code(image, "ReferencedSOPInstanceUID")
            frames = [None, *(int(number) - 1 for number in numbers(image, "ReferencedFrameNumber"))]
            if matches := [named[uid, frame] for frame in frames if (uid, frame) in named]:
                indices += [match[0] for match in matches if len(match) == 1]
            elif uid in elsewhere:
                kept.append(image)
        if not (indices or kept):
            indices = planes.holding(some_points(contour))
        kept += [reference(CTImageStorage, new_uids[index]) for index in dict.fromkeys(indices)]
        contour.pop("ContourImageSequence", None)
        if kept:
            contour.add_new("ContourImageSequence", "SQ", kept)


def reference(class_uid: str, instance_uid: str) -> Dataset:
    return Dataset(plain(ReferencedSOPClassUID=class_uid, ReferencedSOPInstanceUID=instance_uid))
