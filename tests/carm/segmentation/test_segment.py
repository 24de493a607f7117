from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from carm_phantoms import METAL, c_arm, counts, iou, line_integrals, masks_of
from scipy import ndimage

import markeras
from markeras.backend import without_xla
from markeras.carm.api import segmentation_model
from markeras.carm.detector.collimator import open_pixels
from markeras.carm.detector.exposure import to_line_integrals
from markeras.carm.detector.polarity import require_line_integrals
from markeras.carm.segmentation.inference import Segmenter, _at_a_moderate_size, metal_probability, scan_opening
from markeras.carm.segmentation.thresholds import mask_of, threshold_of
from markeras.errors import InputError
from markeras.simulation.solids import Solid

GEOMETRY = c_arm(10, 192)
INTEGRALS = line_integrals(GEOMETRY)
COUNTS = counts(INTEGRALS)
TRUTH = masks_of(METAL, GEOMETRY)
Y, X = np.ogrid[-95.5:96, -95.5:96]
OPENINGS = {
    "rectangle": (np.abs(X + 5) < 75) & (np.abs(Y) < 80),
    "two blades": (np.abs(Y) < 70) & (X < 999),
    "turned": (np.abs(0.94 * X + 0.34 * Y) < 75) & (np.abs(0.94 * Y - 0.34 * X) < 75),
    "circle": X**2 + Y**2 < 92**2,
}


def test_lambert_beer_with_flat_dark_and_an_i0_for_each_view():
    rng = np.random.default_rng(0)
    gain, dark = rng.uniform(0.8, 1.2, GEOMETRY.shape), rng.uniform(90, 110, GEOMETRY.shape)
    i0 = np.linspace(2e4, 5e4, 10)
    views = dark + i0[:, None, None] * gain * np.exp(-INTEGRALS)
    flats = np.stack([dark + 900 * gain, dark + 1100 * gain])
    np.testing.assert_allclose(to_line_integrals(views, i0=i0, flat=flats, dark=dark), INTEGRALS, atol=5e-3)
    np.testing.assert_allclose(
        to_line_integrals(views[:1], flat=dark + 2e4 * gain, dark=dark), INTEGRALS[:1], atol=1e-4
    )
    assert np.abs(to_line_integrals(COUNTS) - to_line_integrals(COUNTS, i0=40000)).max() < 0.02


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"i0": [1, 2, 3]}, "one for each of the 10 views"),
        ({"i0": 0}, "positive"),
        ({"flat": np.ones((8, 8))}, r"flat field has \(8, 8\)"),
        ({"flat": np.ones((192, 192)), "dark": np.full((192, 192), 9)}, "swapped"),
    ],
)
def test_a_bad_exposure_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        to_line_integrals(COUNTS, **settings)


def test_defects_give_no_nan_and_no_false_metal():
    broken, rng = COUNTS.astype(np.float32), np.random.default_rng(1)
    for value in (0, 65535, np.nan, -3):
        broken[:, rng.random(GEOMETRY.shape) < 0.002] = value
    broken[:, :, 60], broken[:, 100:102], broken[:, :, 150], broken[:, 20:26, 30:36] = 0, 0, 65535, 0
    views = to_line_integrals(broken, i0=40000)
    assert np.isfinite(views).all()
    assert not (markeras.segment(views, threshold=50) & ~ndimage.binary_dilation(TRUTH, np.ones((1, 5, 5)))).any()


@pytest.mark.parametrize("leak", [0, 0.01])
@pytest.mark.parametrize("name", OPENINGS)
def test_the_collimator_is_not_metal(name, leak):
    opening = OPENINGS[name]
    shade = ndimage.gaussian_filter(opening.astype(float), 0.8 if leak else 0)
    views = to_line_integrals(counts(INTEGRALS[:2] - np.log(shade * (1 - leak) + leak + 1e-12)), i0=40000)
    assert iou(np.asarray(open_pixels(scan_opening(views), GEOMETRY.shape)), opening) > 0.93
    assert iou(markeras.segment(views, threshold=50), TRUTH[:2] & opening) > 0.85


def test_a_collimator_that_is_in_the_flat_field_too_is_not_metal():
    shade = -np.log(np.where(OPENINGS["rectangle"], 1, 2e-4))
    views = to_line_integrals(counts(INTEGRALS[:2] + shade), flat=counts(shade, seed=1))
    assert iou(markeras.segment(views, threshold=50), TRUTH[:2] & OPENINGS["rectangle"]) > 0.85


def test_metal_along_the_edge_of_one_view_is_not_a_collimator():
    views = INTEGRALS.copy()
    views[3, :, :25] += 5
    assert np.all(open_pixels(scan_opening(views), GEOMETRY.shape))


