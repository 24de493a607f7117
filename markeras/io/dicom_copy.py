"""Write a changed copy of a dataset with pydicom, which passes on the bytes of every element that it has not parsed.

Parsing is slow, and fails on private values that are not of the type in pydicom's dictionary. So elements move between
datasets as a dict: `Dataset.add` would parse a private one.
"""

from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.charset import convert_encodings, decode_bytes, default_encoding, encode_string
from pydicom.datadict import DicomDictionary, dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement, convert_raw_data_element
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import data_element_generator
from pydicom.filewriter import write_data_element, write_dataset
from pydicom.tag import BaseTag
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pydicom.valuerep import TEXT_VR_DELIMS, format_number_as_ds

from markeras import __version__
from markeras.io.dicom_file import Elements, code, codes, tag

IMPLEMENTATION_UID = UID("2.25.204916433507116512683962451178590212077")
MAGIC_OFFSET, MAGIC = 128, b"DICM"
# Explicit VR gives most values a length of two bytes.
MAX_EXPLICIT_BYTES = 0xFFFE
_DECIMAL_CHARACTERS, _SHORT_BYTES = 16, 512
_PIXEL_DATA, _PIXEL_DATA_BYTES = tag("PixelData"), b"\xe0\x7f\x10\x00"
_WORD_BYTES = {
    vr: size for size, vrs in ((2, "US SS OW AT"), (4, "UL SL FL OF OL"), (8, "FD OD SV UV OV")) for vr in vrs.split()
}


def new(**values: Any) -> Elements:
    """Elements by keyword. A sequence is a list of `item`s."""
    return {tag(name): DataElement(tag(name), dictionary_VR(tag(name)), value) for name, value in values.items()}


def item(**values: Any) -> Dataset:
    return Dataset(new(**values))


def plain(**values: str | bytes) -> Elements:
    """Like `new` for ASCII text and for pixels, and several times faster to make and to write."""
    elements: Elements = {}
    for name, value in values.items():
        vr = "OW" if name == "PixelData" else dictionary_VR(tag(name))
        content = _even(value.encode("ascii", "replace") if isinstance(value, str) else value, vr)
        elements[tag(name)] = RawDataElement(tag(name), vr, len(content), content, 0, False, True)
    return elements


def fitted(value: str, limit: int, source: Dataset) -> str:
    """`value` cut to `limit` bytes, without what the character set of `source` cannot hold."""
    encodings = convert_encodings(codes(source, "SpecificCharacterSet") or None)
    value = value.replace("\\", "/").replace("\ufffd", "?")[:limit]
    while len(encoded := encode_string(value, encodings)) > limit:
        value = value[:-1]
    return decode_bytes(encoded, encodings, TEXT_VR_DELIMS)


def copied(source: Dataset, implicit: bool, dropped: frozenset[int] = frozenset()) -> Elements:
    """The elements of `source` for a little-endian file, less `dropped`, group lengths and thumbnails."""
    elements: Elements = {}
    for key, one in list(source.items()):
        number = int(key)
        if number in dropped or not number & 0xFFFF or number >> 16 <= 2:
            continue
        if isinstance(one, RawDataElement):
            one = _from_raw(source, one, implicit)
        if isinstance(one, DataElement) and one.VR == "SQ":
            if any(_PIXEL_DATA in child for child in one.value):
                continue
            one = DataElement(key, "SQ", [unparsed(copied(child, implicit), implicit) for child in one.value])
        elements[key] = one
    return elements


def encoded(elements: Elements, source: Dataset, implicit: bool) -> Elements:
    """`new` elements, encoded once for all files of the character set of `source`."""
    buffer = _buffer(implicit)
    write_dataset(buffer, Dataset(elements), codes(source, "SpecificCharacterSet") or default_encoding)
    return {one.tag: one for one in data_element_generator(BytesIO(buffer.getvalue()), implicit, True)}


