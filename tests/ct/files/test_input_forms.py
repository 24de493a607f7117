"""Every form of the same scan gives the same result."""

import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from ct_files import (
    FakeCorrector,
    assert_corrected,
    body,
    corrected,
    datasets_in,
    hu_by_pydicom,
    hu_of,
    only_output,
    reduce,
    store,
    write_enhanced,
    write_object,
    write_series,
)
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from markeras.ct.files.finding import find_ct
from markeras.ct.files.padding import find_padding
from markeras.ct.files.series import find_series
from markeras.ct.files.slices import StoredSlice


def test_position_orders_slices_whatever_names_and_numbers_say(tmp_path):
    paths = write_series(
        tmp_path / "in", edit=lambda dataset, index: dataset.update({"InstanceNumber": [7, 2, 7, 1][index]})
    )
    for path, name in zip(paths, ["z é", "10", "a b.IMA", "9"], strict=True):
        path.rename(path.with_name(name))
    output = assert_corrected(tmp_path / "in", tmp_path / "out")
    assert [one.InstanceNumber for one in datasets_in(output)] == [1, 2, 3, 4]


@pytest.mark.parametrize("keyword", ["AcquisitionNumber", "TemporalPositionIdentifier", None])
def test_phases_under_one_uid_become_series(tmp_path, keyword):
    phases = [body() + 100 * phase for phase in range(3)]

    def interleave(dataset, index):
        phase, place = divmod(index, 4)
        dataset.ImagePositionPatient[2] = 3 * place
        dataset.InstanceNumber = 3 * place + 1 + ((phase + place) % 3 if keyword else phase)
        if keyword:
            setattr(dataset, keyword, phase + 1)

    write_series(tmp_path / "in", np.concatenate(phases), edit=interleave)
    written = reduce(tmp_path / "in", tmp_path / "out").written
    found = sorted((hu_by_pydicom(one.path) for one in written), key=np.mean)
    np.testing.assert_array_equal(found, corrected(np.array(phases)))
    firsts = [datasets_in(one.path)[0] for one in written]
    assert [one.SeriesDescription for one in firsts] == [f"MAR {part}/3 Pelvis" for part in (1, 2, 3)]
    assert len({one.SeriesInstanceUID for one in firsts}) == 3


def test_phases_of_an_enhanced_file(tmp_path):
    write_enhanced(tmp_path / "enhanced", write_series(tmp_path / "classic"), phases=2)
    assert [len(one.slices) for one in find_series(tmp_path / "enhanced").series] == [4, 4]


def test_a_second_export_of_the_same_files_is_not_a_phase(tmp_path):
    write_series(tmp_path / "in/a")
    shutil.copytree(tmp_path / "in/a", tmp_path / "in/b")
    assert_corrected(tmp_path / "in", tmp_path / "out")


