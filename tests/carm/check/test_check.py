import numpy as np
import pytest
import tensorflow as tf
from carm_phantoms import METAL, OUTSIDE, SCREW, WIRE, c_arm, iou, line_integrals, masks_of, with_blobs, wobbling
from hypothesis import given, settings
from hypothesis import strategies as st

import markeras
from markeras.backend import without_xla
from markeras.carm.check import discards
from markeras.carm.check.consistency import check, checked_masks, default_grid
from markeras.carm.check.review import review
from markeras.errors import InputError
from markeras.simulation.solids import Solid

GEOMETRY = c_arm()
TRUTH = masks_of(METAL, GEOMETRY)


def dense(masks, geometry, grid, agreement, coverage_deg, visible):
    """The paper's computation: every voxel in every view."""
    index = np.argwhere(np.ones(grid.shape))
    points = index @ grid.affine[:3, :3].T + grid.affine[:3, 3]
    sources = geometry.sources[:, :3]
    between = np.pad(np.rad2deg(np.arccos((sources[1:] * sources[:-1]).sum(axis=1))), 1, "edge")
    steps = np.rint(np.minimum((between[1:] + between[:-1]) / 2, 6) * 1000)
    hits, visitors, coverage = np.zeros((3, len(points)))
    for view, mask in enumerate(masks):
        column, row = np.floor(geometry[view].locate(points)[0].T + 0.5 + 1e-7).astype(int)
        seen = (column >= 0) & (column < mask.shape[1]) & (row >= 0) & (row < mask.shape[0])
        seen[seen] = visible[row[seen], column[seen]]
        hits[seen] += mask[row[seen], column[seen]]
        visitors += seen
        coverage += seen * steps[view]
    return index[(hits > 0) & (hits >= agreement * visitors - 1e-9) & (coverage >= coverage_deg * 1000)]


@settings(max_examples=8)
@given(
    seed=st.integers(0, 99),
    voxels=st.integers(40, 75),
    voxel_mm=st.floats(1, 5),
    agreement=st.sampled_from([0.6, 0.9, 0.95, 1.0]),
    coverage_deg=st.sampled_from([0, 30, 100]),
    border=st.sampled_from([0, 9]),
)
def test_equals_the_dense_computation_voxel_for_voxel(seed, voxels, voxel_mm, agreement, coverage_deg, border):
    geometry = wobbling(c_arm(30, 128, offset_mm=(9, -14)), seed).remapped(np.eye(3), (101, 126))
    plate = Solid.at("box", (0, -10, 10), (2, 12, 70))
    masks = with_blobs(masks_of([*METAL, plate], geometry), 8, seed)
    masks[seed % 30] = False
    visible = np.ones(geometry.shape, bool)
    visible[:border] = visible[:, :border] = False
    ours = check(
        masks,
        geometry,
        agreement=agreement,
        coverage_deg=coverage_deg,
        voxel_mm=voxel_mm,
        voxels=voxels,
        visible=visible,
    )
    expected = dense(masks, geometry, ours.grid, agreement, coverage_deg, visible)
    assert sorted(map(tuple, ours.voxels.tolist())) == list(map(tuple, expected.tolist()))
    assert len(expected) or agreement == 1


def test_default_grid_holds_the_papers():
    voxel_mm, voxels = default_grid(markeras.ConeGeometry.circular().matrices, (400, 976, 976))
    assert float(voxel_mm) == pytest.approx(0.31)
    assert voxels >= 920


def test_true_masks_pass_and_false_blobs_go():
    blobs = with_blobs(TRUTH)
    checked = markeras.consistency_check(blobs.astype(np.uint8) * 255, GEOMETRY.matrices * -3)
    assert checked[blobs & ~TRUTH].mean() < 0.01
    assert iou(checked, TRUTH) > 0.99
    assert not review(blobs, GEOMETRY).discarded
    assert checked[masks_of([OUTSIDE], GEOMETRY)].mean() > 0.99


def test_metal_that_a_few_views_missed_is_restored():
    gaps = TRUTH.copy()
    gaps[[7, 30]] = masks_of([OUTSIDE], GEOMETRY)[[7, 30]]
    assert iou(markeras.consistency_check(gaps, GEOMETRY)[[7, 30]], TRUTH[[7, 30]]) > 0.85


def test_metal_beside_the_collimator_stays():
    visible = np.zeros(GEOMETRY.shape, bool)
    visible[:, 30:-30] = True
    assert iou(np.asarray(check(TRUTH & visible, GEOMETRY, visible=visible).masks) & visible, TRUTH & visible) > 0.98


def test_no_metal_is_no_fault():
    result = review(np.zeros_like(TRUTH), GEOMETRY)
    assert not (result.checked.masks.count() or result.fault or result.discarded)


def test_bone_that_passes_for_metal_from_some_angles_is_no_fault():
    masks = np.zeros_like(TRUTH)
    for start, centre in ((2, (10, 0, 30)), (20, (-20, 5, -10)), (45, (0, 20, -40))):
        masks[start : start + 10] = masks_of([Solid.at("ball", centre, (9, 9, 15))], GEOMETRY[start : start + 10])
    assert not markeras.consistency_check(masks, GEOMETRY).any()
    views = line_integrals(GEOMETRY, [])
    plain = markeras.reconstruct(views, GEOMETRY, uncorrected=True, voxels=64)
    np.testing.assert_array_equal(markeras.reconstruct(views, GEOMETRY, masks, voxels=64), plain)


def test_discarded_objects_are_listed_with_their_reason():
    masks = masks_of([WIRE, SCREW, Solid.at("ball", (0, 480, 60), (8, 8, 8))], GEOMETRY)
    masks[20:45] |= masks_of([Solid.at("ball", (-20, 15, 50), (6, 6, 6))], GEOMETRY)[20:45]
    result = review(masks, GEOMETRY)
    moved, far = result.discarded
    assert (moved.reason, moved.first_view, moved.last_view) == (discards.INCONSISTENT, 20, 44)
    np.testing.assert_allclose(moved.position_mm, (-20, 15, 50), atol=2)
    assert far.reason == discards.TOO_FEW
    assert not result.fault


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        (TRUTH[::-1], "the views are in reverse order"),
        (TRUTH[:, :, ::-1], "flipped left to right"),
        (TRUTH.swapaxes(1, 2), "rows and columns are swapped"),
        (np.roll(TRUTH, 12, axis=2), "geometry does not fit"),
        (~TRUTH, "inverted"),
        (TRUTH[1:], "60 matrices, but there are 59 views"),
        (TRUTH * 0.7, "threshold the probabilities"),
    ],
)
def test_masks_that_do_not_fit_are_named(masks, cause):
    with pytest.raises(InputError, match=cause):
        markeras.consistency_check(masks, GEOMETRY)


def test_one_graph_without_xla_serves_any_size():
    specs = (tf.TensorSpec((None, None, None), tf.bool), tf.TensorSpec((None, 3, 4)))
    with without_xla():
        graph = tf.function(checked_masks, autograph=False).get_concrete_function(*specs)
    assert "_XlaMustCompile" not in str(graph.graph.as_graph_def())
    geometry = c_arm(20, 45)
    masks = with_blobs(masks_of([SCREW], geometry))
    served = graph(masks, geometry.matrices.astype(np.float32)).numpy()
    assert iou(served, masks_of([SCREW], geometry)) > 0.9
    np.testing.assert_array_equal(served, check(masks, geometry).masks)
