"""NRRD and MetaImage come back as they came, and no volume brings more than its voxels."""

import gzip
import subprocess

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from ct_files import FakeCorrector, body, corrected, hu_of, needs, only_output, reduce, write_series

from markeras.ct.files.implant_mask import read_implant_mask
from markeras.ct.files.series import only_series
from markeras.ct.output.derived import derived_series
from markeras.ct.output.dicom_derived import Derivation

HU = body(4, [1], (40, 48))


def write_itk(path, hu=HU, *, dtype=np.int16, compress=False):
    image = sitk.GetImageFromArray(hu.astype(dtype), isVector=False)
    if hu.ndim == 3:
        image.SetSpacing((1.5, 1.25, 3))
        image.SetOrigin((10, -20, 30.5))
        image.SetDirection((-1, 0, 0, 0, 1, 0, 0, 0, -1))
    image.SetMetaData("Department", "Physics")
    path.parent.mkdir(exist_ok=True)
    sitk.WriteImage(image, path, useCompression=compress)
    return image


@pytest.mark.parametrize(("dtype", "compress"), [(np.int16, True), (np.float32, False)])
@pytest.mark.parametrize(
    ("suffix", "written"), [(".nrrd", ".nrrd"), (".nhdr", ".nrrd"), (".mha", ".mha"), (".mhd", ".mha")]
)
def test_a_volume_comes_back_in_its_format(tmp_path, suffix, written, dtype, compress):
    source, corrector = (
        write_itk(tmp_path / "in" / f"planning ct{suffix}", dtype=dtype, compress=compress),
        FakeCorrector(),
    )
    path = only_output(reduce(tmp_path / "in", tmp_path / "in", corrector, save_mask=True))
    output = sitk.ReadImage(path)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(output), corrected(HU))
    assert (path.suffix, output.GetPixelID(), output.GetMetaData("Department")) == (
        written,
        source.GetPixelID(),
        "Physics",
    )
    assert corrector.calls[0].pixel_mm == 1.375
    mask = sitk.ReadImage(*(tmp_path / "in").rglob("metal-mask.nii.gz"))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(mask), HU >= 2500)
    for image in (output, mask):
        assert image.IsSameImageGeometryAs(source)
    assert reduce(tmp_path / "in", tmp_path / "in").written[0].earlier
    assert "already corrected by markeras" in reduce(path, tmp_path / "again").refused[0]


def test_a_nrrd_takes_an_implant_mask_and_can_be_saved_as_nifti(tmp_path):
    """As `simulate series` does."""
    source = write_itk(tmp_path / "ct.nrrd")
    sitk.WriteImage(source >= 2500, tmp_path / "mask.nii.gz")
    series = only_series(tmp_path / "ct.nrrd")
    np.testing.assert_array_equal(read_implant_mask(tmp_path / "mask.nii.gz", series), HU[::-1] >= 2500)
    with derived_series(series, tmp_path / "metal.nii.gz", Derivation("SIM", "", "SIM", "Simulated")) as writer:
        for index, one in enumerate(series.slices):
            writer.write(index, one.load())
    assert sitk.ReadImage(tmp_path / "metal.nii.gz").IsSameImageGeometryAs(source)
    np.testing.assert_array_equal(hu_of(tmp_path / "metal.nii.gz"), HU[::-1])


def test_phases_of_a_metaimage_do_not_reach_each_other(tmp_path):
    write_itk(tmp_path / "4d.mha", hu := np.stack([body(3, [2]), body(3, [])]))
    output = sitk.ReadImage(only_output(reduce(tmp_path / "4d.mha", tmp_path / "out")))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(output), [corrected(hu[0]), hu[1]])


