import numpy as np
import pytest
from carm_phantoms import METAL, OUTSIDE, SCREW, WIRE, c_arm, iou, masks_of, with_blobs

from markeras.carm.check.motion import find_motion
from markeras.carm.check.review import review
from markeras.carm.packed_masks import PackedMasks
from markeras.simulation.solids import Solid
from markeras.tomography.cone_geometry import ConeGeometry

GEOMETRY = c_arm()
TRUTH = masks_of(METAL, GEOMETRY)
SWAY = np.sin(np.arange(60) * np.pi / 10)


def moving(offsets_mm, geometry=GEOMETRY):
    poses = np.tile(np.eye(4), (len(geometry), 1, 1))
    poses[:, :3, 3] = offsets_mm
    return ConeGeometry(geometry.matrices @ poses, geometry.shape)


ERRORS = {
    "along the axis": moving(np.outer(SWAY, (0, 0, 3))),
    "along and across": moving(np.outer(SWAY, (2, 0, 2))),
    "jitter": moving(np.random.default_rng(0).normal(0, 1.2, (60, 3))),
    "detector's offset": c_arm(offset_mm=(6, 0)),
}


@pytest.mark.parametrize("name", ERRORS)
def test_metal_survives_motion_and_calibration_error_and_false_blobs_do_not(name):
    truth = masks_of(METAL, ERRORS[name])
    masks = with_blobs(truth)
    result = review(masks, GEOMETRY, exact=False)
    checked = np.asarray(result.accepted().masks)
    assert checked[masks_of([WIRE], ERRORS[name])].mean() > 0.95
    assert iou(checked, truth) > 0.96
    assert checked[masks & ~truth].mean() < 0.02


def test_the_motion_is_reported_and_a_still_scan_has_none():
    motion = review(masks_of(METAL, ERRORS["along the axis"]), GEOMETRY, exact=False).motion
    assert np.std(motion.shifts_mm[:, 1] + 3 * SWAY) < 0.6 * GEOMETRY.isocentre_pixel_mm
    assert review(with_blobs(TRUTH), GEOMETRY, exact=False).motion.largest_mm == 0


@pytest.mark.parametrize("amplitude_mm", [0, 1, 2])
def test_slight_motion_beside_a_plate_is_followed_to_a_quarter_of_a_mm(amplitude_mm):
    geometry, offsets_mm = c_arm(pixels=256), np.outer(SWAY, (amplitude_mm, 0, amplitude_mm))
    masks = masks_of([*METAL, Solid.at("box", (14, -10, 0), (2, 7, 50))], moving(offsets_mm, geometry))
    motion = find_motion(PackedMasks.of(masks), geometry, np.ones(geometry.shape, bool))
    errors = motion.shifts - np.matvec(geometry.gradients, offsets_mm)
    assert np.sqrt(np.mean(errors**2)) * geometry.isocentre_pixel_mm <= (0.25 if amplitude_mm else 0)


def test_implants_that_are_found_by_turns_are_not_taken_for_one_that_moves():
    upper = masks_of([Solid.rod((-20, 0, 6), (20, 5, 6), 2), Solid.rod((0, 0, 6), (0, 0, 30), 2)], GEOMETRY)
    lower = masks_of([Solid.rod((-10, 0, -2), (10, 2.5, -2), 2)], GEOMETRY)
    masks = PackedMasks.of(np.where(np.arange(60)[:, None, None] % 5 > 0, upper, lower))
    assert find_motion(masks, GEOMETRY, np.ones(GEOMETRY.shape, bool)).largest_mm == 0


def test_five_mm_of_motion_are_followed():
    assert 5 < review(masks_of(METAL, moving(np.outer(SWAY, (5, 0, 5)))), GEOMETRY, exact=False).motion.largest_mm < 8


def test_a_nail_that_a_third_of_the_views_missed_is_filled_in():
    nail = masks_of([Solid.rod((-10, -15, -20), (-14, -12, 60), 5)], GEOMETRY)
    masks = TRUTH | nail
    masks[15:35] = TRUTH[15:35]
    assert np.asarray(review(masks, GEOMETRY).checked.masks)[nail].mean() < 0.5
    checked = np.asarray(review(masks, GEOMETRY, exact=False).accepted().masks)
    assert checked[15:35][nail[15:35]].mean() > 0.9
    assert iou(checked, TRUTH | nail) > 0.9


def test_a_lone_implant_that_a_few_views_missed_is_no_wrong_geometry():
    truth = masks_of([SCREW], GEOMETRY)
    masks = truth & (np.arange(60) % 12 > 0)[:, None, None]
    assert iou(np.asarray(review(masks, GEOMETRY, exact=False).accepted().masks), truth) > 0.95


def test_what_the_network_is_never_sure_of_needs_nearly_all_views():
    ridge = masks_of([Solid.rod((-10, -15, -20), (-14, -12, 60), 5)], GEOMETRY)
    ridge[15:35] = False
    assert iou(np.asarray(review(TRUTH | ridge, GEOMETRY, sure=TRUTH, exact=False).accepted().masks), TRUTH) > 0.97


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        (masks_of([SCREW, OUTSIDE], GEOMETRY)[::-1], "--reverse-views"),
        (TRUTH[:, :, ::-1], "--flip-left-right"),
        (np.roll(TRUTH, 16, axis=2), "geometry does not fit"),
    ],
)
def test_a_wrong_geometry_is_not_taken_for_motion(masks, cause):
    assert cause in review(masks, GEOMETRY, exact=False).fault
