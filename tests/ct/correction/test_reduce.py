import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from scipy import ndimage

import markeras
from markeras.ct.commissioning.image_metrics import rmse
from markeras.ct.correction.keeping import streaks_among
from markeras.ct.correction.screen import holds_metal
from markeras.ct.learning.scores import scored_regions
from markeras.errors import InputError
from markeras.networks.store import shipped_model
from markeras.simulation.insertion import scan_with
from markeras.simulation.phantoms import FIELD_MM, pelvis, tandem_and_ovoids
from markeras.simulation.scanner import Scanner

MATRIX = 384
PIXEL_MM = FIELD_MM / MATRIX


@cache
def applicator_scan(matrix=MATRIX, field_mm=FIELD_MM):
    """The phantom's middle `field_mm`, or all of it with air around."""
    pixel_mm = field_mm / matrix
    whole = pelvis(2 * round(FIELD_MM / pixel_mm / 2))
    margin = (len(whole) - matrix) // 2
    clean = whole[margin:-margin, margin:-margin] if margin > 0 else np.pad(whole, -margin, constant_values=-1000)
    scanner = Scanner(cutoff_per_mm=min(0.5, 0.5 / pixel_mm))
    return [image[0] for image in scan_with([clean], pixel_mm, tandem_and_ovoids(), scanner, np.random.default_rng(0))]


def error_left(corrected, artifact, clean, share, pixel_mm):
    body, _ = scored_regions(clean, share > 0, pixel_mm)
    return rmse(corrected, clean, body) / rmse(artifact, clean, body)


@pytest.mark.parametrize(("method", "most"), [("unet", 0.3), ("rl-arcnn", 0.8), ("nmar", 0.7), ("li", 0.7)])
def test_each_method_weakens_the_streaks_and_keeps_the_implant(method, most):
    artifact, clean, share = applicator_scan()
    given = artifact.copy()
    corrected, metal = markeras.reduce_with_mask(given, PIXEL_MM, method=method)
    assert error_left(corrected, artifact, clean, share, PIXEL_MM) < most
    assert metal[share > 0.5].all() and (corrected[metal] == artifact[metal]).all() and (given == artifact).all()


@pytest.mark.parametrize(
    ("matrix", "field_mm", "window"),
    [
        (256, 410, np.s_[:]),
        (768, 170, np.s_[:]),
        (256, 200, np.s_[:]),
        (MATRIX, FIELD_MM, np.s_[101:280, 130:383]),
    ],
    ids=["1.6 mm", "768 at 0.2 mm", "zoomed", "off-centre and not square"],
)
def test_quality_holds_on_other_matrices_and_fields(matrix, field_mm, window):
    artifact, clean, share = (image[window] for image in applicator_scan(matrix, field_mm))
    corrected = markeras.reduce(artifact, field_mm / matrix)
    assert error_left(corrected, artifact, clean, share, field_mm / matrix) < 0.45
    implant = (share > 0.5) & (artifact >= 2500)
    assert (corrected[implant] == artifact[implant]).all()


def test_padding_an_extended_scale_and_slices_without_metal_keep_their_values():
    artifact, clean, share = applicator_scan()
    outside = np.hypot(*np.indices(artifact.shape) - (MATRIX - 1) / 2) > MATRIX / 2
    plain = np.where(outside, -1000, artifact)
    stored = np.where(outside, -3024, np.where(share > 0.5, 20000, artifact))
    corrected = markeras.reduce(np.stack([stored, clean, plain]), PIXEL_MM, slice_mm=2)
    assert (corrected[0] == stored)[outside | (share > 0.5)].all() and (corrected[1] == clean).all()
    assert np.abs(corrected[0] - corrected[2])[(clean > -500) & (share <= 0.5)].max() < 0.1


def test_the_air_around_a_patient_changes_nothing_and_what_lies_in_it_stays():
    artifact, clean, share = applicator_scan(512, 600)
    bolus = artifact.copy()
    bolus[20:40, 470:490] = 50
    plain, corrected = markeras.reduce(np.stack([artifact, bolus]), 600 / 512)
    body, _ = scored_regions(clean, share > 0, 600 / 512)
    assert rmse(corrected, plain, body) < 3 and corrected[22:38, 472:488].mean() == pytest.approx(50, abs=10)
    assert plain[:100].max() < -800 and plain[:100].mean() < artifact[:100].mean()


