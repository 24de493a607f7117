"""Open a DICOM file and get plain values from it."""

from functools import cache
from pathlib import Path

import pydicom
from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag
from pydicom.uid import ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from markeras.errors import blaming
from markeras.io import dicom_jpeg

dicom_jpeg.register()

# A file without a preamble starts with group 0002 or 0008, in either byte order.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")
_DEFER_BYTES = 400


def looks_like_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (len(start) == 132 and start[:2] in _BARE_STARTS)


def open_dicom(path: Path, *, header_only: bool = False) -> Dataset:
    """Read a file, with or without its preamble. `header_only` leaves long values on disk until they are used."""
    with blaming(path, "truncated or damaged DICOM"):
        dataset = pydicom.dcmread(path, force=True, defer_size=_DEFER_BYTES if header_only else None)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = ExplicitVRLittleEndian if little else ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else explicit
    return dataset


@cache
def tag(keyword: str) -> BaseTag:
    return BaseTag(tag_for_keyword(keyword) or 0)


def element(dataset: Dataset, keyword: str) -> DataElement | RawDataElement | None:
    """The element as read. Having pydicom convert a header's values takes longer than reading the file."""
    return dataset.get_item(tag(keyword), keep_deferred=True)


def is_cut(found: DataElement | RawDataElement | None) -> bool:
    """Whether the file ended inside this element. pydicom reads such a file without complaint."""
    return (
        isinstance(found, RawDataElement) and found.value is not None and len(found.value) < found.length < 0xFFFFFFFF
    )


def codes(dataset: Dataset, keyword: str) -> list[str]:
    """The values of an element that is always ASCII: a code, a UID, a date or a number written as text."""
    found = element(dataset, keyword)
    if found is None or found.value is None:
        return []
    value = found.value
    if isinstance(value, bytes):
        value = value.decode("ascii", "replace").split("\\")
    values = [str(one).strip(" \0") for one in (value if isinstance(value, list | MultiValue) else [value])]
    return values if any(values) else []


def code(dataset: Dataset, keyword: str) -> str:
    return "\\".join(codes(dataset, keyword))


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    try:
        return [float(value) for value in codes(dataset, keyword)]
    except ValueError:
        raise ValueError(f"{keyword} is {code(dataset, keyword)!r}, which is not a number") from None


def word(dataset: Dataset, keyword: str) -> int | None:
    """The 16 bits of a US or SS element, unsigned."""
    found = element(dataset, keyword)
    if found is None or found.value in (None, b""):
        return None
    if isinstance(found.value, bytes):
        return int.from_bytes(found.value[:2], "big" if dataset.original_encoding[1] is False else "little")
    return int(found.value) & 0xFFFF


def text(dataset: Dataset, keyword: str) -> str:
    """Free text, decoded by the file's character set."""
    found = element(dataset, keyword)
    if found is None:
        return ""
    if isinstance(found.value, bytes) and found.value.isascii() and b"\x1b" not in found.value:
        return found.value.decode().strip(" \0")
    value = dataset[found.tag].value
    return "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value or "")
