"""A structure set for a derived series whose source had none."""

from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from markeras import __version__
from markeras.ct.output.dicom_derived import DerivedDicom, new_identity, new_uid
from markeras.ct.structures.adding import add_structures
from markeras.ct.structures.found import Structure
from markeras.ct.structures.relinking import add_listing
from markeras.errors import blaming
from markeras.io.dicom_copy import copied, plain, write_dicom
from markeras.io.dicom_file import code, tag
from markeras.io.dicom_new import OF_THE_STUDY

# The patient's group, and that of trials and de-identification.
_PATIENT_GROUPS = (0x0010, 0x0012)
_ALSO_COPIED = frozenset(
    tag(keyword) for keyword in (*OF_THE_STUDY, "SpecificCharacterSet", "StudyInstanceUID", "StudyDescription")
)
# An image's own, though it is in the patient's group.
_NOT_COPIED = frozenset({int(tag("AnatomicalOrientationType"))})


def write_new_set(structures: Sequence[Structure], derived: DerivedDicom, path: Path) -> None:
    """In implicit VR, which every receiver takes, and in which a contour may be of any length."""
    first, dataset = derived.sources[0], Dataset()
    frame_uid = first.frame_of_reference_uid or new_uid()
    with blaming(first.path, "damaged header"):
        header = first.header()
        shared = copied(header, True, _NOT_COPIED)
        add_listing(dataset, derived, frame_uid)
    add_structures(dataset, structures, derived, frame_uid)
    identity = new_identity(header, new_uid(), f"{derived.derivation.prefix} structures")
    elements = plain(**dict.fromkeys(OF_THE_STUDY, ""), OperatorsName="") | identity | copied(dataset, True)
    elements |= {key: one for key, one in shared.items() if key >> 16 in _PATIENT_GROUPS or key in _ALSO_COPIED}
    elements |= plain(
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=new_uid(),
        Modality="RTSTRUCT",
        Manufacturer="markeras",
        SoftwareVersions=__version__,
        SeriesNumber=str(derived.series_number),
        FrameOfReferenceUID=frame_uid,
        StructureSetLabel=derived.derivation.prefix,
        StructureSetDate=code(Dataset(identity), "SeriesDate"),
        StructureSetTime=code(Dataset(identity), "SeriesTime"),
        ApprovalStatus="UNAPPROVED",
    )
    write_dicom(path, elements, True)