def test_the_slice_where_an_implant_ends_is_corrected_only_within_10_mm_of_metal():
    artifact, clean, share = applicator_scan()
    # The implant fills part of the slice, so its peak and its streaks are weaker.
    faint = np.minimum(clean + (artifact - clean) / 2, 2300)
    corrected = markeras.reduce(np.stack([artifact, faint, faint, faint]), PIXEL_MM, slice_mm=5)
    assert (corrected[1] == corrected[2]).all() and (corrected[3] == faint).all()
    assert error_left(corrected[1], faint, clean, share, PIXEL_MM) < 0.6
    assert (corrected[1] == faint)[share > 0.5].all()


def test_a_wire_on_the_couch_is_not_metal_and_a_marker_in_gas_is():
    wire, marker = pelvis(MATRIX), pelvis(MATRIX)
    wire[340:343, 190:193] = wire[200:203, 2:5] = marker[234:236, 191:193] = 3071
    assert ndimage.minimum_filter(pelvis(MATRIX), 3)[235, 192] < -900
    assert (markeras.reduce(wire, PIXEL_MM) == wire).all() and holds_metal(marker, (PIXEL_MM, PIXEL_MM), 3)


@given(seed=st.integers(0, 999))
def test_whatever_the_network_says_no_separate_bright_object_is_a_streak(seed):
    rng = np.random.default_rng(seed)
    bright, implant = rng.random((40, 40)) < 0.3, rng.random((40, 40), np.float32) ** 12
    labels, _ = ndimage.label(bright, np.ones((3, 3)))
    streaks = np.asarray(streaks_among(ops.convert_to_tensor(bright), ops.convert_to_tensor(implant)))
    assert streaks.any() and set(labels[streaks]) <= set(labels[bright & (implant > 0.5)])
    assert set(labels[bright & ~streaks]) == set(labels[bright])


def test_a_streaks_fading_tail_is_corrected_and_a_faint_peak_within_it_is_kept():
    implant = np.tile(0.9 * 0.8 ** np.arange(40, dtype=np.float32), (9, 1))
    implant[4, 30] = 0.01
    streaks = np.asarray(streaks_among(ops.ones(implant.shape, "bool"), ops.convert_to_tensor(implant)))
    assert np.flatnonzero(~streaks[4]).tolist() == [*range(12), 30]


@pytest.mark.parametrize(
    ("hu", "options", "words"),
    [
        (np.zeros(64), {}, "got shape"),
        (np.full((64, 64), np.nan), {}, "finite"),
        (pelvis(64).clip(-1000) + 1024, {}, "RescaleIntercept"),
        (np.zeros((64, 4000)), {}, "outside the limits"),
        (pelvis(64), {"pixel_mm": 0}, "outside the limits"),
        (pelvis(64), {"pixel_mm": (1, 1, 3)}, "two for rows and columns"),
        (np.stack([pelvis(64)] * 2), {"positions_mm": [3, 1]}, "one rising position for each"),
        (pelvis(64), {"method": "best"}, "method must be one of"),
        (pelvis(64), {"model": shipped_model("rl-arcnn")}, "expected a model for unet"),
        (pelvis(64), {"model": __file__}, "not a model"),
        (pelvis(64), {"method": "li", "model": shipped_model("unet")}, "uses no model"),
    ],
)
def test_bad_input_is_named(hu, options, words):
    with pytest.raises(InputError, match=words):
        markeras.reduce(hu, **({"pixel_mm": 1} | options))


@pytest.mark.parametrize("arguments", [["--help"], ["reduce"], ["train", "--help"], ["build-tfrecords", "slices"]])
def test_help_and_usage_errors_import_neither_numpy_nor_keras(arguments):
    script = "import sys; sys.modules['numpy'] = sys.modules['keras'] = None; from markeras.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert "Usage:" in result.stdout + result.stderr and "Traceback" not in result.stderr
