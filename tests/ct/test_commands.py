import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from markeras.ct.files.series import only_series
from markeras.io.dicom_new import write_new_series
from markeras.simulation.phantoms import FIELD_MM, pelvis

CLEAN = np.stack([pelvis(64, seed=seed) for seed in range(5)])


def read(path):
    return np.stack([one.read().hu for one in only_series(path).slices])


@pytest.fixture
def series(tmp_path):
    write_new_series(tmp_path / "clean", CLEAN, pixel_mm=FIELD_MM / 64, slice_mm=10)
    return tmp_path / "clean"


def test_the_demo_corrects_its_phantom_and_can_run_twice(tmp_path, run_command, series):
    outputs = [run_command("demo", tmp_path / "demo") for _ in range(2)]
    before, after = (float(word) for word in outputs[0].split("body: ")[1].split()[0:4:3])
    assert outputs[0] == outputs[1] and after < before / 3
    with Image.open(tmp_path / "demo/before-after.png") as picture:
        assert picture.width == 1024
    series.rename(tmp_path / "scan")
    assert "holds another series" in run_command("demo", tmp_path, status=1)


def test_a_drawn_implant_runs_through_the_middle_slices(series, tmp_path, run_command):
    run_command("simulate", "series", series, tmp_path / "out", "--implant", "hip", "--length-mm", 20)
    metal, reference = read(tmp_path / "out/metal"), read(tmp_path / "out/reference")
    assert (metal >= 2500).any((1, 2)).tolist() == [False, True, True, True, False] and reference.max() < 2500
    assert (metal[[0, 4]] == CLEAN[[0, 4]]).all()
    assert "3 of 5 slices changed" in run_command("reduce", tmp_path / "out/metal", tmp_path / "mar", "--method", "li")
    assert "never overwritten" in run_command("simulate", "series", series, tmp_path / "out", status=1)


@pytest.mark.parametrize("source", ["clean", "clean.nii.gz"])
@pytest.mark.parametrize("name", ["mask.tif", "mask.nii.gz"])
def test_a_users_mask_lands_where_it_was_drawn(name, source, series, tmp_path, run_command):
    mask = np.zeros(CLEAN.shape, np.uint8)
    mask[1, 25:28, 20:24] = 1
    affine = np.diag([-1, -1, 1, 1]) @ only_series(series).affine()
    nibabel.save(nibabel.Nifti1Image(CLEAN.T.astype(np.int16), affine), tmp_path / "clean.nii.gz")
    tifffile.imwrite(tmp_path / "mask.tif", mask, photometric="minisblack")
    # Stored with other axes than the series has.
    nibabel.save(nibabel.as_closest_canonical(nibabel.Nifti1Image(mask.T, affine)), tmp_path / "mask.nii.gz")
    run_command("simulate", "series", tmp_path / source, tmp_path / "out", "--mask", tmp_path / name)
    (metal,) = (read(path) for path in (tmp_path / "out").glob("metal*"))
    assert (metal[mask > 0] == 3071).all() and (np.delete(metal, 1, 0) == np.delete(CLEAN, 1, 0)).all()


def test_a_mask_may_hold_fractions(series, tmp_path, run_command):
    share = np.zeros(CLEAN.shape, np.float32)
    share[1, 25:28, 20:24], share[3, 25:28, 20:24] = 0.1, 0.2
    np.save(tmp_path / "share.npy", share)
    run_command(
        "simulate", "series", series, tmp_path / "out", "--mask", tmp_path / "share.npy", "--material", "titanium"
    )
    added = (read(tmp_path / "out/metal") - CLEAN)[:, 26, 21:23].mean(1)
    assert 400 < added[1] < 1200 and added[3] == pytest.approx(2 * added[1], rel=0.15)


@pytest.mark.parametrize("source", ["clean", "flipped.nii"])
def test_an_implant_goes_where_the_user_says_on_an_extended_scale(source, series, tmp_path, run_command):
    affine = np.diag([-1, -1, 1, 1]) @ only_series(series).affine()
    nibabel.save(
        nibabel.as_closest_canonical(nibabel.Nifti1Image(CLEAN.T.astype(np.int16), affine)), tmp_path / "flipped.nii"
    )
    options = ["--implant", "hip", "--extended", "--length-mm", 6, "--at", 60, -30]
    run_command("simulate", "series", tmp_path / source, tmp_path / "out", *options, 10)
    written = only_series(next((tmp_path / "out").glob("metal*")))
    hu = np.stack([one.read().hu for one in written.slices])
    index, row, column = ndimage.center_of_mass(np.maximum(hu - 3071, 0))
    where = written.slices[round(index)]
    across, down = np.reshape(where.orientation, (2, 3)) * FIELD_MM / 64
    assert where.origin_mm + row * down + column * across == pytest.approx([60, -30, 10], abs=7)
    assert "lies outside it" in run_command("simulate", "series", series, tmp_path / "far", *options, 90, status=1)


def test_a_mask_on_another_grid_is_refused(series, tmp_path, run_command):
    nibabel.save(nibabel.Nifti1Image(np.ones((64, 64, 5), np.uint8), np.eye(4)), tmp_path / "mask.nii")
    output = run_command("simulate", "series", series, tmp_path / "out", "--mask", tmp_path / "mask.nii", status=1)
    assert "does not lie on the series' grid" in output and not (tmp_path / "out").exists()
