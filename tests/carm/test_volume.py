import numpy as np
import pytest
from carm_phantoms import SCREW, WATER, c_arm, lengths, line_integrals, masks_of
from scipy import ndimage

import markeras
from markeras.carm.reconstruction.hardening import undo_hardening
from markeras.simulation.solids import Solid
from markeras.simulation.spectra import tube_spectrum
from markeras.tomography.cone_geometry import VoxelGrid
from markeras.tomography.fdk import fdk

GEOMETRY = c_arm()
TRUNK = WATER * lengths([Solid.at("cylinder", (10, -35, 0), (170, 120, 300))], GEOMETRY)
RADIUS_MM = np.hypot(*(np.indices((64, 64)) - 31.5)) * 2.5
RINGS = (RADIUS_MM < 25, (RADIUS_MM > 62) & (RADIUS_MM < 75))


def test_a_trunk_that_is_wider_than_the_detector_is_continued_beyond_it():
    faded, continued = (
        fdk(TRUNK.__getitem__, GEOMETRY, VoxelGrid((64, 64, 64), 2.5), water_per_mm=water)[32] / WATER
        for water in (None, WATER)
    )
    assert faded[RINGS[1]].mean() > 1.2
    assert [continued[ring].mean() for ring in RINGS] == pytest.approx([1, 1], abs=0.03)


def test_a_trunk_reads_as_water_despite_scatter():
    views = TRUNK - np.log1p(0.1 * TRUNK)
    hu = markeras.reconstruct(views, GEOMETRY, uncorrected=True, voxels=64, trust_polarity=True)[32]
    assert [hu[ring].mean() for ring in RINGS] == pytest.approx([0, 0], abs=20)


@pytest.mark.parametrize("kvp", [80, 120])
def test_waters_beam_hardening_is_undone(kvp):
    water_mm = np.array([[[50.0, 150, 350]]])
    views = -np.log(tube_spectrum(kvp, aluminium_mm=4, copper_mm=0.1).transmission({"water": water_mm}))
    undo_hardening(views, kvp, WATER)
    np.testing.assert_allclose(views, WATER * water_mm, rtol=0.01)


def test_a_screw_has_no_halo():
    clean = markeras.reconstruct(line_integrals(GEOMETRY, []), GEOMETRY, uncorrected=True, voxels=64)
    hu = markeras.reconstruct(line_integrals(GEOMETRY, [SCREW]), GEOMETRY, masks_of([SCREW], GEOMETRY), voxels=64)
    screw = hu > 2000
    assert screw.sum() * 2.5**3 > 1500
    assert abs((hu - clean)[ndimage.binary_dilation(screw) & ~screw].mean()) < 50
