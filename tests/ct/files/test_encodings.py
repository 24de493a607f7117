"""Every encoding of the same scan gives the same result."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from ct_files import (
    assert_corrected,
    body,
    datasets_in,
    hu_by_pydicom,
    item,
    needs,
    only_output,
    reduce,
    store,
    validator_errors,
    write_enhanced,
    write_series,
)
from pydicom import uid


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_compressed(tmp_path, syntax):
    write_series(tmp_path / "in", edit=lambda dataset, _: dataset.compress(syntax))
    output = assert_corrected(tmp_path / "in", tmp_path / "out")
    assert datasets_in(output)[0].file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian


@needs("dcmconv", "dcmcjpeg", "dciodvfy")
@pytest.mark.parametrize(
    "command",
    ["dcmconv +ti", "dcmconv +tb", "dcmconv +td", "dcmconv +g -e", "dcmcjpeg +e1", "dcmcjpeg +el"]
    + [f"dcmconv --write-dataset {syntax}" for syntax in ("+ti", "+te", "+tb")],
)
def test_syntaxes_and_missing_preamble(tmp_path, command):
    nested = [item(ReferencedSOPClassUID=uid.CTImageStorage, ReferencedSOPInstanceUID="1.2.3")]
    for path in write_series(tmp_path / "in", ReferencedImageSequence=nested, SpiralPitchFactor=0.75):
        subprocess.run([*command.split(), path, path.with_suffix("")], check=True)
        path.unlink()
    output = assert_corrected(tmp_path / "in", tmp_path / "out")
    first = datasets_in(output)[0]
    assert (first.ReferencedImageSequence[0].ReferencedSOPInstanceUID, first.SpiralPitchFactor) == ("1.2.3", 0.75)
    assert not validator_errors(output / "CT00001.dcm")


@needs("dcmcjpeg", "dcmcjpls", "dcmcrle")
@pytest.mark.parametrize("program", ["dcmcjpeg", "dcmcjpls", "dcmcrle"])
def test_negative_values_of_fewer_than_sixteen_bits(tmp_path, program):
    for path in write_series(tmp_path / "in", edit=lambda d, _: store(d, bits=13, signed=True, intercept=0)):
        subprocess.run([program, path, path], check=True)
    assert_corrected(tmp_path / "in", tmp_path / "out")


def test_bits_above_the_stored_ones_are_ignored(tmp_path):
    def add_overlay(dataset, index):
        store(dataset, bits=12)
        dataset.PixelData = (dataset.pixel_array | 0x8000).tobytes()

    write_series(tmp_path / "in", edit=add_overlay)
    assert_corrected(tmp_path / "in", tmp_path / "out")


@needs("dcmcjpeg", "dcmdjpeg")
def test_twelve_bit_jpeg_is_taken_as_decoded(tmp_path):
    (path,) = write_series(tmp_path / "plain", body(1, []), edit=lambda dataset, _: store(dataset, bits=12))
    subprocess.run(["dcmcjpeg", "+ee", path, tmp_path / "lossy.dcm"], check=True)
    (tmp_path / "decoded").mkdir()
    subprocess.run(["dcmdjpeg", tmp_path / "lossy.dcm", tmp_path / "decoded/CT.dcm"], check=True)
    output = only_output(reduce(tmp_path / "lossy.dcm", tmp_path / "out"))
    np.testing.assert_array_equal(hu_by_pydicom(output), hu_by_pydicom(tmp_path / "decoded"))
    assert datasets_in(output)[0].LossyImageCompression == "01"


def test_tags_written_as_unknown_vr(tmp_path):
    for path in write_series(tmp_path / "in"):
        content = path.read_bytes()
        for start in (b"\x28\x00\x30\x00DS", b"\x28\x00\x10\x00US", b"\x10\x00\x20\x00LO"):
            at = content.index(start)
            content = content[: at + 4] + b"UN\0\0" + content[at + 6 : at + 8] + b"\0\0" + content[at + 8 :]
        path.write_bytes(content)
    output = assert_corrected(tmp_path / "in", tmp_path / "out")
    assert datasets_in(output)[0].get_item("PixelSpacing").VR == "DS"


@pytest.mark.parametrize("compress", [False, True])
def test_enhanced_becomes_classic_slices(tmp_path, compress):
    paths = write_series(tmp_path / "classic", edit=lambda dataset, index: store(dataset, intercept=-1024 - index))
    source = pydicom.dcmread(write_enhanced(tmp_path / "enhanced", paths))
    if compress:
        source.compress(uid.RLELossless)
    else:
        del source.Laterality
        source.SharedFunctionalGroupsSequence[0].FrameAnatomySequence = [item(FrameLaterality="U")]
        source.add_new("RedPaletteColorLookupTableData", "OW", bytes(8))
    source.save_as(tmp_path / "enhanced")
    slices = datasets_in(assert_corrected(tmp_path / "enhanced", tmp_path / "out"))
    assert {one.SOPClassUID for one in slices} == {uid.CTImageStorage}
    assert [one.SourceImageSequence[0].ReferencedFrameNumber for one in slices] == [4, 3, 2, 1]
    assert {one.SourceImageSequence[0].ReferencedSOPInstanceUID for one in slices} == {source.SOPInstanceUID}
    assert [one.ImagePositionPatient for one in slices] == [pydicom.dcmread(p).ImagePositionPatient for p in paths]
    assert slices[0].KVP == 120
    if shutil.which("dciodvfy"):
        assert not validator_errors(slices[0].filename)


@pytest.mark.parametrize(
    ("character_set", "words"),
    [
        ("ISO_IR 100", "Tête Müller"),
        ("ISO_IR 144", "Таз"),
        ("ISO_IR 192", "骨盤 é"),
        ("GB18030", "骨盆"),
        (["", "ISO 2022 IR 87"], "骨盤"),
        (["", "ISO 2022 IR 149"], "골반"),
    ],
)
def test_character_sets(tmp_path, character_set, words):
    write_series(tmp_path / "in", SpecificCharacterSet=character_set, SeriesDescription=words, PatientName=f"A^{words}")
    first = datasets_in(assert_corrected(tmp_path / "in", tmp_path / "out"))[0]
    assert (first.SeriesDescription, first.PatientName) == (f"MAR {words}", f"A^{words}")