def write_dicom(path: Path, elements: Elements, implicit: bool, *, magic: bytes = MAGIC) -> None:
    """Write a file of `copied` and `new` elements, little endian and uncompressed."""
    dataset = Dataset(elements)
    meta = plain(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=code(dataset, "SOPClassUID"),
        MediaStorageSOPInstanceUID=code(dataset, "SOPInstanceUID"),
        TransferSyntaxUID=ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian,
        ImplementationClassUID=IMPLEMENTATION_UID,
        ImplementationVersionName=f"markeras {__version__}"[:16],
    )
    head = b"".join(_pieces(meta, False, []))
    length = _pieces(plain(FileMetaInformationGroupLength=len(head).to_bytes(4, "little")), False, [])
    body = _pieces(elements, implicit, codes(dataset, "SpecificCharacterSet"))
    with path.open("wb") as file:
        file.writelines([bytes(MAGIC_OFFSET), magic, *length, head, *body])


def _pieces(elements: Elements, implicit: bool, character_set: list[str]) -> list[bytes]:
    return [
        _encode_short(int(one.tag), one.VR, one.value or b"", implicit)
        if isinstance(one, RawDataElement) and one.length < _SHORT_BYTES
        else _encode(one, implicit, character_set)
        for one in sorted(elements.values(), key=lambda one: int(one.tag))
    ]


@lru_cache(maxsize=1024)
def _encode_short(number: int, vr: str, value: bytes, implicit: bool) -> bytes:
    """Most elements repeat from slice to slice, and encoding them anew takes longer than all the rest of a copy."""
    return _encode(RawDataElement(BaseTag(number), vr, len(value), value, 0, implicit, True), implicit, [])


def _encode(one: DataElement | RawDataElement, implicit: bool, character_set: list[str]) -> bytes:
    buffer = _buffer(implicit)
    write_data_element(buffer, one, character_set)
    return buffer.getvalue()


def _buffer(implicit: bool) -> DicomBytesIO:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = implicit, True
    return buffer


def unparsed(elements: Elements, implicit: bool) -> Dataset:
    """pydicom parses nothing when it writes a dataset in the encoding that it believes it was read in."""
    dataset = Dataset(elements)
    names = codes(dataset, "SpecificCharacterSet")
    dataset.set_original_encoding(
        implicit, True, convert_encodings(names) if "SpecificCharacterSet" in dataset else default_encoding
    )
    return dataset


def _from_raw(source: Dataset, raw: RawDataElement, implicit: bool) -> DataElement | RawDataElement:
    """The element, parsed only if it is a sequence that may need a change, or if its VR depends on other elements."""
    value, vr, private = raw.value or b"", raw.VR or "UN", raw.tag >> 16 & 1
    if vr == "UN" and int(raw.tag) in DicomDictionary:
        vr = DicomDictionary[raw.tag][0]
        if len(vr) > 2 and not implicit:
            return source[raw.tag]
    if vr == "SQ" and not private:
        return source[raw.tag]
    if vr == "SQ" and (raw.is_implicit_VR != implicit or not raw.is_little_endian or _PIXEL_DATA_BYTES in value):
        return convert_raw_data_element(raw, encoding=source.original_character_set)
    if not raw.is_little_endian and raw.VR in _WORD_BYTES and not len(value) % _WORD_BYTES[vr]:
        value = np.frombuffer(value, f"u{_WORD_BYTES[vr]}").byteswap().tobytes()
    elif vr == "DS" and len(value) > _DECIMAL_CHARACTERS and not private:
        value = _short_decimals(value)
    if len(value) > MAX_EXPLICIT_BYTES and raw.VR in (None, "UN"):
        vr = "UN"
    if value is raw.value and vr == raw.VR and not len(value) % 2:
        return raw
    return RawDataElement(raw.tag, vr, raw.length, _even(value, vr), 0, implicit, True)


def _even(value: bytes, vr: str) -> bytes:
    return value + (b"\0" if vr in ("UI", "OB", "UN") else b" ") if len(value) % 2 else value


def _short_decimals(value: bytes) -> bytes:
    parts = value.strip(b" \0").split(b"\\")
    for index, part in enumerate(parts):
        if len(part) > _DECIMAL_CHARACTERS:
            with suppress(ValueError):  # what is not a number stays as it came
                parts[index] = format_number_as_ds(float(part)).encode()
    return b"\\".join(parts)
