"""Clean slices as other patients and other protocols might have given them."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from markeras.constants import AIR_HU, BODY_HU, HU_RANGE
from markeras.ct.files.slices import CtSlice


@dataclass(frozen=True)
class View:
    """`zoom` is the size of a source's row on the new matrix. `pixel_mm` may make the patient larger or smaller."""

    matrix: int
    pixel_mm: float
    zoom: float = 1.0
    varied: bool = False


def draw_view(source: CtSlice, matrix: int, rng: Generator, *, varied: bool) -> View:
    """A view that shows the source's whole field, or, if `varied`, at times a zoomed or wider one."""
    zoom = 1.0 if matrix * 0.9 <= max(source.shape) <= matrix else matrix / max(source.shape)
    if not varied:
        return View(matrix, source.pixel_mm[0] / zoom, zoom)
    chance = rng.random()
    if chance < 0.5:
        zoom *= np.exp(rng.uniform(0.4, 1.3)) if chance < 0.1 else rng.uniform(0.65, 1.5)
    return View(matrix, float(source.pixel_mm[0] / zoom * rng.uniform(0.8, 1.15)), float(zoom), varied)


def render(source: CtSlice, view: View, rng: Generator) -> np.ndarray:
    """The source's HU on the view's square matrix, with padding as air."""
    hu = np.clip(source.read().padding_as_air(), *HU_RANGE)
    to_source = np.diag([1, source.pixel_mm[0] / source.pixel_mm[1]]) / view.zoom
    centre = (np.array(hu.shape) - view.matrix) // 2 + (view.matrix - 1) / 2
    exact = np.allclose(to_source, np.eye(2), atol=1e-3)
    if view.varied and not exact:
        turn = rng.normal(0, 0.3)
        stretch = np.eye(2) + rng.normal(0, 0.07, (2, 2))
        to_source = to_source @ stretch @ [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
        if view.zoom > 1.2 and (hu > BODY_HU).any():
            centre = np.array(ndimage.center_of_mass(hu > BODY_HU)) + rng.normal(0, len(hu) / 16, 2)
    offset = centre - to_source @ np.full(2, (view.matrix - 1) / 2)
    if not exact or hu.shape != (view.matrix, view.matrix):
        hu = ndimage.affine_transform(hu, to_source, offset, (view.matrix,) * 2, order=0 if exact else 2, cval=AIR_HU)
    return np.clip(_vary(hu, rng) if view.varied else hu, *HU_RANGE)


def _vary(hu: np.ndarray, rng: Generator) -> np.ndarray:
    """Other bone densities, kernels and doses."""
    hu = hu + np.maximum(hu - 100, 0) * np.float32(rng.uniform(-0.2, 0.3))
    if rng.random() < 0.2:
        hu += (hu - ndimage.gaussian_filter(hu, 0.8)) * np.float32(rng.uniform(-0.8, 1.2))
    if rng.random() < 0.4:
        white = ndimage.gaussian_filter(rng.standard_normal(hu.shape, np.float32), rng.uniform(0.4, 1.0))
        noise = white - ndimage.uniform_filter(white, 5)
        hu += noise * (rng.uniform(3, 25) / noise.std()) * np.where(hu > -950, np.float32(1), np.float32(0.4))
    return hu
