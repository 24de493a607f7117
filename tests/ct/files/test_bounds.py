"""No file causes more work than its header can justify."""

import struct
import subprocess
import tracemalloc

import imagecodecs
import numpy as np
import pydicom
import pytest
from ct_files import body, hu_of, item, needs, reduce, write_enhanced, write_series
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from markeras.ct.files.series import find_series


def deflate(dataset, index):
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian


@pytest.mark.parametrize("where", ["DataSetTrailingPadding", "ICCProfile"])
def test_a_deflated_slice_is_not_unpacked_past_its_header(tmp_path, where):
    (path,) = write_series(tmp_path / "in", body(1, []), edit=deflate, **{where: bytes(60_000_000)})
    tracemalloc.start()
    try:
        survey, peak = find_series(path), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "unpacks to far more than its header accounts for" in survey.refused[0]
    assert peak < 20_000_000


def test_a_large_deflated_image_of_air_is_taken(tmp_path):
    hu = np.full((1, 2048, 2048), -1000)
    write_series(tmp_path / "in", hu, edit=deflate)
    np.testing.assert_array_equal(hu_of(tmp_path / "in"), hu)


@pytest.mark.parametrize("described", [0, 20_000])
def test_frames_that_a_file_only_claims_are_not_listed(tmp_path, described):
    dataset = pydicom.dcmread(write_enhanced(tmp_path / "many", write_series(tmp_path / "classic")))
    dataset.compress(uid.RLELossless)
    dataset.SharedFunctionalGroupsSequence[0].update(dataset.PerFrameFunctionalGroupsSequence[0])
    dataset.NumberOfFrames, dataset.PerFrameFunctionalGroupsSequence = 20_000, [item()] * described
    dataset.save_as(tmp_path / "many")
    assert "4 of 20000 compressed frames" in find_series(tmp_path / "many").refused[0]


def test_every_frame_needs_its_own_description(tmp_path):
    dataset = pydicom.dcmread(write_enhanced(tmp_path / "many", write_series(tmp_path / "classic")))
    dataset.SharedFunctionalGroupsSequence[0].update(dataset.PerFrameFunctionalGroupsSequence[0])
    del dataset.PerFrameFunctionalGroupsSequence
    dataset.save_as(tmp_path / "many")
    assert "NumberOfFrames is 4, but it describes 1" in find_series(tmp_path / "many").refused[0]


def with_frame(path, syntax, frame):
    dataset = pydicom.dcmread(path)
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([frame]), syntax
    dataset["PixelData"].VR = "OB"
    dataset.save_as(path)


@pytest.mark.parametrize("shape", [(24, 96), (30_000, 30_000)])
@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.JPEGLosslessSV1])
def test_a_compressed_image_of_another_size_is_not_decoded(tmp_path, syntax, shape):
    (path,) = write_series(tmp_path / "in", body(1, []))
    values, form = np.zeros((24, 96), np.uint16), ">2H"
    if syntax == uid.JPEG2000Lossless:
        frame = imagecodecs.jpeg2k_encode(values, codecformat="j2k")
        frame = frame.replace(struct.pack(">2L", 96, 24), struct.pack(">2L", *shape[::-1]))
    else:
        lossless = {"lossless": True, "bitspersample": 16} if syntax == uid.JPEGLosslessSV1 else {}
        frame = (imagecodecs.jpeg8_encode if lossless else imagecodecs.jpegls_encode)(values, **lossless)
        frame = frame.replace(b"\x10" + struct.pack(form, 24, 96), b"\x10" + struct.pack(form, *shape))
    with_frame(path, syntax, frame)
    assert reduce(path, tmp_path / "out").refused[0].startswith(f"{path}: the pixel data is damaged")


@needs("dcmcjpeg")
def test_half_a_jpeg_is_not_filled_in(tmp_path):
    (path,) = write_series(tmp_path / "in", body(1, []))
    subprocess.run(["dcmcjpeg", path, path], check=True)
    frame = get_frame(pydicom.dcmread(path).PixelData, 0)
    with_frame(path, uid.JPEGLosslessSV1, frame[: len(frame) // 2])
    assert "the compressed image is cut short" in reduce(path, tmp_path / "out").refused[0]