@pytest.mark.parametrize(
    ("values", "are_line_integrals", "cause"),
    [
        (65535 - COUNTS, False, "polarity is inverted"),
        (COUNTS.max() - COUNTS * OPENINGS["rectangle"], False, "polarity is inverted"),
        (-INTEGRALS, True, "polarity is inverted"),
        (np.exp(-INTEGRALS), True, "polarity is inverted"),
        (INTEGRALS, False, "use --line-integrals"),
        (COUNTS, True, "are intensities"),
    ],
)
def test_inverted_polarity_is_named(values, are_line_integrals, cause):
    views = to_line_integrals(values, are_line_integrals=are_line_integrals)
    with pytest.raises(InputError, match=cause):
        require_line_integrals(values, views, are_line_integrals=are_line_integrals)


def test_the_shipped_network_finds_the_metal_whatever_i0_was():
    geometry = c_arm(24, 192)
    views = markeras.line_integrals(counts(line_integrals(geometry)), 40000)
    masks = markeras.segment(views, geometry)
    assert iou(masks, masks_of(METAL, geometry)) > 0.88
    assert iou(markeras.segment(views + 1.5, geometry), masks) > 0.999


@pytest.mark.parametrize("model", [None, "segment-128"])
def test_an_implant_wider_than_a_patch_is_filled(model):
    geometry, tray = c_arm(1, 600), [Solid.at("cylinder", (0, 0, 0), (32, 22, 1), [(1, 0, 0), (0, 0, 1), (0, 1, 0)])]
    view = to_line_integrals(counts(line_integrals(geometry, tray)))
    assert iou(markeras.segment(view, model=model), masks_of(tray, geometry)) > 0.9


@pytest.mark.parametrize(("shape", "seen"), [((976, 1220), (512, 640)), ((300, 900), (300, 900))])
def test_the_wide_network_gets_a_large_view_binned_and_its_edges_stay_in_place(shape, seen):
    def predict(views):
        assert views.shape == (1, *seen)
        return tf.sigmoid(3 * views)

    rows, columns = np.indices(shape, np.float32)
    depth = 90 - np.hypot(rows - 140, columns - 700)
    found = _at_a_moderate_size(predict, depth[None]).numpy()[0] > 0.5
    assert found[depth > 0.1].all() and not found[depth < -0.1].any()


def test_a_low_threshold_keeps_wires_whole_and_not_the_rim_of_a_plate():
    plate, faint_wire, thin_wire = [10, 20, 60, 100, 100, 100, 30, 12, 0, 0], [2, 9, 14, 9, 2, 0], [8, 100, 8]
    percent = np.uint8([plate + faint_wire + thin_wire] * 3)
    for turn in (np.asarray, np.transpose):
        assert np.flatnonzero(turn(mask_of(turn(percent), 5))[1]).tolist() == [2, 3, 4, 5, 6, 11, 12, 13, 16, 17, 18]
        assert (mask_of(turn(percent), 30) == turn(percent >= 30)).all()


@pytest.mark.parametrize(
    ("own", "given", "checked", "expected"),
    [(30, None, False, 30), (30, None, True, 10), (5, None, True, 5), (30, 55, True, 55)],
)
def test_a_check_lowers_only_the_default_threshold(own, given, checked, expected):
    assert threshold_of(SimpleNamespace(settings={"threshold": own}), given, checked=checked) == expected


def test_a_scan_without_metal_gets_empty_masks():
    assert not markeras.segment(to_line_integrals(counts(line_integrals(GEOMETRY, []))), GEOMETRY).any()


@pytest.mark.parametrize("model", [None, "segment-128"])
def test_the_sliding_window_agrees_with_one_pass(model):
    segmenter, view = Segmenter.of(segmentation_model(model)), INTEGRALS[2, :150, 11:]
    assert iou(segmenter.probability(view, window=128) > 0.5, segmenter.probability(view) > 0.5) > 0.97
    np.testing.assert_allclose(segmenter.probability(view, window=256), segmenter.probability(view), atol=1e-4)


def test_one_graph_without_xla_serves_any_size():
    network = segmentation_model(None).frozen()
    specs = (tf.TensorSpec((None, None, None)), tf.TensorSpec((None, 1, 1)))
    with without_xla():
        graph = tf.function(lambda *x: metal_probability(network, *x), autograph=False).get_concrete_function(*specs)
    for views in (COUNTS[:2] * OPENINGS["circle"], COUNTS[:1, 40:77, :101], counts(line_integrals(c_arm(1, 600)))):
        served = graph(views.astype(np.float32), np.full((len(views), 1, 1), 4e4, np.float32))
        expected = Segmenter.of(segmentation_model(None)).probability(
            to_line_integrals(views, i0=4e4)[0], second_look=True
        )
        np.testing.assert_allclose(served[0], expected, atol=1e-3)
