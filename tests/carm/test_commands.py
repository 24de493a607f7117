import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from carm_phantoms import (
    METAL,
    OUTSIDE,
    SCREW,
    WATER,
    WIRE,
    c_arm,
    counts,
    iou,
    lengths,
    line_integrals,
    masks_of,
    with_blobs,
)
from click.testing import CliRunner
from scipy import ndimage

import markeras
from markeras.carm.check.consistency import check
from markeras.carm.files.geometry_file import write_geometry
from markeras.carm.files.output import sole_writer
from markeras.carm.reconstruction.inpainting import inpaint, reconstruct, reconstruction_grid
from markeras.cli import main
from markeras.ct.files.series import only_series
from markeras.tomography.cone_geometry import ConeGeometry
from markeras.tomography.cone_projectors import Projector

GEOMETRY = c_arm()
INTEGRALS = line_integrals(GEOMETRY)
TRUTH = masks_of(METAL, GEOMETRY)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("views.tif", counts(INTEGRALS))
    write_geometry(tmp_path / "geometry.json", GEOMETRY)
    return tmp_path


def test_segment_writes_masks_metal_picture_and_report(scan):
    (scan / "i0.txt").write_text("# one a view\n" + "40000\n" * 60)
    result = run("segment", "views.tif", "out", "--geometry", "geometry.json", "--i0", "i0.txt")
    assert result.exit_code == 0, result.output
    names = {"masks.tif", "masks-unchecked.tif", "metal.nii.gz", "overlay.png", "report.json"}
    assert {path.name for path in (scan / "out").iterdir()} == names
    assert iou(tifffile.imread("out/masks.tif") > 0, TRUTH) > 0.85
    assert json.loads((scan / "out/report.json").read_text()).items() >= {"checked": True, "motion_mm": 0}.items()
    metal = sitk.ReadImage("out/metal.nii.gz")
    assert all(metal[metal.TransformPhysicalPointToIndex(solid.pose[:3, 3])] for solid in METAL)
    assert "never overwritten" in run("segment", "views.tif", "out", "--no-check").output


def test_check_takes_anyones_masks(scan):
    np.save("masks.npy", with_blobs(TRUTH).astype(float))
    assert run("check", "masks.npy", "out", "--geometry", "geometry.json").exit_code == 0
    assert iou(tifffile.imread("out/masks.tif") > 0, TRUTH) > 0.99


def test_a_wrong_geometry_fails_and_leaves_no_masks_to_use(scan):
    np.save("masks.npy", masks_of([WIRE], GEOMETRY)[::-1])
    result = run("check", "masks.npy", "out", "--geometry", "geometry.json")
    assert (result.exit_code, "reverse order" in result.output) == (1, True)
    assert json.loads((scan / "out/report.json").read_text())["discarded"]
    assert not (scan / "out/masks.tif").exists()
    assert run("check", "masks.npy", "right", "--geometry", "geometry.json", "--reverse-views").exit_code == 0


@pytest.mark.parametrize("command", ["segment", "reconstruct"])
def test_a_second_run_into_one_output_is_refused(scan, command):
    with sole_writer(scan / "out"):
        result = run(command, "views.tif", "out", "--geometry", "geometry.json")
    assert (result.exit_code, "another run" in result.output) == (1, True)


def test_repeated_flat_fields_are_averaged(scan):
    for level in (30000, 50000):
        np.save(f"{level}.npy", np.full(GEOMETRY.shape, level))
    options = ["--geometry", "geometry.json", "--uncorrected", "--voxels", "64"]
    run("reconstruct", "views.tif", "flats.nii", *options, "--flat", "30000.npy", "--flat", "50000.npy")
    run("reconstruct", "views.tif", "i0.nii", *options, "--i0", 40000)
    np.testing.assert_allclose(nibabel.load("flats.nii").get_fdata(), nibabel.load("i0.nii").get_fdata(), atol=1)


