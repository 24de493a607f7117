import numpy as np
import pytest

from markeras.carm.binning import binned, binned_geometry
from markeras.carm.packed_masks import PackedMasks, packed, unpacked
from markeras.tomography.cone_geometry import ConeGeometry


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 16, 16), (5, 17, 19)])
def test_packed_masks_are_the_same_masks_in_numpy_and_in_a_graph(shape):
    a, b = np.random.default_rng(0).random((2, *shape)) < 0.5
    first, second = PackedMasks.of(a), PackedMasks.of(b)
    for ours, expected in ((first & second, a & b), (first | second, a | b), (first - second, a & ~b)):
        np.testing.assert_array_equal(ours, expected)
        assert ours.areas().tolist() == expected.sum((1, 2)).tolist()
    np.testing.assert_array_equal(first.at(-1, np.arange(a[0].size)[::-1]), a[-1].ravel()[::-1])
    np.testing.assert_array_equal(first.every(2), a[::2])
    np.testing.assert_array_equal(packed(a[-1]), first.bits[-1])
    np.testing.assert_array_equal(unpacked(first.bits[-1], shape[1:]), a[-1])


def test_a_point_falls_on_the_same_place_of_a_binned_detector():
    geometry, point = ConeGeometry.circular(views=3, shape=(50, 61)), (1.0, 2.0, -1.5)
    column, row = geometry.locate(point)[1, 0]
    coarse = binned_geometry(geometry, 3)
    rows, columns = (binned(index, 3) for index in np.indices(geometry.shape))
    assert rows.shape == coarse.shape == (16, 20)
    x, y = coarse.locate(point)[1, 0]
    assert (np.interp(x, range(20), columns[0]), np.interp(y, range(16), rows[:, 0])) == pytest.approx((column, row))
