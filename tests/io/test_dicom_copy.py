"""A copy keeps the bytes of private values, whatever pydicom would make of them."""

import struct

import pydicom
import pytest
from ct_files import item, only_output, reduce, write_series, write_structure_set
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from markeras.io.dicom_copy import copied, write_dicom
from markeras.io.dicom_file import open_dicom

PRIVATE = {
    0x01F10010: ("LO", b"ELSCINT1"),
    0x01F11026: ("FD", b"0.391 "),  # text, where pydicom's dictionary has eight bytes
    0x01F11027: ("DS", b"0.48828125000000006 "),
    0x01F11030: ("LO", b" caf\xe9\xff \0"),
    0x01F11031: ("IS", b"none"),
    0x01F11032: ("UN", bytes(range(256)) * 300),
    0x01F11033: ("SQ", b"no items"),
}


def append_private(path, implicit):
    """Into the file's bytes, before the pixels, because pydicom cannot write these."""
    encoded = b""
    for number, (vr, value) in PRIVATE.items():
        form = "<L" if implicit else "<2sxxL" if vr in ("UN", "SQ") else "<2sH"
        encoded += struct.pack("<HH", number >> 16, number & 0xFFFF)
        encoded += struct.pack(form, *([] if implicit else [vr.encode()]), len(value)) + value
    content = path.read_bytes()
    at = content.index(b"\xe0\x7f\x10\x00")
    path.write_bytes(content[:at] + encoded + content[at:])
    return encoded


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_private_values_come_through_byte_for_byte(tmp_path, syntax):
    def edit(dataset, index):
        dataset.file_meta.TransferSyntaxUID = syntax

    paths = write_series(tmp_path / "in", SpecificCharacterSet="ISO_IR 192", edit=edit)
    encoded = [append_private(path, syntax.is_implicit_VR) for path in paths]
    outputs = sorted(only_output(reduce(tmp_path / "in", tmp_path / "out")).glob("CT*"))
    assert [one in path.read_bytes() for one, path in zip(encoded, outputs, strict=True)] == [True] * 4


def test_private_values_in_a_sequence_are_kept_and_private_thumbnails_go(tmp_path):
    def edit(dataset, index):
        odd = {
            Tag(n): RawDataElement(Tag(n), vr, len(v), v, 0, False, True) for n, (vr, v) in list(PRIVATE.items())[:3]
        }
        dataset.ReferencedImageSequence = [Dataset(odd)]
        dataset.ReferencedImageSequence[0].set_original_encoding(False, True, "iso8859")
        icon = item(Rows=1, Columns=2, BitsAllocated=8, PixelData=b"\0\0")
        dataset.private_block(0x0009, "GEIIS", create=True).add_new(0x10, "SQ", [icon])

    write_series(tmp_path / "in", edit=edit)
    path = only_output(reduce(tmp_path / "in", tmp_path / "out")) / "CT00001.dcm"
    assert b"FD\6\x000.391 \xf1\x01\x27\x10DS\x14\x000.48828125000000006 " in path.read_bytes()
    assert 0x00091010 not in pydicom.dcmread(path)


def test_big_endian_words_are_turned(tmp_path):
    dataset = item(SOPClassUID=uid.CTImageStorage, SOPInstanceUID="1.2", Rows=258, CTDIvol=1.5)
    dataset.add_new(0x60003000, "OW", b"\1\2")
    dataset.private_block(0x0019, "VENDOR", create=True).add_new(0x01, "SL", -7)
    dataset.save_as(tmp_path / "big", implicit_vr=False, little_endian=False)
    write_dicom(tmp_path / "little", copied(open_dicom(tmp_path / "big"), False), False)
    copy = pydicom.dcmread(tmp_path / "little")
    assert (copy.Rows, copy.CTDIvol, copy[0x60003000].value, copy[0x00191001].value) == (258, 1.5, b"\2\1", -7)


@pytest.mark.filterwarnings("ignore:.*exceeds the size of 64 kByte")
def test_a_long_contour_that_came_as_unknown_leaves_as_numbers(tmp_path):
    path = write_structure_set(tmp_path / "in/rs", write_series(tmp_path / "in"))
    dataset, points = pydicom.dcmread(path), [100.125, 200.125, -4.5] * 4000
    dataset.ROIContourSequence[0].ContourSequence[0].ContourData = points
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.save_as(path)
    copy = pydicom.dcmread(only_output(reduce(tmp_path / "in", tmp_path / "out")) / "RS1.dcm")
    assert copy.ROIContourSequence[0].ContourSequence[0].ContourData == points
