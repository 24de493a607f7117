"""The shipped model for series on helical scans of each family of implant, and on metal at the skin."""

import numpy as np
import pytest
from scipy import ndimage

import markeras
from markeras.constants import AIR_HU, BLOOM_PIXELS, BODY_HU
from markeras.ct.commissioning.image_metrics import dice, rmse
from markeras.ct.learning.scores import false_objects, lost_objects, scored_regions
from markeras.simulation.insertion import scan_with
from markeras.simulation.phantoms import FIELD_MM, pelvis
from markeras.simulation.scanner import Scanner, helical_scanner
from markeras.simulation.shapes import Metal, moved, rod

MATRIX, SLICE_MM = 512, 2.0
PIXEL_MM = FIELD_MM / MATRIX
CLEAN = np.stack([pelvis(MATRIX, seed=3)] * 3)
MIDDLE = (1, 262, 256)


def corrected(scan):
    return markeras.reduce_with_mask(scan.artifact, PIXEL_MM, slice_mm=SLICE_MM, model="unet-series")


def assert_true_objects(scan, after):
    for before, hu, clean, share in zip(scan.artifact, after, scan.clean, scan.share, strict=True):
        assert not false_objects(hu, clean, ndimage.distance_transform_edt(share == 0) <= BLOOM_PIXELS)
        assert not lost_objects(before, hu, clean, share)


def errors_near(scan, after):
    near = scored_regions(scan.clean[1], scan.share[1] > 0, PIXEL_MM)[1]
    return [rmse(hu[1], scan.clean[1], near) for hu in (scan.artifact, after)]


@pytest.mark.parametrize(
    ("implant", "at"),
    [
        ("shielded-ovoids", None),
        ("needles", None),
        ("gold-seeds", None),
        ("hips", None),
        ("screws", MIDDLE),
        ("fillings", MIDDLE),
        ("device", None),
        ("skin", None),
    ],
)
def test_streaks_weaken_and_no_object_is_invented_or_lost(implant, at):
    scan = markeras.add_metal(CLEAN, PIXEL_MM, implant, slice_mm=SLICE_MM, at=at, seed=1)
    after, metal = corrected(scan)
    assert_true_objects(scan, after)
    before_hu, after_hu = errors_near(scan, after)
    # The needles' streaks are faint, and most of them stay.
    assert after_hu < (0.95 if implant == "needles" else 0.7) * before_hu
    if np.count_nonzero(scan.share >= 0.5) > 500:
        assert dice(metal, scan.share >= 0.5) > 0.8


def test_a_faint_clip_inside_the_streak_between_two_rods_stays():
    rods = [Metal(rod(14).moved(x_mm, 0), "steel") for x_mm in (-40, 40)]
    clip = moved([Metal(rod(1), "titanium")], 5, 0)
    scan = scan_with(CLEAN, PIXEL_MM, [*rods, *clip], helical_scanner(SLICE_MM), np.random.default_rng(0))
    assert_true_objects(scan, corrected(scan)[0])


def test_stems_between_the_thighs_leave_the_skin_and_the_gap():
    y_mm, x_mm = (np.indices((MATRIX, MATRIX)) - (MATRIX - 1) / 2) * PIXEL_MM
    thighs = ndimage.gaussian_filter(np.where(np.hypot(np.abs(x_mm) - 86, y_mm) < 80, -60, AIR_HU), 0.8)
    stems = [Metal(rod(6).moved(0, y), "steel") for y in (-6, 6)]
    scan = scan_with([thighs] * 3, PIXEL_MM, stems, helical_scanner(SLICE_MM), np.random.default_rng(0))
    after, _ = corrected(scan)
    before_hu, after_hu = errors_near(scan, after)
    assert after_hu < before_hu
    clear = ndimage.distance_transform_edt(scan.share[1] == 0) > 3
    assert after[1][clear & (scan.clean[1] > -100)].min() > BODY_HU
    assert np.mean(after[1][clear & (scan.clean[1] < -980) & (np.hypot(x_mm, y_mm) < 25)] > BODY_HU) < 0.05


def test_no_tissue_grows_beside_a_plate_on_the_skin():
    top = np.argmax(CLEAN[1, :, MATRIX // 2] > BODY_HU)
    plate = np.zeros(CLEAN.shape)
    plate[:, top - 4 : top, 236:276] = 1
    scan = markeras.add_metal(CLEAN, PIXEL_MM, plate, slice_mm=SLICE_MM, scanner=Scanner())
    after, metal = corrected(scan)
    air = (scan.clean[1] < -950) & (ndimage.distance_transform_edt(plate[1] == 0) > 3)
    assert np.count_nonzero(after[1][air] > BODY_HU) < 10 and metal[plate > 0].mean() > 0.9
