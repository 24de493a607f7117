"""How a network for series sees the slices around each one. Its weights are random: the rules are what is tested."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import markeras
from markeras.ct.correction.neighbours import seen_slices, windows
from markeras.simulation.phantoms import FIELD_MM, pelvis

PIXEL_MM = FIELD_MM / 64


@given(st.lists(st.integers(-60, 60), min_size=1, max_size=20))
def test_a_window_holds_the_slices_within_10_mm(half_mm):
    slices = list(enumerate(sorted(half_mm)))
    expected = [(one, [other for other in slices if abs(other[1] - one[1]) <= 20]) for one in slices]
    assert list(windows(slices, lambda one: one[1] / 2)) == expected


@pytest.mark.parametrize(
    ("offsets_mm", "distances_mm"),
    [
        (np.arange(-10, 11), [1, 4, 8, 1, 4, 8]),
        ([-10, -5, 0, 5, 10], [5, 5, 10, 5, 5, 10]),
        ([-10.5, 0, 0.6, 9], [0, 0, 0, 0.6, 0.6, 9]),
        ([0], [0] * 6),
    ],
)
def test_slices_are_chosen_by_their_distance(offsets_mm, distances_mm):
    offsets_mm = np.float32(offsets_mm)
    indices, found_mm = seen_slices(offsets_mm)
    assert found_mm == pytest.approx(distances_mm) and offsets_mm[indices] == pytest.approx(
        found_mm * np.repeat([-1, 1], 3)
    )


@pytest.fixture(scope="module")
def scans():
    return np.stack(
        [markeras.add_metal(pelvis(64, seed=seed), PIXEL_MM, "hip", seed=seed).artifact for seed in range(3)]
    )


def test_neighbours_count_only_where_positions_are_known_and_near(scans, series_model):
    def middle(hu, **where):
        return markeras.reduce(hu, PIXEL_MM, model=series_model, **where)[len(hu) // 2]

    alone = middle(scans[1:2])
    assert (middle(scans) == alone).all() and (middle(scans, slice_mm=11) == alone).all()
    near, further = middle(scans, slice_mm=2), middle(scans, slice_mm=6)
    assert np.abs(near - alone).mean() > 1 and np.abs(near - further).mean() > 0.1
    assert (middle(scans, positions_mm=[98, 100, 102]) == near).all()
    # Past a gap, a slice has no say.
    assert (middle(scans, positions_mm=[0, 2, 30]) == middle(scans[:2], slice_mm=2)).all()


def test_the_command_gives_what_python_gives(scans, series_model, tmp_path, run_command):
    hu = np.concatenate([[pelvis(64)] * 2, scans])
    markeras.write_series(tmp_path / "in", hu, PIXEL_MM, slice_mm=2.5)
    run_command("reduce", tmp_path / "in", tmp_path / "out", "--model", series_model)
    written = markeras.read_series(next((tmp_path / "out").glob("*MAR*"))).hu
    assert np.abs(written - markeras.reduce(hu, PIXEL_MM, slice_mm=2.5, model=series_model)).max() <= 0.5
    assert (written[0] == hu[0]).all() and (written[2] != hu[2]).any()


def test_a_pin_in_the_skin_is_metal_and_a_rail_in_the_corner_is_not(series_model):
    pin, rail = pelvis(64), pelvis(64)
    pin[np.argmax(pin[:, 32] > -500) - 1, 32] = rail[62, 1] = 3071
    corrected = markeras.reduce(np.stack([pin, rail]), PIXEL_MM, model=series_model)
    assert (corrected[0] != pin).any() and (corrected[1] == rail).all()
