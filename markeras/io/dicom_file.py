"""Open a DICOM file and get plain values from it."""

import math
from functools import cache
from io import BytesIO
from pathlib import Path

import pydicom
from pydicom import Dataset
from pydicom.datadict import add_dict_entries, tag_for_keyword
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import read_dataset, read_deferred_data_element, read_preamble
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from markeras.errors import blaming
from markeras.io import dicom_jpeg
from markeras.io.inflating import RAW, inflated

dicom_jpeg.register()
# In the standard since 2026, and not yet in pydicom 3.0.
add_dict_entries(
    {
        number: (vr, "1", name, "", name.replace(" ", ""))
        for number, vr, name in (
            (0x00189390, "SQ", "Metal Artifact Reduction Sequence"),
            (0x00189391, "CS", "Metal Artifact Reduction Applied"),
            (0x00189392, "SQ", "Metal Artifact Reduction Algorithm Identification Sequence"),
        )
    }
)

Elements = dict[BaseTag, DataElement | RawDataElement]

# A file without a preamble starts with group 0002 or 0008, in either byte order.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")
_DEFER_BYTES = 400
# What a deflated file may unpack to beside its pixels. Headers and contours shrink far less than this many times.
_INFLATED_BYTES, _INFLATED_RATIO = 2**22, 30


def looks_like_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (len(start) == 132 and start[:2] in _BARE_STARTS)


def open_dicom(path: Path, *, header_only: bool = False) -> Dataset:
    """Read a file, with or without its preamble. `header_only` leaves long values on disk until they are used."""
    with blaming(path, "truncated or damaged DICOM"):
        _check_deflated(path)
        dataset = pydicom.dcmread(path, force=True, defer_size=_DEFER_BYTES if header_only else None)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = ExplicitVRLittleEndian if little else ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else explicit
    return dataset


def _check_deflated(path: Path) -> None:
    """pydicom unpacks a deflated file whole, however large that makes it."""
    with path.open("rb") as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda found, vr, length: found >> 16 != 2)
        if code(meta, "TransferSyntaxUID") != DeflatedExplicitVRLittleEndian:
            return
        start, limit = file.tell(), _INFLATED_BYTES + _INFLATED_RATIO * path.stat().st_size
        head = b"".join(inflated(file, RAW, limit))
        if len(head) < limit:
            return
        header = read_dataset(BytesIO(head), False, True, stop_when=lambda found, vr, length: found >> 16 > 0x28)
        limit += pixel_bytes(header)
        file.seek(start)
        if sum(map(len, inflated(file, RAW, limit))) == limit:
            raise ValueError("it unpacks to far more than its header accounts for")


def frame_count(dataset: Dataset) -> int:
    return int((numbers(dataset, "NumberOfFrames") or [1])[0])


def pixel_bytes(dataset: Dataset) -> int:
    """The size of the pixels when they are not compressed."""
    bits = math.prod(word(dataset, keyword) or 0 for keyword in ("Rows", "Columns", "BitsAllocated"))
    return frame_count(dataset) * (word(dataset, "SamplesPerPixel") or 1) * bits // 8


def header_elements(dataset: Dataset) -> Elements:
    """All but the pixels, as read, with the values that `header_only` left on the disk."""
    elements = {key: one for key, one in dataset.items() if key.group < 0x7FE0}
    for key, one in elements.items():
        if isinstance(one, RawDataElement) and one.value is None and one.length:
            source = getattr(dataset, "buffer", None) or dataset.filename
            elements[key] = read_deferred_data_element(open, source, None, one)
    return elements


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
