"""What a received object is, whichever transfer syntax it came in."""

import hashlib
import zlib
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.filereader import read_dataset
from pydicom.uid import UID, RTStructureSetStorage

from markeras.ct.files.series import find_series
from markeras.errors import InputError, blaming
from markeras.io.dicom_file import code, open_dicom, tag, text
from markeras.node.syntaxes import in_implicit_vr

# More than any header before the image's position, and little enough to inflate without a thought.
_HEADER_BYTES = 1 << 24


@dataclass(frozen=True)
class Identity:
    """Anonymisers reuse UIDs, so a UID alone does not tell one patient, or one image, from another."""

    patient_id: str
    series_uid: str
    instance_uid: str
    number: int | None
    position: str
    is_structure_set: bool

    @property
    def key(self) -> str:
        return digest(repr((self.patient_id, self.instance_uid, self.number, self.position)).encode())[:16]

    @classmethod
    def of(cls, header: Dataset) -> "Identity":
        number = code(header, "InstanceNumber")
        return cls(
            text(header, "PatientID"),
            code(header, "SeriesInstanceUID"),
            code(header, "SOPInstanceUID"),
            int(number) if number.isdecimal() else None,
            code(header, "ImagePositionPatient"),
            code(header, "SOPClassUID") == RTStructureSetStorage,
        )

    @classmethod
    def from_network(cls, encoded: bytes, syntax: UID) -> "Identity | None":
        """From a data set as it is sent, or from its start. None if that cannot be read."""
        last = tag("ImagePositionPatient")
        try:
            if syntax.is_deflated:
                encoded = zlib.decompressobj(-zlib.MAX_WBITS).decompress(encoded, _HEADER_BYTES)
            stream = BytesIO(encoded)
            header = read_dataset(
                stream, syntax.is_implicit_VR, syntax.is_little_endian, stop_when=lambda at, *_: at > last
            )
            # Every image and structure set goes on after that tag, so one that ends here has been cut short.
            return cls.of(header) if stream.tell() < len(encoded) else None
        except Exception:  # pydicom passes on whatever struct or zlib raise
            return None

    @classmethod
    def from_file(cls, path: Path) -> "Identity | None":
        try:
            with blaming(path, "damaged header"):
                return cls.of(open_dicom(path, header_only=True))
        except InputError:
            return None


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def same_image(a: Path, b: Path) -> bool:
    """Whether two files of one identity hold the same pixels."""
    try:
        ours, theirs = ([one for series in find_series(path).series for one in series.slices] for path in (a, b))
        return 0 < len(ours) == len(theirs) and all(
            np.array_equal(one.read().hu, other.read().hu) for one, other in zip(ours, theirs, strict=True)
        )
    except InputError:
        return False


def same_structure_set(a: Path, b: Path) -> bool:
    """Whether two files have the same public elements. Private ones have no VR in common between syntaxes."""

    def values(path: Path) -> list[tuple[int, object]]:
        with blaming(path, "damaged structure set"):
            elements = in_implicit_vr(open_dicom(path)).iterall()
            return [(one.tag, one.value) for one in elements if one.VR != "SQ" and not one.is_private]

    try:
        return values(a) == values(b)
    except InputError:
        return False
