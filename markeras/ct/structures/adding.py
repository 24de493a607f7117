"""Put found structures into a structure set, beside those that it has."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage

from markeras import __version__
from markeras.ct.output.dicom_derived import DerivedDicom
from markeras.ct.structures.contours import reference, to_patient
from markeras.ct.structures.found import Structure
from markeras.io.dicom_copy import item, plain
from markeras.io.dicom_file import numbers, text

_ROIS, _CONTOURS, _OBSERVATIONS = "StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence"


def add_structures(dataset: Dataset, structures: Sequence[Structure], derived: DerivedDicom, frame_uid: str) -> None:
    lists = {keyword: list(dataset.get(keyword, [])) for keyword in (_ROIS, _CONTOURS, _OBSERVATIONS)}
    used = [
        int(number)
        for items in lists.values()
        for one in items
        for keyword in ("ROINumber", "ReferencedROINumber", "ObservationNumber")
        for number in numbers(one, keyword)
    ]
    taken = {text(one, "ROIName").casefold() for one in lists[_ROIS]}
    for number, structure in enumerate(structures, max(used, default=0) + 1):
        # Planning systems need the names to differ.
        name = next(name for name in _names(structure.name) if name.casefold() not in taken)
        lists[_ROIS].append(
            item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=frame_uid,
                ROIName=name,
                ROIDescription=structure.description,
                ROIGenerationAlgorithm="AUTOMATIC",
                ROIGenerationDescription=f"markeras {__version__}",
            )
        )
        contours = [_contour(derived, index, polygon) for index, polygon in structure.outlines]
        lists[_CONTOURS].append(
            item(ReferencedROINumber=number, ROIDisplayColor=list(structure.colour), ContourSequence=contours)
        )
        # The standard's type for a region that steers the dose calculation.
        lists[_OBSERVATIONS].append(
            item(
                ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="CONTROL", ROIInterpreter=""
            )
        )
    for keyword, items in lists.items() if structures else ():
        dataset.add_new(keyword, "SQ", items)


def _names(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in count(2))


def _contour(derived: DerivedDicom, index: int, polygon: Sequence[Sequence[float]]) -> Dataset:
    points_mm = to_patient(derived.sources[index], np.array(polygon))
    contour = Dataset(
        plain(
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=str(len(points_mm)),
            ContourData="\\".join(map(str, points_mm.round(4).ravel().tolist())),
        )
    )
    contour.add_new("ContourImageSequence", "SQ", [reference(CTImageStorage, derived.instance_uids[index])])
    return contour
