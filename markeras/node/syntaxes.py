"""Transfer syntaxes: which the node takes, and how a file fits the ones that a destination takes."""

from collections.abc import Collection
from io import BytesIO

from pydicom import DataElement, Dataset, FileMetaDataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import read_dataset
from pydicom.filewriter import write_dataset

from markeras.ct.structures.contours import contours
from markeras.io.dicom_copy import MAX_EXPLICIT_BYTES
from markeras.io.dicom_file import element

EXPLICIT, IMPLICIT = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian
# In order of preference: a sender that offers several must never be led to compress with loss.
IMAGE_SYNTAXES = [
    EXPLICIT,
    IMPLICIT,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.HTJ2KLossless,
    uid.JPEG2000,
    uid.JPEGLSNearLossless,
    uid.JPEGExtended12Bit,
]
# With explicit VR a DS has a 16-bit length, so a longer contour must travel as UN, which readers drop.
STRUCTURE_SET_SYNTAXES = [IMPLICIT, *(one for one in IMAGE_SYNTAXES if one != IMPLICIT)]


def fitted(dataset: Dataset, accepted: Collection[str]) -> Dataset | None:
    """`dataset` as it is if the destination takes that, or else ready for the other syntax. None if neither will do."""
    long = _has_long_contour(dataset)
    if long and IMPLICIT not in accepted:
        return None
    if dataset.file_meta.TransferSyntaxUID in ([IMPLICIT] if long else accepted):
        return dataset
    # pynetdicom changes to explicit VR by itself, but would choose that for a long contour too.
    return in_implicit_vr(dataset) if IMPLICIT in accepted else _with_private_bytes(dataset)


def in_implicit_vr(dataset: Dataset) -> Dataset:
    stream = DicomBytesIO()
    stream.is_implicit_VR = stream.is_little_endian = True
    write_dataset(stream, _with_private_bytes(dataset))
    result = read_dataset(BytesIO(stream.getvalue()), is_implicit_VR=True, is_little_endian=True)
    result.file_meta = FileMetaDataset()
    result.file_meta.TransferSyntaxUID = IMPLICIT
    return result


def _with_private_bytes(dataset: Dataset) -> Dataset:
    """Stop pydicom from parsing private values by its dictionary, which not every scanner agrees with."""
    for found in list(dataset.elements()):
        if not found.tag.is_private or found.VR == "SQ":
            for item in dataset[found.tag].value if dataset[found.tag].VR == "SQ" else []:
                _with_private_bytes(item)
        elif isinstance(found, RawDataElement) and not found.tag.is_private_creator:
            dataset[found.tag] = DataElement(found.tag, "UN", found.value)
    return dataset


def _has_long_contour(dataset: Dataset) -> bool:
    points = (element(contour, "ContourData") for contour in contours(dataset))
    return any(isinstance(one, RawDataElement) and one.length > MAX_EXPLICIT_BYTES for one in points)
