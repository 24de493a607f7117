"""The contours that a corrected series gets."""

import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK
from ct_files import (
    FakeCorrector,
    body,
    datasets_in,
    needs,
    only_output,
    reduce,
    validator_errors,
    write_series,
    write_structure_set,
)
from hypothesis import given
from hypothesis import strategies as st
from skimage.draw import polygon2mask

from markeras.ct.structures.outlines import outlines


def ring_and_seeds():
    """A tube with a wire in it, and five seeds."""
    hu = body(4, metal=())
    hu[1:3, 14:23, 12:22], hu[1:3, 16:21, 14:20], hu[1:3, 18, 16] = 2976, 30, 2976
    hu[2, 28, 16:31:3] = 2976
    return hu


class Doubting(FakeCorrector):
    """Expects a large error in a band through the metal."""

    def finish(self, one):
        error_hu = np.zeros(one.guess.shape, np.float32)
        error_hu[12:25, 8:40] = 500 * one.guess.any()
        return super().finish(one)._replace(error_hu=error_hu)


def expected_masks(hu):
    metal, (tube, band) = hu >= 2500, np.zeros((2, *hu.shape), bool)
    tube[1:3, 14:23, 12:22], tube[:, 16:21, 14:20], band[1:3, 12:25, 8:40] = True, False, True
    return {"Metal_1": tube, "Metal_Small": metal & ~tube, "MAR_Uncertain": band & ~metal}


def masks_in(output):
    images, dataset = datasets_in(output), pydicom.dcmread(output / "RS1.dcm")
    uids, masks = [one.SOPInstanceUID for one in images], {}
    for roi, drawn in zip(dataset.StructureSetROISequence, dataset.ROIContourSequence, strict=True):
        assert (roi.ROINumber, roi.ReferencedFrameOfReferenceUID) == (
            drawn.ReferencedROINumber,
            images[0].FrameOfReferenceUID,
        )
        mask = masks[roi.ROIName] = np.zeros((len(images), images[0].Rows, images[0].Columns), bool)
        for contour in drawn.ContourSequence:
            index = uids.index(contour.ContourImageSequence[0].ReferencedSOPInstanceUID)
            offsets_mm = np.reshape(contour.ContourData, (-1, 3)) - images[index].ImagePositionPatient
            along_row, along_column = np.reshape(images[index].ImageOrientationPatient, (2, 3))
            assert np.abs(offsets_mm @ np.cross(along_row, along_column)).max() < 1e-3
            points = offsets_mm @ np.transpose([along_column, along_row]) / images[index].PixelSpacing
            mask[index] |= polygon2mask(mask.shape[1:], points)
    return masks


@given(st.integers(0, 2**32 - 1), st.floats(0.1, 0.95))
def test_outlines_hold_exactly_the_mask_and_its_area(seed, density):
    mask = np.random.default_rng(seed).random((14, 17)) < density
    polygons = outlines(mask)
    # No pixel is in two, so it does not matter whether a reader adds or toggles them.
    np.testing.assert_array_equal(sum(polygon2mask(mask.shape, one).astype(int) for one in polygons), mask)
    areas = [abs(np.sum(one[:, 0] * np.roll(one[:, 1], 1) - one[:, 1] * np.roll(one[:, 0], 1))) / 2 for one in polygons]
    assert sum(areas) == mask.sum()


@pytest.mark.parametrize(
    "tags", [{}, {"ImageOrientationPatient": [-1, 0, 0, 0, -0.96, 0.28], "PixelSpacing": [1.1, 1.4]}]
)
def test_a_series_without_a_set_gets_one(tmp_path, tags):
    name = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Änne"}
    write_series(tmp_path / "in", ring_and_seeds(), **name, **tags)
    result = reduce(tmp_path / "in", tmp_path / "out", Doubting())
    output = only_output(result)
    np.testing.assert_equal(masks_in(output), expected_masks(ring_and_seeds()))
    made, image = pydicom.dcmread(output / "RS1.dcm"), datasets_in(output)[0]
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "StudyDate", "FrameOfReferenceUID"):
        assert made[keyword] == image[keyword]
    assert result.written[0].record["structures"] == ["Metal_1", "Metal_Small", "MAR_Uncertain"]


def test_the_users_contours_stay_and_keep_their_names(tmp_path):
    path = write_structure_set(tmp_path / "rs", write_series(tmp_path))
    own = pydicom.dcmread(path)
    own.StructureSetROISequence[0].update({"ROIName": "METAL_1", "ROINumber": 7})
    own.ROIContourSequence[0].ReferencedROINumber = 7
    own.save_as(path)
    output = only_output(reduce(tmp_path, tmp_path / "out"))
    copy = pydicom.dcmread(output / "RS1.dcm")
    assert [(one.ROINumber, one.ROIName) for one in copy.StructureSetROISequence] == [(7, "METAL_1"), (8, "Metal_1_2")]
    before, after = ([one.ContourData for one in set_.ROIContourSequence[0].ContourSequence] for set_ in (own, copy))
    assert before == after
    assert (copy.OperatorsName, copy.FrameOfReferenceUID) == ("", datasets_in(output)[0].FrameOfReferenceUID)
    np.testing.assert_array_equal(masks_in(output)["Metal_1_2"], body() >= 2500)


def test_a_series_without_metal_gets_no_set(tmp_path):
    write_series(tmp_path / "in", body(metal=()))
    assert not list(only_output(reduce(tmp_path / "in", tmp_path / "out")).glob("RS*"))


def test_what_may_be_contrast_is_not_called_metal(tmp_path):
    hu = body(metal=())
    hu[1, 20:26, 20:26] = np.random.default_rng(0).permutation(36).reshape(6, 6) + 3500
    write_series(tmp_path / "in", hu)
    assert list(masks_in(only_output(reduce(tmp_path / "in", tmp_path / "out")))) == ["Maybe_Contrast"]


@needs("plastimatch", "dciodvfy")
def test_other_tools_read_the_same_masks(tmp_path):
    write_series(tmp_path / "in", ring_and_seeds())
    output = only_output(reduce(tmp_path / "in", tmp_path / "out", Doubting()))
    assert not validator_errors(output / "RS1.dcm")
    command = ["plastimatch", "convert", "--input", output, "--output-prefix", tmp_path / "masks"]
    subprocess.run(command, check=True, capture_output=True)
    masks = {path.stem: SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)) for path in tmp_path.glob("masks/*")}
    np.testing.assert_equal(masks, expected_masks(ring_and_seeds()))
