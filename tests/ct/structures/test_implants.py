"""The measurements of implants, against shapes whose size and place are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from markeras.ct.files.slices import ArraySlice
from markeras.ct.structures.implants import SMALL_NAME, ImplantFinder, label_pieces


def found(hu, positions_mm=None, pixel_mm=(1.0, 1.0), edit=lambda where, index: where):
    positions_mm = 2.0 * np.arange(len(hu)) if positions_mm is None else positions_mm
    slices = ArraySlice.stack(hu, pixel_mm, positions_mm)
    finder = ImplantFinder([edit(where, index) for index, where in enumerate(slices)])
    for index, one in enumerate(hu):
        finder.add(index, one, one >= 2500)
    return finder.implants()


def empty(slices=6):
    return np.zeros((slices, 40, 40), np.float32)


def noisy(hu):
    """Unclipped values, of which no two are alike."""
    return np.where(hu > 0, hu + np.random.default_rng(0).uniform(0, 200, hu.shape), 0).astype(np.float32)


@given(st.integers(0, 2**32 - 1), st.floats(0.01, 0.15))
def test_objects_are_those_that_labelling_the_whole_volume_finds(seed, density):
    metal = np.random.default_rng(seed).random((6, 10, 10)) < density
    labels, count = ndimage.label(metal, np.ones((3, 3, 3)))
    implants = found(metal * np.float32(9000))
    assert len(implants) == count
    for one in implants:
        own = np.zeros_like(metal)
        for index, label in one.pieces:
            own[index] |= label_pieces(metal[index]) == label
        np.testing.assert_array_equal(own, labels == labels[one.voxel])
        assert one.volume_mm3 == 2 * own.sum()
        assert one.centre_mm == pytest.approx(np.argwhere(own).mean(0)[::-1] * [1, 1, 2], abs=0.006)


def test_an_oblique_rod_has_its_true_size():
    z, y, x = np.mgrid[:60, :60, :60] - 30.0
    along = (x + 2 * y + 2 * z) / 3
    (rod,) = found(np.where((abs(along) <= 30) & (x**2 + y**2 + z**2 - along**2 <= 2.5**2), 9000, 0), range(60))
    assert rod.length_mm == pytest.approx(60, abs=1.5)
    assert rod.volume_mm3 == pytest.approx(60 * np.pi * 2.5**2, rel=0.1)


def test_the_centre_follows_a_prone_and_tilted_series():
    hu = empty(3)
    hu[1, 10, 20] = 9000

    def prone(where, index):
        return replace(where, orientation=(-1, 0, 0, 0, -0.8, 0.6), origin_mm=(100, 50, 2.5 * index))

    (seed,) = found(hu, pixel_mm=(2.0, 0.5), edit=prone)
    assert (seed.centre_mm, seed.volume_mm3, seed.voxel) == ((90, 34, 14.5), 2, (1, 10, 20))


def test_uneven_slices_count_by_their_own_thickness():
    hu = empty(4)
    hu[1:3, 5, 5] = 9000
    assert found(hu, [0, 1, 2, 7])[0].volume_mm3 == 1 + 3


def test_a_lone_slice_gives_no_volume():
    hu = empty(1)
    hu[0, 5, 5:25] = 9000
    (wire,) = found(hu)
    assert (wire.volume_mm3, wire.length_mm) == (None, 20)


@pytest.mark.parametrize(("positions_mm", "phases"), [([0, 2, 52, 54], [0] * 4), ([0, 2, 4, 6], [0, 0, 1, 1])])
def test_nothing_is_joined_across_a_gap_or_between_phases(positions_mm, phases):
    hu = empty(4)
    hu[:, 5, 5] = 9000
    implants = found(hu, positions_mm, edit=lambda where, index: replace(where, phase=phases[index]))
    assert [one.volume_mm3 for one in implants] == [4, 4]


@pytest.mark.parametrize(("seeds", "names"), [(3, ["Metal_2", "Metal_3", "Metal_4"]), (5, [SMALL_NAME] * 5)])
def test_many_small_objects_share_a_name(seeds, names):
    hu = empty()
    hu[1, 2, 2 : 2 + 3 * seeds : 3] = hu[3, 20, 5:35] = 9000
    assert [one.name for one in found(hu)] == ["Metal_1", *names]


@pytest.mark.parametrize(
    ("level_hu", "side", "ceiling_hu", "clipped", "contrast"),
    [
        (9000, 8, 3071, True, False),
        (9000, 8, 4095, True, False),
        (9000, 1, 2976, True, False),
        (9000, 8, 30000, False, False),
        (4000, 8, 30000, False, True),
        (4000, 1, 30000, False, False),
    ],
)
def test_what_is_clipped_and_what_may_be_contrast(level_hu, side, ceiling_hu, clipped, contrast):
    hu = empty()
    hu[2, 5 : 5 + side, 5 : 5 + side] = level_hu
    hu = noisy(hu).clip(None, ceiling_hu)
    (one,) = found(hu)
    assert (one.peak_hu, one.clipped, one.possible_contrast) == (hu.max(), clipped, contrast)


def test_beside_contrast_a_thin_faint_object_is_in_doubt_and_dense_metal_is_not():
    hu = empty()
    hu[2, 2:10, 2:10], hu[2, 20, 2:22], hu[2, 30, 2:17] = 4000, 3000, 12000
    assert [one.possible_contrast for one in found(noisy(hu))] == [False, True, True]
