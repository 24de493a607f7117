import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from carm_phantoms import c_arm, lengths, wobbling

from markeras.carm.files.geometry_file import read_geometry
from markeras.carm.files.rtk_geometry import PATIENT_TO_RTK
from markeras.errors import InputError
from markeras.io.stacks import read_stack
from markeras.simulation.solids import Solid
from markeras.tomography import cone_projectors
from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid
from markeras.tomography.cone_projectors import Projector, backproject
from markeras.tomography.fdk import fdk

RTK = Path(__file__).parents[1] / "rtk"
GRID = VoxelGrid((32, 32, 32), 4)
BALL = [Solid.at("ball", (10, -6, 6), (44, 44, 44))]


@pytest.fixture(scope="module")
def rtk():
    stack = read_stack(RTK / "projections.mha")
    with np.load(RTK / "volumes.npz") as file:
        volumes = {name: values.astype(np.float32) for name, values in file.items()}
    ours = read_geometry(RTK / "geometry.xml", stack.values.shape, stack.detector)
    return stack.values, ConeGeometry(ours.matrices @ PATIENT_TO_RTK.T, ours.shape), volumes


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def test_points_projected_by_hand():
    geometry = ConeGeometry.circular(
        views=4, arc_deg=360, source_isocentre_mm=500, source_detector_mm=1000, pixel_mm=0.5, shape=(11, 21)
    )
    np.testing.assert_allclose(geometry.locate((0, 0, 0))[:, 0], [[10, 5]] * 4)
    np.testing.assert_allclose(geometry.locate((1, 0, 1))[0, 0], [14, 1])
    np.testing.assert_allclose(geometry.locate((1, 300, 0))[0, 0], [12.5, 5])
    np.testing.assert_allclose(geometry.locate((0, 1, 0))[1, 0], [14, 5])
    np.testing.assert_allclose(geometry[0].sources, [[0, -1, 0, 1 / 500]], atol=1e-12)
    assert geometry.isocentre_pixel_mm == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("matrices", "cause"),
    [(np.zeros((2, 3, 3)), "3x4"), (np.zeros((2, 3, 4)), "singular"), (np.full((2, 3, 4), np.nan), "finite")],
)
def test_bad_matrices_are_named(matrices, cause):
    with pytest.raises(InputError, match=cause):
        ConeGeometry(matrices, (8, 8))


def test_projection_matches_rtk(rtk):
    views, geometry, volumes = rtk
    assert relative_error(Projector(volumes["volume"], 4)(geometry), views) < 0.01


def test_backprojection_matches_rtk(rtk):
    views, geometry, volumes = rtk
    assert relative_error(backproject(views.__getitem__, geometry, GRID), volumes["backprojection"]) < 0.01


def test_fdk_matches_rtk_and_the_truth(rtk):
    views, geometry, volumes = rtk
    ours, middle = fdk(views.__getitem__, geometry, GRID), np.s_[5:-5, 5:-5, 5:-5]
    assert relative_error(ours[middle], volumes["fdk"][middle]) < 0.03
    assert relative_error(ours[middle], volumes["volume"][middle]) < 0.07


@pytest.mark.skipif(not find_spec("itk"), reason="needs itk-rtk")
def test_pinned_answers_are_rtks(rtk, tmp_path):
    subprocess.run([sys.executable, RTK / "make_answers.py", tmp_path], check=True)
    np.testing.assert_allclose(read_stack(tmp_path / "projections.mha").values, rtk[0], atol=1e-4)
    with np.load(tmp_path / "volumes.npz") as fresh:
        assert all(relative_error(fresh[name].astype(np.float32), rtk[2][name]) < 1e-3 for name in rtk[2])


def turned(degrees):
    cos, sin = np.cos(np.deg2rad(degrees)), np.sin(np.deg2rad(degrees))
    return c_arm(48, 48).remapped([[cos, -sin, 23.5 * (1 - cos + sin)], [sin, cos, 23.5 * (1 - cos - sin)], [0, 0, 1]])


@pytest.mark.parametrize(
    "geometry",
    [
        c_arm(48, 48),
        c_arm(48, 48, arc_deg=-200, start_deg=77),
        c_arm(48, 48, arc_deg=360),
        c_arm(48, 48, arc_deg=400),
        c_arm(96, 48, arc_deg=360, offset_mm=(-90, 0)),
        wobbling(c_arm(48, 48)),
        turned(90),
        turned(25),
    ],
    ids=["short", "backwards", "full", "over", "displaced", "wobbling", "quarter turn", "turned"],
)
def test_fdk_gives_a_ball_its_density_and_place(geometry):
    volume = fdk(lengths(BALL, geometry).__getitem__, geometry, GRID)
    np.testing.assert_allclose(volume[13:22, 10:19, 14:23], 1, atol=0.035)
    centre = GRID.affine @ np.append(np.argwhere(volume > 0.5).mean(axis=0), 1)
    np.testing.assert_allclose(centre[:3], (10, -6, 6), atol=0.5)


def test_affine_matrices_give_the_parallel_transform_and_its_inverse():
    matrices = c_arm(48, 48, arc_deg=180).matrices.copy()
    matrices[:, :2, :3], matrices[:, 2, :3] = c_arm(48, 48, arc_deg=180).gradients, 0
    geometry = ConeGeometry(matrices, (48, 48))
    z, y, x = np.ogrid[-62:63:4, -62:63:4, -62:63:4]
    volume = np.exp(-((x - 8) ** 2 + y**2 + z**2) / 22**2)
    views = Projector(volume, 4)(geometry)
    np.testing.assert_allclose(views.sum(axis=(1, 2)) * geometry.isocentre_pixel_mm**2, volume.sum() * 4**3, rtol=2e-3)
    assert relative_error(fdk(views.__getitem__, geometry, GRID), volume) < 0.04


def test_a_volume_that_is_mostly_empty_projects_as_a_full_one_does():
    geometry, volume = c_arm(12, 48), np.zeros((32, 32, 32))
    assert not Projector(volume, 4)(geometry).any()
    volume[5:14, 18:25, 3:9] = 1
    assert relative_error(Projector(volume, 4)(geometry), Projector(volume + 1e-9, 4)(geometry)) < 0.03


def test_too_short_an_arc_is_refused():
    with pytest.raises(InputError, match="span 60 degrees"):
        fdk(lambda view: np.zeros((48, 48)), c_arm(20, 48, arc_deg=60), GRID)


def test_volumes_of_many_shapes_share_one_compiled_projector(monkeypatch):
    shapes, sum_slices = set(), cone_projectors._sum_slices

    def noting(table, samples, *sizes, shape):
        shapes.add((tuple(table.shape), samples.shape))
        return sum_slices(table, samples, *sizes, shape=shape)

    monkeypatch.setattr(cone_projectors, "_sum_slices", noting)
    geometry = ConeGeometry.circular(
        views=1, arc_deg=360, source_isocentre_mm=500, source_detector_mm=1000, pixel_mm=2, shape=(9, 9)
    )
    for size in (12, 17, 23):
        views = Projector(np.ones((size + 3, size, size + 7), np.float32), 2)(geometry)
        assert views[0, 4, 4] == pytest.approx(2 * size, rel=0.01)
    assert len(shapes) == 1