def test_a_nrrd_in_slicers_ras_space_keeps_its_place(tmp_path):
    header = (
        "NRRD0004\ntype: short\ndimension: 3\nspace: right-anterior-superior\nsizes: 48 40 4\n"
        "space directions: (-1.5,0,0) (0,-1.5,0) (0,0.5,3)\nkinds: domain domain domain\nendian: big\n"
        "encoding: gzip\nspace origin: (10,20,30)\n\n"
    )
    (tmp_path / "ct.nrrd").write_bytes(header.encode() + gzip.compress(HU.astype(">i2").tobytes()))
    output = only_output(reduce(tmp_path / "ct.nrrd", tmp_path / "out"))
    np.testing.assert_array_equal(hu_of(output), corrected(HU))
    origins = [one.origin_mm for one in only_series(output).slices]
    np.testing.assert_allclose(origins, [(-10, -20 - 0.5 * index, 30 + 3 * index) for index in range(4)], atol=1e-5)


@needs("plastimatch")
@pytest.mark.parametrize("name", ["ct.mha", "ct.nrrd"])
def test_a_series_converted_by_plastimatch(tmp_path, name):
    write_series(tmp_path / "dicom", HU)
    command = ["plastimatch", "convert", "--input", tmp_path / "dicom", "--output-img", tmp_path / name]
    subprocess.run(command, check=True, capture_output=True)
    np.testing.assert_array_equal(hu_of(only_output(reduce(tmp_path / name, tmp_path / "out"))), corrected(HU))


@pytest.mark.parametrize("name", ["ct.mha", "ct.nrrd"])
@pytest.mark.parametrize(
    ("compress", "spoil"),
    [
        (False, lambda content: content[:40]),
        (False, lambda content: content[:-9]),
        (True, lambda content: content[:-9]),
        (True, lambda content: content[:4000].ljust(len(content), b"\0")),
        (True, lambda content: content[:4000] + b"oops" + content[4004:]),
    ],
)
def test_a_damaged_volume_is_refused(tmp_path, name, compress, spoil):
    write_itk(path := tmp_path / name, compress=compress)
    path.write_bytes(spoil(path.read_bytes()))
    result = reduce(path, tmp_path / "out")
    assert not result.written
    assert result.refused[0].startswith(f"{path}: truncated or damaged")


def test_a_header_without_its_voxels_is_refused(tmp_path):
    write_itk(tmp_path / "in/ct.mhd")
    (tmp_path / "in/ct.raw").unlink()
    (line,) = reduce(tmp_path / "in", tmp_path / "out").refused
    assert "ct.raw" in line


def test_new_voxels_under_an_old_header_are_not_taken_for_finished(tmp_path):
    write_itk(tmp_path / "in/ct.mhd")
    reduce(tmp_path / "in", tmp_path / "out")
    (tmp_path / "in/ct.raw").write_bytes((HU + 5).astype("<i2").tobytes())
    np.testing.assert_array_equal(
        hu_of(only_output(reduce(tmp_path / "in", tmp_path / "out"))), corrected(HU + 5)[::-1]
    )


def test_masks_beside_a_series_are_not_taken_for_ct(tmp_path):
    write_series(tmp_path / "in")
    for name in ("Segmentation.seg.nrrd", "body.mha"):
        write_itk(tmp_path / "in" / name, HU > 0, dtype=np.uint8)
    result = reduce(tmp_path / "in", tmp_path / "out")
    assert (len(result.written), len(result.not_ct), result.refused) == (1, 2, [])


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
def test_bytes_after_the_voxels_are_left_behind(tmp_path, name):
    content = nibabel.Nifti1Image(HU.T, np.diag([1.5, 1.5, 3, 1])).to_bytes()
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith(".gz") else (bytes, bytes)
    (tmp_path / name).write_bytes(pack(content + bytes(5_000_000)))
    output = only_output(reduce(tmp_path / name, tmp_path / "out"))
    assert len(unpack(output.read_bytes())) == len(content)
    np.testing.assert_array_equal(hu_of(output), corrected(HU))


def test_a_nifti_file_that_fails_its_checksum_is_refused(tmp_path):
    packed = gzip.compress(nibabel.Nifti1Image(HU.T, np.diag([1.5, 1.5, 3, 1])).to_bytes(), compresslevel=0)
    (tmp_path / "ct.nii.gz").write_bytes(packed[:9000] + b"oops" + packed[9004:])
    assert "truncated or damaged" in reduce(tmp_path / "ct.nii.gz", tmp_path / "out").refused[0]