def test_metal_that_moves_by_itself_is_not_lost():
    loose = GEOMETRY.matrices.copy()
    loose[:, 1] += 3 * np.sin(np.arange(60) * np.pi / 10)[:, None] * loose[:, 2]
    wire = 0.3 * lengths([WIRE], ConeGeometry(loose, GEOMETRY.shape))
    still, masks = line_integrals(GEOMETRY, [SCREW, OUTSIDE]), masks_of([SCREW, OUTSIDE], GEOMETRY) | (wire > 0)
    ours = markeras.reconstruct(still + wire, GEOMETRY, masks, voxels=64)
    without = markeras.reconstruct(line_integrals(GEOMETRY, []), GEOMETRY, uncorrected=True, voxels=64)
    points = (np.argwhere(np.ones(ours.shape))[:, ::-1] - 31.5) * 2.5
    local = (points - WIRE.pose[:3, 3]) @ np.linalg.inv(WIRE.pose[:3, :3]).T
    near = (np.hypot(local[:, 0], local[:, 1]) < 5) & (np.abs(local[:, 2]) < 1.1)
    found = (ours.astype(float) - without).ravel()[near].sum() * 2.5**3 * WATER / 1000
    assert found == pytest.approx(0.3 * 2 * np.pi * abs(np.linalg.det(WIRE.pose)), rel=0.25)


def test_nifti_and_dicom_hold_the_same_volume_in_the_same_place(scan):
    np.save("masks.npy", TRUTH)
    for out in ("volume.nii.gz", "series"):
        options = "--geometry geometry.json --i0 40000 --masks masks.npy --voxels 64"
        assert run("reconstruct", "views.tif", out, *options.split()).exit_code == 0
    nifti, dicom = sitk.ReadImage("volume.nii.gz"), sitk.ReadImage(sorted(map(str, (scan / "series").iterdir())))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(nifti), sitk.GetArrayFromImage(dicom))
    np.testing.assert_allclose(nifti.GetOrigin(), dicom.GetOrigin(), atol=1e-3)
    assert nifti[nifti.TransformPhysicalPointToIndex(SCREW.pose[:3, 3])] > 5000
    assert abs(nifti[nifti.TransformPhysicalPointToIndex((-30, -15, 35))]) < 120
    views = markeras.line_integrals(counts(INTEGRALS), 40000)
    np.testing.assert_allclose(
        markeras.reconstruct(views, GEOMETRY, TRUTH, voxels=64), sitk.GetArrayFromImage(nifti), atol=1
    )
    assert nibabel.load("volume.nii.gz").header.get_zooms() == (2.5, 2.5, 2.5)
    assert [only_series(scan / out).corrected_by != "" for out in ("volume.nii.gz", "series")] == [True, True]


def test_inpainting_continues_a_slope():
    slope = np.add.outer(np.arange(20.0), 2 * np.arange(30.0)).astype(np.float32)
    mask = np.zeros(slope.shape, bool)
    mask[5:9, 4:25] = mask[2:18, 10:12] = True
    np.testing.assert_allclose(inpaint(slope + 50 * mask, mask), slope, atol=1e-4)


def test_inpainting_halves_the_error_and_beats_thresholding_the_volume():
    grid = reconstruction_grid(GEOMETRY, voxels=64)
    clean, plain = (reconstruct(views, GEOMETRY, grid, None) for views in (line_integrals(GEOMETRY, []), INTEGRALS))
    metal = plain > 0.1
    thresholded = Projector(metal, grid.voxel_mm)(GEOMETRY) > 0.1
    assert thresholded[masks_of([OUTSIDE], GEOMETRY)].mean() < 0.5
    tissue = (ndimage.gaussian_filter(clean, 1) > 0.015) & ~ndimage.binary_dilation(metal, iterations=2)
    ours, theirs = (reconstruct(INTEGRALS, GEOMETRY, grid, check(masks, GEOMETRY)) for masks in (TRUTH, thresholded))
    ours, theirs, plain = (np.std((volume - clean)[tissue]) for volume in (ours, theirs, plain))
    assert ours < min(plain / 2, theirs)


def test_the_papers_c_arm_gets_the_papers_volume():
    grid = reconstruction_grid(ConeGeometry.circular())
    assert (grid.shape, grid.voxel_mm) == ((512, 512, 512), 0.31)
