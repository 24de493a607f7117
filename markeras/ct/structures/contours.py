"""Where a structure set's contours lie, and which images they name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage

from markeras.ct.files.dicom_slices import DicomSlice
from markeras.io.dicom_copy import plain
from markeras.io.dicom_file import code, codes, numbers

# Contours are often written with one decimal.
_ON_THE_SLICE_MM = 0.1
# Enough of a contour's points, spread along it, to tell its plane.
_SAMPLED_POINTS = 4


def contours(dataset: Dataset, frame_of_reference_uid: str = "") -> Iterator[Dataset]:
    """Every contour, less those of structures that are said to be in another frame of reference than the given."""
    frames = {
        code(roi, "ROINumber"): code(roi, "ReferencedFrameOfReferenceUID")
        for roi in dataset.get("StructureSetROISequence", [])
    }
    for structure in dataset.get("ROIContourSequence", []):
        own = frames.get(code(structure, "ReferencedROINumber"))
        if not (own and frame_of_reference_uid) or own == frame_of_reference_uid:
            yield from structure.get("ContourSequence", [])


def image_uids(items: Iterable[Dataset], keyword: str = "ContourImageSequence") -> set[str]:
    return {code(image, "ReferencedSOPInstanceUID") for item in items for image in item.get(keyword, [])}


def some_points(contour: Dataset) -> np.ndarray:
    """A few of the contour's points, as [points, 3] in mm."""
    values = codes(contour, "ContourData")
    count = len(values) // 3
    starts = range(0, 3 * count, 3 * max(count // _SAMPLED_POINTS, 1))
    return np.array([values[start : start + 3] for start in starts], float).reshape(-1, 3)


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
