import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from scipy import ndimage
from skimage.transform import iradon, radon

from markeras.errors import InputError
from markeras.tomography.beam import Beam
from markeras.tomography.linogram import Linogram
from markeras.tomography.projectors import backproject, fbp, project

PIXEL_MM = 1.5
DISC = {"x": 11.0, "y": -7.0, "radius": 19.0}
BEAMS = {
    "parallel": Beam.parallel(90, 131, 1.1),
    "fan": Beam(Beam.fan(181, 1, 1, 1).angles_rad, 140, 1.1, source_mm=150, offset_mm=2.3),
}


def coordinates(shape):
    return (np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2) * PIXEL_MM


def depth_in_disc(shape):
    y, x = coordinates(shape)
    return DISC["radius"] - np.hypot(x - DISC["x"], y - DISC["y"])


def chords(beam):
    """Worked out from the source and the detector, without `Beam.rays`."""
    cos, sin = np.cos(beam.angles_rad)[:, None], np.sin(beam.angles_rad)[:, None]
    across, along = DISC["x"] * cos - DISC["y"] * sin, DISC["x"] * sin + DISC["y"] * cos
    lean = beam.positions_mm / beam.source_mm
    miss = (across - beam.positions_mm - lean * along) / np.hypot(1, lean)
    return 2 * np.sqrt(np.maximum(DISC["radius"] ** 2 - miss**2, 0))


@pytest.mark.parametrize("shape", [(64, 64), (53, 71)])
@pytest.mark.parametrize("name", BEAMS)
def test_a_disc_projects_to_its_chords_and_back(name, shape):
    beam, depth = BEAMS[name], depth_in_disc(shape)
    error = project(np.clip(0.5 + depth / PIXEL_MM, 0, 1), beam, PIXEL_MM) - chords(beam)
    assert np.abs(error).mean() < 0.1
    image = fbp(chords(beam), beam, shape, PIXEL_MM)
    assert image[depth > 3] == pytest.approx(1, abs=0.01)
    assert np.abs(image[(depth < -3) & (depth > -12)]).mean() < 0.02


def test_it_agrees_with_scikit_image():
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((65, 65)) * (depth_in_disc((65, 65)) > 0), 1)
    beam = Beam.parallel(90, 65)
    theirs = radon(image, np.degrees(beam.angles_rad)).T
    assert project(image, beam) == pytest.approx(theirs, abs=0.01 * theirs.max())
    inside = np.hypot(*coordinates((65, 65))) < 30 * PIXEL_MM
    their_image = iradon(theirs.T, np.degrees(beam.angles_rad))
    assert fbp(theirs, beam, (65, 65))[inside] == pytest.approx(their_image[inside], abs=1e-3)


def test_backprojection_is_the_adjoint():
    rng, beam = np.random.default_rng(1), BEAMS["parallel"]
    image = ndimage.gaussian_filter(rng.normal(size=(64, 64)), 3)
    sinogram = project(image, beam, PIXEL_MM)
    smeared = backproject(sinogram, beam, image.shape, PIXEL_MM)
    assert (image * smeared).sum() * PIXEL_MM**2 / beam.channel_mm == pytest.approx((sinogram**2).sum(), rel=0.02)


def test_a_batch_equals_its_slices():
    images, beam = np.random.default_rng(2).random((3, 6, 64, 64)), BEAMS["fan"]
    sinograms = project(images, beam, PIXEL_MM)
    assert sinograms[2, 5] == pytest.approx(project(images[2, 5], beam, PIXEL_MM), abs=1e-3)
    alone = fbp(sinograms[2, 5], beam, (64, 64), PIXEL_MM)
    assert fbp(sinograms, beam, (64, 64), PIXEL_MM)[2, 5] == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fbp(np.zeros((90, 9)), Beam(np.linspace(0, np.pi, 90), 9, 1, 500), (8, 8)), "over 360 degrees"),
        (lambda: fbp(np.zeros((9, 90)), Beam.parallel(90, 9), (8, 8)), r"\(90, 9\)"),
        (lambda: backproject(np.zeros((8, 9)), Beam.fan(8, 9, 1, 20), (64, 64)), "outside the image"),
        (lambda: Beam.parallel(90, 0), "channels must be positive"),
    ],
)
def test_a_wrong_geometry_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call()


@given(row=st.integers(14, 49), column=st.integers(14, 49))
def test_the_linogram_puts_a_point_on_its_line_and_returns_it(row, column):
    transform = Linogram(64)
    y, x = np.indices((64, 64))
    spot = np.exp(-((y - row) ** 2 + (x - column) ** 2) / 4).astype(np.float32)
    linogram = transform.project(ops.convert_to_tensor(spot))
    slopes = (np.arange(48) - 23.5) / 24
    assert np.asarray(linogram).sum(-1) == pytest.approx(spot.sum(), rel=1e-3)
    centroid = np.asarray(linogram)[0] @ np.arange(96) / spot.sum()
    assert centroid == pytest.approx(16 + column - slopes * (row - 31.5), abs=0.05)
    field = np.hypot(y - 31.5, x - 31.5) < 32
    assert np.asarray(transform.invert(linogram))[field] == pytest.approx(spot[field], abs=0.003)
