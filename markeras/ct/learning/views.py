"""Clean slices as other patients and other protocols might have given them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from markeras.constants import AIR_HU, BODY_HU, HU_RANGE
from markeras.ct.files.slices import CtSlice

# A source that is cut to less than this keeps its pixels' size, if the matrix has room for it.
WHOLE_FIELD_MM = 310


@dataclass(frozen=True)
class View:
    """`zoom` is the size of a source's row on the new matrix. `pixel_mm` may make the patient larger or smaller."""

    matrix: int
    pixel_mm: float
    zoom: float = 1.0
    varied: bool = False


def draw_view(source: CtSlice, matrix: int, rng: Generator, *, varied: bool) -> View:
    """A view that shows the source's whole field, or, if `varied`, at times a zoomed or wider one."""
    side = max(source.shape)
    fits = side <= matrix and (side >= matrix * 0.9 or side * source.pixel_mm[0] < WHOLE_FIELD_MM)
    zoom = 1.0 if fits else matrix / side
    if not varied:
        return View(matrix, source.pixel_mm[0] / zoom, zoom)
    chance = rng.random()
    if chance < 0.65:
        zoom *= np.exp(rng.uniform(0.4, 1.3)) if chance < 0.08 else np.exp(rng.uniform(-0.45, 0.35))
    return View(matrix, float(source.pixel_mm[0] / zoom * rng.uniform(0.8, 1.15)), float(zoom), varied)


def render(sources: Sequence[CtSlice], view: View, rng: Generator) -> np.ndarray:
    """The HU of a run of slices on the view's square matrix, all changed alike, with padding as air."""
    hu = np.clip([source.read().padding_as_air() for source in sources], *HU_RANGE)
    (row_mm, column_mm), shape = sources[0].pixel_mm, (view.matrix, view.matrix)
    to_source = np.diag([1, row_mm / column_mm]) / view.zoom
    centre = (np.array(hu.shape[1:]) - view.matrix) // 2 + (view.matrix - 1) / 2
    exact = np.allclose(to_source, np.eye(2), atol=1e-3)
    if view.varied and not exact:
        turn = rng.normal(0, 0.15)
        stretch = np.eye(2) + rng.normal(0, 0.08, (2, 2))
        to_source = to_source @ stretch @ [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
        if view.zoom > 1.2 and (body := hu[0] > BODY_HU).any():
            centre = np.array(ndimage.center_of_mass(body)) + rng.normal(0, len(body) / 16, 2)
    offset = centre - to_source @ np.full(2, (view.matrix - 1) / 2)
    if not exact or hu.shape[1:] != shape:
        hu = np.stack(
            [
                ndimage.affine_transform(one, to_source, offset, shape, order=0 if exact else 2, cval=AIR_HU)
                for one in hu
            ]
        )
    return np.clip(_vary(hu, rng) if view.varied else hu, *HU_RANGE)


def _vary(hu: np.ndarray, rng: Generator) -> np.ndarray:
    """Other bone densities, kernels and doses."""
    hu = hu + np.maximum(hu - 100, 0) * np.float32(rng.uniform(-0.2, 0.3))
    if rng.random() < 0.25:
        hu += (hu - ndimage.gaussian_filter(hu, 0.8, axes=(1, 2))) * np.float32(rng.uniform(-0.8, 1.2))
    if rng.random() < 0.4:
        white = ndimage.gaussian_filter(rng.standard_normal(hu.shape, np.float32), rng.uniform(0.3, 1.0), axes=(1, 2))
        noise = white - ndimage.uniform_filter(white, 5, axes=(1, 2))
        hu += noise * np.float32(rng.uniform(3, 30) / noise.std()) * np.where(hu > -950, np.float32(1), np.float32(0.4))
    return hu
