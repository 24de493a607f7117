"""The new series is one that a planning system takes, and is whole or absent."""

import errno
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from ct_files import (
    PIXEL_MM,
    FakeCorrector,
    body,
    datasets_in,
    hu_of,
    item,
    needs,
    only_output,
    reduce,
    validator_errors,
    write_series,
)
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.misc import is_dicom

from markeras.ct.files.series import only_series
from markeras.ct.output.derived import derived_series
from markeras.ct.output.dicom_derived import Derivation, DerivedDicom
from markeras.errors import InputError
from markeras.io.atomic import claimed
from markeras.io.dicom_new import write_new_series


def python(program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )


def dicom_under(folder):
    return [path for path in folder.rglob("*") if path.is_file() and is_dicom(path)]


def test_a_derived_series_names_its_source(tmp_path):
    before = {path: path.read_bytes() for path in write_series(tmp_path / "in")}
    new = datasets_in(only_output(reduce(tmp_path / "in", tmp_path / "out")))
    assert before == {path: path.read_bytes() for path in (tmp_path / "in").iterdir()}
    assert (len({one.SeriesInstanceUID for one in new}), len({one.SOPInstanceUID for one in new})) == (1, 4)
    for source, one in zip(datasets_in(tmp_path / "in"), new, strict=True):
        for keyword in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "ImagePositionPatient", "PixelSpacing"):
            assert one[keyword] == source[keyword]
        assert one.SeriesInstanceUID != source.SeriesInstanceUID
        assert source.SOPInstanceUID != one.SOPInstanceUID == one.file_meta.MediaStorageSOPInstanceUID
        assert one.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert (one.ImageType[:2], one.SeriesDescription) == (["DERIVED", "SECONDARY"], "MAR Pelvis")
        assert f"method unet, weights SHA-256 {FakeCorrector.weights_sha256}" in one.DerivationDescription
        assert one.DerivationCodeSequence[0].CodeValue == "MAR-UNET"


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_stale_tags_go_and_long_values_fit(tmp_path, syntax):
    def edit(dataset, index):
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.add_new("LargestImagePixelValue", "SS", 2976)
        dataset.add_new("SmallestPixelValueInSeries", "SS", -1012)
        dataset.IconImageSequence = [item(Rows=1, Columns=2, BitsAllocated=8, PixelData=b"\0\0")]
        dataset.private_block(0x0029, "VENDOR", create=True).add_new(0x01, "OB", b"kept")

    for path in write_series(tmp_path / "in", SeriesDescription="x" * 64, edit=edit):
        dataset, value = pydicom.dcmread(path), b"0.48828125000000006\\0.48828125000000006 "
        dataset["PixelSpacing"] = RawDataElement(
            dataset["PixelSpacing"].tag, "DS", len(value), value, 0, syntax.is_implicit_VR, True
        )
        dataset.save_as(path)
    new = datasets_in(only_output(reduce(tmp_path / "in", tmp_path / "out")))[0]
    assert not {"LargestImagePixelValue", "SmallestPixelValueInSeries", "IconImageSequence"} & set(new.dir())
    assert new[0x00291001].value == b"kept"
    assert [len(str(value)) <= 16 and float(value) for value in new.PixelSpacing] == [0.48828125] * 2
    assert new.SeriesDescription == "MAR " + "x" * 60


@needs("dciodvfy", "dcm2niix", "dcmdump")
def test_other_programs_read_the_same_geometry(tmp_path):
    sitk = pytest.importorskip("SimpleITK")
    paths = write_series(tmp_path / "in", body(5, shape=(40, 48)), ImageOrientationPatient=[-1, 0, 0, 0, 1, 0])
    output = only_output(reduce(tmp_path / "in", tmp_path / "out"))
    assert not validator_errors(paths[0]) | validator_errors(output / "CT00001.dcm")

    def geometry(folder, name):
        image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
        subprocess.run(["dcm2niix", "-f", name, "-o", tmp_path, folder], check=True, capture_output=True)
        dump = ["dcmdump", "+P", "0020,0032", "+P", "0020,0037", "+P", "0028,0030", *sorted(folder.iterdir())]
        dumped = subprocess.run(dump, check=True, capture_output=True)
        affine = nibabel.load(tmp_path / f"{name}.nii").affine.tolist()
        return (
            image.GetSize(),
            image.GetOrigin(),
            image.GetSpacing(),
            image.GetDirection(),
            affine,
            dumped.stdout,
            dumped.stderr,
        )

    assert geometry(output, "after") == geometry(tmp_path / "in", "before")


def test_a_kill_leaves_no_dicom_and_a_rerun_finishes(tmp_path):
    write_series(tmp_path / "in/a", PatientID="A")
    write_series(tmp_path / "in/b", body(20), PatientID="B")
    program = """
import os, sys, pathlib
from ct_files import reduce
from markeras.ct.output.dicom_derived import DerivedDicom
write = DerivedDicom.write
DerivedDicom.write = lambda self, index, image: os._exit(9) if index == 15 else write(self, index, image)
reduce(*map(pathlib.Path, sys.argv[1:]))
"""
    out = tmp_path / "in/out"
    assert python(program, tmp_path / "in", out).returncode == 9
    first = {path: path.read_bytes() for path in dicom_under(out)}
    assert len(first) == 5
    result = reduce(tmp_path / "in", out)
    assert ([one.earlier for one in result.written], result.refused, result.not_ct) == ([True, False], [], [])
    assert len(dicom_under(out)) == 26
    assert all(path.read_bytes() == content for path, content in first.items())
    assert not list(out.rglob(".partial*"))
    assert len(json.loads((out / "markeras-report.json").read_text())["series"]) == 2


