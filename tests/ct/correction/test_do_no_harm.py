"""The shipped model leaves alone what a plan rests on."""

import numpy as np
import pytest
from scipy import ndimage

import markeras
from markeras.constants import AIR_HU
from markeras.simulation.insertion import scan_with
from markeras.simulation.phantoms import FIELD_MM, pelvis, tandem_and_ovoids
from markeras.simulation.scanner import Scanner
from markeras.simulation.scene import compose
from markeras.simulation.shapes import Metal, Soft, ball, moved, rod

MATRIX = 512
PIXEL_MM = FIELD_MM / MATRIX
CLEAN = pelvis(MATRIX, seed=3)
Y_MM, X_MM = (np.indices(CLEAN.shape) - (MATRIX - 1) / 2) * PIXEL_MM


def scan(parts):
    """The slice before and after correction, and the truth."""
    result = scan_with([CLEAN], PIXEL_MM, parts, Scanner(), np.random.default_rng(0))
    return result.artifact[0], markeras.reduce(result.artifact[0], PIXEL_MM), result.clean[0]


def within(x_mm, y_mm, radius_mm):
    return np.hypot(X_MM - x_mm, Y_MM - y_mm) < radius_mm


def centre_mm(weights):
    return np.array([(weights * X_MM).sum(), (weights * Y_MM).sum()]) / weights.sum()


@pytest.mark.parametrize(
    "piece",
    [Metal(rod(1.6), "steel"), Metal(rod(1.9) - rod(1.1), "titanium"), Metal(rod(0.9, 4), "gold")],
    ids=["steel needle", "hollow titanium needle", "gold seed"],
)
def test_needles_and_seeds_keep_their_place_and_size(piece):
    sites = [(x + 0.13 * y, y + 0.07 * x) for x in (-15, -5, 5, 15) for y in (-4, 6, 16)]
    before, after, _ = scan([*moved([Metal(rod(6), "steel")], 0, -16), *(moved([piece], *site)[0] for site in sites)])
    for site in sites:
        near = within(*site, 3.5)
        half = before[near].max() / 2
        was, now = (np.maximum(hu - half, 0) * near for hu in (before, after))
        assert np.linalg.norm(centre_mm(now) - centre_mm(was)) < 0.2
        was_mm, now_mm = (2 * np.sqrt(np.count_nonzero(above) / np.pi) * PIXEL_MM for above in (was, now))
        assert abs(now_mm - was_mm) < PIXEL_MM / 2 and after[near].max() > 1.9 * half


@pytest.mark.parametrize("metal", ["steel", "titanium"])
def test_a_tandems_lumen_and_tip_stay(metal):
    lumen = rod(4.5)
    before, after, _ = scan([Soft(lumen, AIR_HU), Metal(rod(6.5) - lumen, metal)])
    was, now = (np.maximum(2000 - hu, 0) * within(0, 0, 2.5) for hu in (before, after))
    assert np.linalg.norm(centre_mm(now) - centre_mm(was)) < 0.5 and after[within(0, 0, 1)].min() < 1000

    before, after, _ = scan([Metal(rod(4, 50, tilt_rad=np.pi / 2), metal)])
    # The tip is where the profile along the tandem falls through 1500 HU.
    profiles = (ndimage.zoom(hu[256:300, 255:257].mean(1), 20, order=1) for hu in (before, after))
    assert abs(np.diff([np.argmax(profile < 1500) for profile in profiles])[0]) * PIXEL_MM / 20 < 0.5


def test_caps_and_balloon_keep_their_outlines():
    _, after, clean = scan(tandem_and_ovoids())
    balloon = within(0, -40, 15)
    assert np.count_nonzero(((after > 350) != (clean > 350)) & balloon) < 0.03 * np.count_nonzero(
        (clean > 350) & balloon
    )

    cap = [Soft(rod(26), 300), Metal(rod(6) - rod(3.5), "steel")]
    before, after, clean = scan([*moved(cap, -17, 6), *moved(cap, 17, 6)])
    rim = (within(-17, 6, 16) & ~within(-17, 6, 7)) | (within(17, 6, 16) & ~within(17, 6, 7))
    wrong_before, wrong_after = (np.mean((hu > 175)[rim] != (clean > 175)[rim]) for hu in (before, after))
    assert wrong_after < min(wrong_before, 0.05)


@pytest.mark.parametrize("blur", [0, 0.8])
def test_metal_without_streaks_comes_out_nearly_unchanged(blur):
    metal = within(-12, 6, 3) | within(14, 2, 1) | within(95, 0, 13)
    before = np.minimum(CLEAN + ndimage.gaussian_filter(metal * 6000.0, blur), 3071).astype(np.float32)
    change = markeras.reduce(before, PIXEL_MM) - before
    tissue = (CLEAN > -500) & ~ndimage.binary_dilation(metal, iterations=3)
    assert not change[before >= 2500].any() and np.sqrt(np.mean(change[tissue] ** 2)) < 5


def test_contrast_and_enamel_keep_their_values_and_move_no_tissue():
    parts = [*moved([Soft(ball(16), 3400, 200)], -40, -20), *moved([Soft(ball(7), 2800)], 30, 20)]
    before = np.rint(
        np.minimum(compose(CLEAN[None], PIXEL_MM, [0], parts, Scanner(), np.random.default_rng(0)).clean[0], 3071)
    )
    change = markeras.reduce(before, PIXEL_MM) - before
    far_tissue = (ndimage.distance_transform_edt(before < 2500) * PIXEL_MM > 30) & (np.abs(before) < 200)
    assert not change[before >= 2500].any() and abs(change[far_tissue].mean()) < 1 and change[far_tissue].std() < 4


def test_noise_away_from_the_metal_keeps_its_strength():
    _, after, clean = scan([Metal(rod(5) - rod(3), "titanium")])
    muscle = within(-120, -25, 8) | within(120, -25, 8)
    detail = [(hu - ndimage.gaussian_filter(hu, 2))[muscle].std() for hu in (clean, after)]
    assert detail[1] == pytest.approx(detail[0], rel=0.1)