def test_slices_that_share_an_instance_uid_are_all_kept(tmp_path):
    write_series(tmp_path / "in", SOPInstanceUID="1.2.3")
    assert_corrected(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize(
    "orientation",
    [[1, 0, 0, 0, 1, 0], [-1, 0, 0, 0, -1, 0], [-1, 0, 0, 0, 1, 0], [0, 1, 0, -1, 0, 0], [1, 0, 0, 0, 0.866025, -0.5]],
)
def test_only_slices_within_ten_mm_of_metal_change(tmp_path, orientation):
    """Supine, prone, feet first, on one side and tilted, with uneven spacing."""
    z_mm, hu, corrector = [-30, -12, -8, 0, 2, 10, 13, 40], body(8, [3]), FakeCorrector()
    write_series(
        tmp_path / "in",
        hu,
        ImageOrientationPatient=orientation,
        edit=lambda dataset, index: dataset.update({"ImagePositionPatient": [0, 0, z_mm[index]]}),
    )
    output = only_output(reduce(tmp_path / "in", tmp_path / "out", corrector))
    hu[2:6] = corrected(hu[2:6])
    np.testing.assert_array_equal(hu_by_pydicom(output), hu)
    assert sorted(call.guess.sum() for call in corrector.calls) == [0, 0, 0, 9]


@pytest.mark.parametrize(
    "scale",
    [
        lambda index: {"intercept": -1024 - 7 * index},
        lambda index: {"slope": [1, 0.5, 0.25, 1][index], "signed": True},
        lambda index: {"bits": 12},
        lambda index: {"bits": 13, "signed": True, "intercept": 0},
        lambda index: {"intercept": -32768},
        lambda index: {"slope": -1, "intercept": 4000},
    ],
)
def test_scales(tmp_path, scale):
    write_series(tmp_path / "in", edit=lambda dataset, index: store(dataset, **scale(index)))
    assert_corrected(tmp_path / "in", tmp_path / "out")


def test_an_extended_scale_keeps_its_metal(tmp_path):
    hu = body()
    hu[hu > 2500] = 29000
    write_series(tmp_path / "in", hu)
    assert_corrected(tmp_path / "in", tmp_path / "out", hu)


@given(st.booleans(), st.integers(8, 16), st.sampled_from([0.1, 1, 10]), st.floats(-1e6, 1e6))
def test_no_value_wraps_round(signed, bits, slope, hu):
    image = StoredSlice(np.zeros((2, 2), "<i2" if signed else "<u2"), slope, -1024, bits)
    ends = np.array([-(2 ** (bits - 1)), 2 ** (bits - 1) - 1] if signed else [0, 2**bits - 1]) * slope - 1024
    written = image.with_hu(np.full((2, 2), hu, np.float32))
    assert written.to_hu(written.values)[0, 0] == pytest.approx(np.clip(hu, *ends), abs=slope / 2 + 0.1)


@pytest.mark.parametrize(
    ("stored", "declared", "signed"),
    [
        (-2000, -2000, True),
        (-2000, None, True),
        (-2000, 63536, True),
        (-2000, 0, True),
        (-1024, -2000, True),
        (0, None, False),
        (63536, None, False),
        (4095, 4095, False),
    ],
)
def test_padding_is_found_and_kept(tmp_path, stored, declared, signed):
    outside = np.hypot(*np.ogrid[-23.5:24, -23.5:24]) > 24

    def pad(dataset, index):
        store(dataset, signed=signed)
        values = dataset.pixel_array.copy()
        values[outside], values[24, 12] = stored, 0
        dataset.PixelData = values.tobytes()
        if declared is not None:
            dataset.add_new("PixelPaddingValue", "SS" if declared < 0 else "US", declared)

    write_series(tmp_path / "in", edit=pad)
    corrector = FakeCorrector()
    output = only_output(reduce(tmp_path / "in", tmp_path / "out", corrector))
    assert corrector.calls and all((call.read()[outside] == -1000).all() for call in corrector.calls)
    assert all(call.read()[24, 12] == -1024 for call in corrector.calls)
    assert all((one.pixel_array[outside] == stored).all() for one in datasets_in(output))


def test_a_clipped_streak_across_the_body_is_not_padding():
    hu = body(1, [])[0]
    hu[hu < -900] = hu[24] = -1024
    assert not find_padding(hu, (-1024, -1024))[24, 2:-2].any()


def test_a_zoomed_field_has_no_padding():
    assert not find_padding(body(1, [], (200, 200))[0, 70:130, 70:130]).any()


@pytest.mark.parametrize(
    ("shape", "pixel_mm"), [((256, 256), [1.6, 1.6]), ((1024, 1024), [0.2, 0.2]), ((300, 768), [0.8, 0.5])]
)
def test_matrices(tmp_path, shape, pixel_mm):
    hu, corrector = body(1, [0], shape), FakeCorrector()
    write_series(tmp_path / "in", hu, PixelSpacing=pixel_mm)
    np.testing.assert_array_equal(
        hu_of(only_output(reduce(tmp_path / "in", tmp_path / "out", corrector))), corrected(hu)
    )
    assert corrector.calls[0].pixel_mm == np.mean(pixel_mm)


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["DERIVED", "SECONDARY", "AXIAL"]},
        {"ImageType": None, "RescaleType": None},
        {"RescaleType": "US"},
        {"SeriesDescription": None, "SeriesNumber": None, "InstanceNumber": None, "FrameOfReferenceUID": None},
    ],
)
def test_ordinary_headers(tmp_path, tags):
    write_series(tmp_path / "in", **tags)
    output = assert_corrected(tmp_path / "in", tmp_path / "out")
    assert datasets_in(output)[0].ImageType == ["DERIVED", "SECONDARY", "AXIAL"]


