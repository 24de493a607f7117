"""What cannot be corrected gets one line with the file and the cause, and does not stop the rest."""

import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
from click.testing import CliRunner
from ct_files import (
    body,
    corrected,
    datasets_in,
    hu_of,
    needs,
    only_output,
    reduce,
    write_enhanced,
    write_series,
)
from pydicom import uid

from markeras.cli import main
from markeras.ct.files import slices as ct
from markeras.ct.files.series import find_series
from markeras.errors import InputError


def only_refusal(source, out):
    result = reduce(source, out)
    assert not result.written
    assert not list(out.rglob("*.dcm"))
    (line,) = result.refused
    assert "\n" not in line
    return line


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "coronal reformat"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "sagittal reformat"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.7071, -0.7071]}, "oblique reformat"),
        ({"ImageOrientationPatient": [0] * 6}, "ImageOrientationPatient"),
        ({"RescaleType": "MGML"}, "not HU"),
        ({"RescaleType": "US", "ImageType": ["DERIVED", "PRIMARY", "PERFUSION"]}, "not HU"),
        ({"RescaleSlope": None}, "not HU"),
        ({"PixelRepresentation": 0}, "not HU"),
        ({"PixelSpacing": None}, "PixelSpacing"),
        ({"PixelSpacing": [0, 0]}, "outside the limits"),
        ({"Rows": 30000, "Columns": 30000}, "outside the limits"),
        ({"ImagePositionPatient": None}, "ImagePositionPatient"),
        ({"SeriesDescription": "Pelvis 2.0 Br40 iMAR"}, "already corrected by the scanner"),
        ({"ImageComments": "O-MAR"}, "already corrected by the scanner"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "MAR"]}, "already corrected by the scanner"),
        ({"ConvolutionKernel": "FC08 SEMAR"}, "already corrected by the scanner"),
    ],
)
def test_refused_by_name(tmp_path, tags, cause):
    paths = write_series(tmp_path / "in", **tags)
    line = only_refusal(tmp_path / "in", tmp_path / "out")
    assert line.startswith(f"{paths[0]}: ")
    assert cause in line


@pytest.mark.parametrize(
    "words",
    ["Marker scan", "Primary", "Pelvis no MAR", "non-OMAR", "w/o iMAR", "MAR off", "12-MAR-2024", "Omar", "Del Mar"],
)
def test_words_that_do_not_mean_corrected(tmp_path, words):
    write_series(tmp_path / "in", body(1, []), SeriesDescription=words)
    assert not find_series(tmp_path / "in").series[0].corrected_by


def test_our_own_output_is_refused_even_if_renamed_unless_allowed(tmp_path):
    write_series(tmp_path / "in")
    output = only_output(reduce(tmp_path / "in", tmp_path / "once"))
    for dataset in datasets_in(output):
        dataset.SeriesDescription = "Planning"
        dataset.save_as(dataset.filename)
    assert "already corrected by markeras" in only_refusal(output, tmp_path / "twice")
    again = only_output(reduce(output, tmp_path / "twice", allow_corrected=True))
    np.testing.assert_array_equal(hu_of(again), corrected(corrected(body())))


def test_enhanced_values_in_another_unit(tmp_path):
    path = write_enhanced(tmp_path / "flow", write_series(tmp_path / "classic"), units="ml/100ml/s")
    assert "not HU: their unit is ml/100ml/s" in only_refusal(path, tmp_path / "out")


@pytest.mark.filterwarnings("ignore:::pydicom")
@pytest.mark.parametrize("syntax", [None, uid.JPEGLSLossless])
@pytest.mark.parametrize("index", [0, 2])
def test_a_file_cut_anywhere_takes_only_its_series_with_it(tmp_path, syntax, index):
    path = write_series(tmp_path / "in/bad", edit=lambda dataset, _: syntax and dataset.compress(syntax))[index]
    good = write_series(tmp_path / "in/good", body(1, []))
    content = path.read_bytes()
    for size in (*range(0, 1300, 37), len(content) - 100, len(content) - 9):
        path.write_bytes(content[:size])
        survey = find_series(tmp_path / "in")
        assert [one.path for one in survey.series] == good, size
        assert survey.refused[0].startswith(f"{path}: truncated"), size


def test_damage_found_only_on_decoding_leaves_nothing(tmp_path):
    path = write_series(tmp_path / "in", body(30), edit=lambda dataset, _: dataset.compress(uid.JPEGLSLossless))[25]
    dataset = pydicom.dcmread(path)
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(200)])
    dataset.save_as(path)
    assert only_refusal(tmp_path / "in", tmp_path / "out").startswith(f"{path}: the pixel data is damaged")


@needs("dcmcjpeg")
def test_a_jpeg_of_impossible_precision_does_not_end_the_process(tmp_path):
    (path,) = write_series(tmp_path / "in", body(1, []))
    subprocess.run(["dcmcjpeg", path, path], check=True)
    path.write_bytes(path.read_bytes().replace(b"\xff\xc3\x00\x0b\x10", b"\xff\xc3\x00\x0b\x97"))
    assert "the pixel data is damaged" in only_refusal(path, tmp_path / "out")


def test_a_localizer_inside_a_series_does_not_cost_the_series(tmp_path):
    write_series(tmp_path / "in", body(5), edit=lambda d, index: index == 4 and d.ImageType.__setitem__(2, "LOCALIZER"))
    result = reduce(tmp_path / "in", tmp_path / "out")
    assert (len(datasets_in(result.written[0].path)), len(result.refused)) == (4, 1)


def test_too_many_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(ct, "MAX_SLICES", 3)
    write_series(tmp_path / "in")
    assert "4 slices is past the limit of 3" in only_refusal(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize(
    ("voxels", "affine", "keep", "cause"),
    [
        (body().T > 0, np.eye(4), None, "not HU"),
        (body().T + 1024, np.eye(4), None, "not HU"),
        (body().T, np.diag([1, 1, 5, 1])[[0, 2, 1, 3]], None, "coronal reformat"),
        (body().T, np.eye(4), 2000, "truncated"),
        (body().T, np.eye(4), 40, "truncated"),
    ],
)
def test_nifti_refusals(tmp_path, voxels, affine, keep, cause):
    path = tmp_path / "scan.nii.gz"
    nibabel.Nifti1Image(voxels.astype(np.int16), affine).to_filename(path)
    path.write_bytes(path.read_bytes()[:keep])
    line = only_refusal(path, tmp_path / "out")
    assert line.startswith(f"{path}: ")
    assert cause in line
    assert not list((tmp_path / "out").glob("*.nii*"))


def test_a_folder_without_ct(tmp_path):
    (tmp_path / "notes.txt").write_text("nothing")
    with pytest.raises(InputError, match="no CT series found"):
        reduce(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_exit_status(tmp_path):
    def run(source):
        return CliRunner().invoke(main, ["reduce", str(tmp_path / source), str(tmp_path / "out"), "--method", "li"])

    write_series(tmp_path / "in/good", body(metal=[]))
    write_series(tmp_path / "in/bad\x1b[2J", ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    assert (run("in/good").exit_code, run("in/bad\x1b[2J").exit_code) == (0, 1)
    result = run("in")
    assert result.exit_code == 3
    (line,) = result.stderr.splitlines()
    assert r"bad\x1b[2J/CT00001.dcm: a coronal reformat" in line