def test_a_full_disk_leaves_nothing(tmp_path, monkeypatch):
    write = DerivedDicom.write

    def fill_up(self, index, image):
        if index == 9:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, index, image)

    write_series(tmp_path / "in", body(20))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(DerivedDicom, "write", fill_up)
        reduce(tmp_path / "in", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["markeras-evidence"]
    assert len(datasets_in(only_output(reduce(tmp_path / "in", tmp_path / "out")))) == 20


@pytest.mark.parametrize("out", ["in", "in/out", "."])
def test_out_may_be_inside_in_or_around_it(tmp_path, out):
    write_series(tmp_path / "in")
    outputs = {only_output(reduce(tmp_path / "in", tmp_path / out, save_mask=True)) for _ in range(2)}
    assert (len(outputs), len(dicom_under(tmp_path))) == (1, 4 + 5)


def test_a_changed_input_is_not_taken_for_finished(tmp_path):
    path = write_series(tmp_path / "in")[0]
    first = only_output(reduce(tmp_path / "in", tmp_path / "out"))
    dataset = pydicom.dcmread(path)
    dataset.RescaleIntercept = 5
    dataset.save_as(path)
    second = only_output(reduce(tmp_path / "in", tmp_path / "out"))
    np.testing.assert_array_equal(hu_of(second)[0], hu_of(first)[0] + 5)


def test_two_runs_cannot_share_a_folder(tmp_path):
    write_series(tmp_path / "in")
    with claimed(tmp_path / "out/markeras-evidence"), pytest.raises(InputError, match="another run"):
        reduce(tmp_path / "in", tmp_path / "out")


def test_the_saved_mask_lies_on_the_metal(tmp_path):
    hu = body(shape=(40, 48))
    hu[2, 15, 30] = 3000
    write_series(tmp_path / "in", hu, ImageOrientationPatient=[1, 0, 0, 0, 0.8660254, -0.5])
    reduce(tmp_path / "in", tmp_path / "out")
    reduce(tmp_path / "in", tmp_path / "out", save_mask=True)
    mask = nibabel.load(*(tmp_path / "out").rglob("metal-mask.nii.gz"))
    np.testing.assert_array_equal(mask.get_fdata().T, hu >= 2500)
    patient_mm = datasets_in(tmp_path / "in")[2].ImagePositionPatient + PIXEL_MM * np.array([30, 15 * 0.8660254, -7.5])
    np.testing.assert_allclose(mask.affine @ [30, 15, 2, 1], [*(patient_mm * [-1, -1, 1]), 1], atol=1e-3)


def test_an_uneven_series_gets_its_mask_as_pages(tmp_path):
    write_series(tmp_path / "in", edit=lambda d, index: d.ImagePositionPatient.__setitem__(2, index**2))
    reduce(tmp_path / "in", tmp_path / "out", save_mask=True)
    np.testing.assert_array_equal(tifffile.imread(*(tmp_path / "out").rglob("metal-mask.tif")), body() >= 2500)


def test_a_nifti_mask_shares_its_grid(tmp_path):
    nibabel.Nifti1Image(body().T, np.diag([1.5, 1.5, -3, 1])).to_filename(tmp_path / "a.nii")
    reduce(tmp_path / "a.nii", tmp_path / "out", save_mask=True)
    mask = nibabel.load(*(tmp_path / "out").rglob("metal-mask.nii.gz"))
    np.testing.assert_array_equal(mask.get_fdata().T, body() >= 2500)
    np.testing.assert_array_equal(mask.affine, np.diag([1.5, 1.5, -3, 1]))


def test_a_series_without_metal_never_loads_tensorflow(tmp_path):
    write_series(tmp_path / "in", body(metal=[]))
    program = """
import sys
from markeras.cli import main
main(["reduce", *sys.argv[1:], "--method", "nmar"], standalone_mode=False)
assert not {"tensorflow", "keras", "scipy"} & set(sys.modules)
"""
    run = python(program, tmp_path / "in", tmp_path / "out")
    assert (run.returncode, run.stderr) == (0, "")
    np.testing.assert_array_equal(hu_of(*(tmp_path / "out").glob("*MAR*")), body(metal=[]))


def test_memory_does_not_grow_with_the_pixels_of_a_series(tmp_path):
    class Forgetful(FakeCorrector):
        def finish(self, one):
            self.calls.clear()
            return super().finish(one)

    def peak_bytes(count):
        write_new_series(tmp_path / f"{count}", body(count, range(0, count, 12), (192, 192)), pixel_mm=1, slice_mm=5)
        tracemalloc.start()
        try:
            reduce(tmp_path / f"{count}", tmp_path / f"out{count}", Forgetful())
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(2)  # the first run also imports
    short, long = peak_bytes(80), peak_bytes(320)
    assert (long - short) / (320 - 80) < 192 * 192 * 2 / 5


def test_a_copy_with_simulated_metal_is_not_marked_as_corrected(tmp_path):
    write_series(tmp_path / "in")
    series = only_series(tmp_path / "in")
    with derived_series(series, tmp_path / "copy", Derivation("SIM", "Simulated metal", "SIM", "Simulated")) as writer:
        for index, one in enumerate(series.slices):
            writer.write(index, one.load())
    assert not only_series(tmp_path / "copy").corrected_by


def test_a_new_series_never_overwrites(tmp_path):
    write_series(tmp_path / "in")
    with pytest.raises(FileExistsError):
        write_new_series(tmp_path / "in", body(), pixel_mm=1, slice_mm=1)