def test_a_series_saved_by_itk(tmp_path):
    (path,) = write_series(tmp_path / "plain", body(1, [0]), ImageType=["DERIVED", "SECONDARY"], RescaleType=None)
    # In a process of its own, because writing changes the locale.
    program = "import sys, SimpleITK as sitk; sitk.WriteImage(sitk.ReadImage(sys.argv[1]), sys.argv[2])"
    subprocess.run([sys.executable, "-c", program, path, tmp_path / "itk.dcm"], check=True)
    assert_corrected(tmp_path / "itk.dcm", tmp_path / "out", body(1, [0]))


def test_a_whole_export(tmp_path):
    source = tmp_path / "Clé USB"
    paths = write_series(source / "a", PatientID="A")
    for path in write_series(tmp_path / "b", PatientID="B"):
        path.rename(source / "a" / f"other {path.stem}")
    write_series(source / "dose", body(1, []), ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"])
    for name, class_uid in [
        ("sr", uid.XRayRadiationDoseSRStorage),
        ("plan", uid.RTPlanStorage),
        ("mr", uid.MRImageStorage),
    ]:
        write_object(source / name, class_uid)
    write_object(source / "DICOMDIR", uid.MediaStorageDirectoryStorage)
    (source / "a/notes.txt").write_text("not an image" * 20)
    (source / "a/._CT00001.dcm").write_bytes(b"\0\5\26\7")
    (source / "empty").touch()
    (source / "loop").symlink_to(source)
    result = reduce(source, tmp_path / "out")
    assert (len(result.not_ct), result.refused) == (8, [])
    assert [(one.record["patient_id"], len(datasets_in(one.path))) for one in result.written] == [("A", 4), ("B", 4)]
    assert [one.path for one in find_ct(source).slices][:4] == paths


@pytest.mark.parametrize(
    ("name", "dtype", "axes"),
    [("a.nii", "i2", (0, 1, 2)), ("a b.nii.gz", "f4", (2, 0, 1)), ("a.nii.gz", ">u2", (1, 0, 2))],
)
def test_nifti_comes_back_as_nifti(tmp_path, name, dtype, axes):
    hu = body(12, [1], (40, 48))
    affine = np.array([[-1.5, 0, 0, 10], [0, 1.25, 0, -20], [0, 0, -2, 30], [0, 0, 0, 1]])[:, [*axes, 3]]
    offset = 1024 if "u" in dtype else 0
    header = nibabel.Nifti1Header(endianness=">" if ">" in dtype else "<")
    image = nibabel.Nifti1Image((hu.T + offset).transpose(axes).astype(dtype), affine, header, dtype=dtype)
    image.header.set_slope_inter(1, -offset)
    image.to_filename(tmp_path / name)
    corrector = FakeCorrector()
    path = only_output(reduce(tmp_path / name, tmp_path / "out", corrector))
    output = nibabel.load(path)
    hu[:7] = corrected(hu[:7])
    np.testing.assert_array_equal(output.get_fdata(), hu.T.transpose(axes))
    np.testing.assert_array_equal(output.affine, affine)
    assert (output.get_data_dtype(), corrector.calls[0].pixel_mm) == (np.dtype(dtype), 1.375)
    assert "already corrected by markeras" in reduce(path, tmp_path / "again").refused[0]


def test_nifti_phases_do_not_reach_each_other_and_nan_stays(tmp_path):
    hu = np.stack([body(3, [2]), body(3, [])])
    hu[:, :, 0, :5] = np.nan
    nibabel.Nifti1Image(hu.T, np.diag([1.5, 1.5, 3, 1])).to_filename(tmp_path / "4d.nii")
    output = nibabel.load(only_output(reduce(tmp_path / "4d.nii", tmp_path / "out")))
    np.testing.assert_array_equal(output.get_fdata().T, [corrected(hu[0]), hu[1]])


def test_volumes_of_one_name_in_different_folders_are_different_patients(tmp_path):
    for name in ("case_001/imaging.nii.gz", "case_002/imaging.nii.gz", "imaging.nii.gz"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        nibabel.Nifti1Image(body().T, np.diag([1.5, 1.5, 3, 1])).to_filename(tmp_path / "in" / name)
    patients = {one.patient_id for one in find_ct(tmp_path / "in").slices}
    assert patients == {"imaging", "case_001/imaging", "case_002/imaging"}
    assert {one.patient_id for one in find_ct(tmp_path / "in/case_001/imaging.nii.gz").slices} == {"imaging"}
    names = [one.path.name.partition("_MAR")[0] for one in reduce(tmp_path / "in", tmp_path / "out").written]
    assert names == ["imaging", "case_001_imaging", "case_002_imaging"]
