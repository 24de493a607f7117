"""What a phantom cannot show is not invented: neither a motion nor a lung."""

import numpy as np
import pytest

from markeras.ct.commissioning.alignment import align
from markeras.ct.commissioning.image_metrics import body_mask
from markeras.ct.commissioning.regions import tissue_regions
from markeras.ct.commissioning.scan import Scan

Z, Y, X = np.meshgrid(np.arange(10) * 2.5, *[np.arange(-60, 60, 1.5)] * 2, indexing="ij")


def inside(distance_mm):
    return 0.5 - 0.5 * np.tanh(distance_mm)


def cylinder(seed, shift_mm=(0, 0, 0), *, lean=0.0, ball_hu=0, noise_hu=15):
    """Water, with noise of its own, and perhaps a ball in it."""
    x, y, z = X - shift_mm[0], Y - shift_mm[1], Z - shift_mm[2]
    hu = 1000 * inside(np.hypot(x - lean * z, y) - 50) - 1000 + np.random.default_rng(seed).normal(0, noise_hu, X.shape)
    hu += ball_hu * inside(np.linalg.norm([x - 20, y, z - 11], axis=0) - 7)
    origins = np.array([[-60, -60, height] for height in Z[:, 0, 0]])
    return Scan(hu.astype(np.float32), origins, np.array([[0, 1.5, 0], [1.5, 0, 0]]))


def test_two_scans_of_a_plain_cylinder_are_compared_as_they_are():
    alignment = align(cylinder(0), cylinder(1))
    assert (alignment.resampled, "shift along z" in alignment.undetermined) == (False, True)


@pytest.mark.parametrize("lean", [0, 0.05])
def test_a_moved_cylinder_neither_slides_nor_rolls(lean):
    alignment = align(cylinder(0, lean=lean), cylinder(1, (2, 1, 0), lean=lean))
    np.testing.assert_allclose([*alignment.shift_mm, *alignment.rotation_degrees], [2, 1, 0, 0, 0, 0], atol=0.2)
    assert alignment.undetermined == ("shift along z", "turn about z")


@pytest.mark.parametrize("height_mm", [0, 2.5])
def test_a_faint_ball_gives_the_height_and_noise_does_not_pull_it_between_slices(height_mm):
    alignment = align(cylinder(0, ball_hu=80), cylinder(1, (2, 1, height_mm), ball_hu=80))
    assert alignment.shift_mm[2] == pytest.approx(height_mm, abs=0.3)


@pytest.mark.parametrize(
    ("radius_mm", "hu", "mottle_hu", "is_lung"),
    [
        pytest.param(25, -1000, 0, False, id="gas"),
        pytest.param(13, -600, 400, False, id="stool"),
        pytest.param(5, -800, 0, False, id="bubble"),
        pytest.param(14, -750, 0, True, id="plug"),
        pytest.param(30, -830, 150, True, id="lung"),
    ],
)
def test_only_a_lung_or_its_plug_is_lung(radius_mm, hu, mottle_hu, is_lung):
    space = inside((np.hypot(X, Y) - radius_mm) / 3)
    truth = cylinder(0).hu + space * (hu + mottle_hu * np.sin(X / 1.5) * np.sin(Y / 1.5))
    regions = tissue_regions(truth, body_mask(truth), np.zeros(X.shape, bool), (1.5, 1.5), np.arange(10))
    assert regions["lung"].any() == is_lung
