"""Metrics with known answers, and a phantom scanned twice."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

from markeras.cli import main
from markeras.ct.commissioning import image_metrics as metrics
from markeras.ct.commissioning.alignment import align
from markeras.ct.commissioning.figures import compare
from markeras.ct.commissioning.regions import Sphere
from markeras.ct.commissioning.scan import Scan
from markeras.errors import InputError
from markeras.io.dicom_new import write_new_series

PLUGS = [((40, 0, 0), 11, 900), ((-30, 25, 6), 9, 600), ((0, -35, -8), 10, -700), ((-40, -15, 4), 7, 1000)]


def phantom(
    shift_mm=(0, 0, 0), turn_degrees=(0, 0, 0), *, slices=16, pixel_mm=2.0, radius_mm=75, origin_mm=0.0, plugs=PLUGS
):
    """A water cylinder with round plugs, moved in the scanner."""
    size = round(180 / pixel_mm)
    origins = np.array([[-89, -89, 2.5 * (index - (slices - 1) / 2)] for index in range(slices)])
    scan = Scan(np.zeros((slices, size, size), np.float32), origins, np.array([[0, pixel_mm, 0], [pixel_mm, 0, 0]]))
    points = scan.points_mm(np.argwhere(scan.hu == 0)) - shift_mm
    points = Rotation.from_rotvec(turn_degrees, degrees=True).apply(points, inverse=True)

    def inside(distance_mm):
        return 0.5 - 0.5 * np.tanh(distance_mm / 2)

    hu = 1000 * inside(np.hypot(points[:, 0], points[:, 1] * 1.1) - radius_mm) - 1000
    for centre, radius, value in plugs:
        hu += value * inside(np.linalg.norm(points - centre, axis=1) - radius)
    return Scan(hu.reshape(scan.hu.shape).astype(np.float32), origins + origin_mm, scan.steps_mm)


def with_metal(scan, streak_hu):
    hu = scan.hu.copy()
    hu[4:12, 43:47][hu[4:12, 43:47] > -200] -= streak_hu
    hu[4:12, 43:47, 43:47] = 3071
    return Scan(hu, scan.origins_mm, scan.steps_mm)


def test_bias_rmse_and_psnr():
    reference = np.zeros((20, 20), np.float32)
    hu = reference + np.where(np.arange(20) < 10, -30, 10)
    assert (metrics.bias(hu, reference), metrics.rmse(hu, reference)) == (-10, pytest.approx(500**0.5))
    assert metrics.psnr(hu, reference, hu > 0, window_hu=(-500, 500)) == pytest.approx(40)
    assert metrics.psnr(hu, reference, hu < 0, window_hu=(-1, 99)) == pytest.approx(40)
    assert np.isnan(metrics.rmse(hu, reference, hu > 99))


def test_ssim_of_two_flat_images_is_their_luminance_term():
    a, b = np.full((2, 20, 20), 200.0), np.full((2, 20, 20), 400.0)
    assert metrics.ssim(a, b, window_hu=(0, 1000)) == pytest.approx((2 * 0.2 * 0.4 + 1e-4) / (0.2**2 + 0.4**2 + 1e-4))


def test_noise_and_streaks_are_told_apart():
    noise = np.random.default_rng(0).normal(0, 10, (200, 200)).astype(np.float32)
    streaks = np.float32(50) * np.sign(np.sin(np.arange(200, dtype=np.float32) / 16))
    everywhere = np.ones(noise.shape, bool)
    assert metrics.noise(noise + streaks, (1, 1)) == pytest.approx(10, rel=0.15)
    assert metrics.streak_amplitude(noise + streaks, 0 * noise, (1, 1), everywhere) == pytest.approx(109, abs=3)


def test_water_path_error_of_a_dark_disc_is_its_chord():
    radius_mm = np.hypot(*np.ogrid[-50:50:0.5, -50:50:0.8])
    errors = metrics.water_path_errors_mm(np.where(radius_mm < 20, -100, 0), 0 * radius_mm, (0.5, 0.8), radius_mm < 45)
    assert (errors.min(), errors.max()) == (pytest.approx(-4, rel=0.05), 0)
    assert errors.mean() == pytest.approx(-0.1 * np.pi * 20**2 / 90, rel=0.03)


@pytest.mark.parametrize(
    ("shift_mm", "turn_degrees", "options"),
    [
        ((3.3, -2.1, 1.7), (0, 0, 0), {}),
        ((-4, 5, -2), (1, -1, 4), {"pixel_mm": 1.5, "slices": 20}),
        ((1, 2, 0), (0, 0, -3), {"origin_mm": 300.0}),
    ],
)
def test_a_moved_phantom_is_found(shift_mm, turn_degrees, options):
    alignment = align(with_metal(phantom(), 300), phantom(shift_mm, turn_degrees, **options))
    np.testing.assert_allclose(alignment.shift_mm, np.add(shift_mm, options.get("origin_mm", 0)), atol=0.3)
    np.testing.assert_allclose(alignment.rotation_degrees, turn_degrees, atol=0.3)
    assert metrics.rmse(alignment.reference, phantom().hu, alignment.covered) < 12


def test_plugs_too_far_apart_to_meet_are_not_taken_for_a_plain_cylinder():
    alignment = align(phantom(slices=24), phantom((0, 0, 20), slices=24))
    assert (alignment.shift_mm, alignment.undetermined) == (pytest.approx((0, 0, 20), abs=0.3), ())


def test_one_slice_is_aligned_in_its_plane():
    alignment = align(phantom(slices=1), phantom((4, -3, 0), (0, 0, 2), slices=1))
    np.testing.assert_allclose([*alignment.shift_mm, *alignment.rotation_degrees], [4, -3, 0, 0, 0, 2], atol=0.15)


@pytest.mark.parametrize(
    "other",
    [
        {"radius_mm": 62},
        {"plugs": [((0, 40, 0), 14, 900), ((10, -10, 0), 12, 900)], "shift_mm": (3, 0, 0)},
        {"radius_mm": -99, "plugs": []},
    ],
)
def test_another_object_is_refused(other):
    with pytest.raises(InputError, match="cannot be aligned"):
        compare(phantom(), phantom(**other))


def test_swapped_arguments_are_refused():
    with pytest.raises(InputError, match="swapped"):
        compare(phantom(), with_metal(phantom(), 0))


def test_figures_of_a_correction():
    reference = phantom()
    spheres = [Sphere("streak", (-20, 0, 0), 2.5)]
    result = compare(with_metal(reference, 20), reference, with_metal(reference, 200), spheres=spheres).figures
    before, after = result["uncorrected"], result["corrected"]
    assert (result["alignment"]["resampled"], result["slices_scored"]) == (False, 8)
    assert [one["regions"]["streak"]["bias_hu"] for one in (before, after)] == pytest.approx([-200, -20])
    assert after["psnr_db"] - before["psnr_db"] == pytest.approx(20, abs=0.01)
    assert before["streak_amplitude_hu"] == pytest.approx(10 * after["streak_amplitude_hu"], rel=0.01)
    assert before["ssim"] < after["ssim"] < 1
    assert before["bone_dice"] < after["bone_dice"] <= 1
    assert before["water_path_error_mm"]["mean"] < after["water_path_error_mm"]["mean"] < 0
    assert after["metal"] == {"pixels": 128, "objects": 1, "share_kept": 1, "objects_lost": 0, "largest_shift_mm": 0}


def test_an_erased_seed_and_a_shaved_rod_show():
    reference = phantom()
    before, after = with_metal(reference, 0), with_metal(reference, 0)
    before.hu[8, 30, 50], after.hu[:, :, 43] = 3000, reference.hu[:, :, 43]
    metal = compare(after, reference, before).figures["corrected"]["metal"]
    assert (metal["objects_lost"], metal["share_kept"], metal["largest_shift_mm"]) == pytest.approx((1, 96 / 129, 1))


def test_the_command(tmp_path):
    for name, scan in {
        "after": with_metal(phantom(), 40),
        "reference": phantom((3, 0, 0)),
        "other": phantom(radius_mm=50),
    }.items():
        write_new_series(tmp_path / name, scan.hu, pixel_mm=2, slice_mm=2.5)

    def run(reference, *options):
        return CliRunner().invoke(
            main, ["evaluate", "series", str(tmp_path / "after"), str(tmp_path / reference), *options]
        )

    result = run(
        "reference",
        "--window",
        "-160",
        "240",
        "--region",
        "plug",
        "-20",
        "0",
        "0",
        "2.5",
        "--json",
        str(tmp_path / "a.json"),
    )
    assert "in the window -160 to 240 HU" in result.output
    figures = json.loads((tmp_path / "a.json").read_text())
    assert figures["alignment"]["shift_mm"] == pytest.approx([3, 0, 0], abs=0.1)
    assert figures["corrected"]["regions"]["plug"]["bias_hu"] == pytest.approx(-40, abs=1)
    refused = run("other")
    assert (refused.exit_code, "cannot be aligned" in refused.output) == (1, True)
