"""Simulated implants on a real radiograph, which has the fine bone that no CT volume holds.

The picture has been processed in unknown ways, so its scale, its scatter and its sharpening are drawn at random.
"""

from functools import cache
from io import BytesIO

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from markeras.carm.simulator.anatomy import Anatomy
from markeras.carm.simulator.surgery import Site, draw_implants
from markeras.constants import AIR_HU
from markeras.simulation.draws import log_uniform
from markeras.simulation.solids import path_lengths_mm
from markeras.simulation.spectra import KVP, tube_spectrum

_CASSETTE_MM = 430.0
_SOURCE_MM = 900.0
_WITHOUT_METAL = 0.25
# In this fraction of the pictures the metal is as the processing would leave it: flat, sharpened, and at most white.
_PROCESSED = 0.6
_NEARLY_WHITE = 0.95


def pasted_view(picture: Image.Image, matrix: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """The line integrals of part of an 8-bit picture, mostly with implants, and their mask."""
    grey, pixel_mm, enlarged = _part(picture, matrix, rng)
    mask, processed = np.zeros(grey.shape, bool), rng.random() < _PROCESSED
    if rng.random() > _WITHOUT_METAL:
        passed, mask = _shadow(grey, pixel_mm, rng)
        # Metal that is sharper than the bone around it would be too easy to tell.
        blur = rng.uniform(0, 0.8) + (enlarged - 1) * rng.uniform(0, 0.6)
        mask &= not processed or grey < _NEARLY_WHITE
        grey = _with_metal(grey, passed, blur, rng, processed=processed)
    if processed and rng.random() < 0.7:
        grey = _as_jpeg(grey, rng)
    if processed and rng.random() < 0.4:
        # As a program reads it that takes the negative for intensities.
        return -np.log(1.001 - grey * rng.uniform(0.9, 1), dtype=np.float32), mask
    return (grey * log_uniform(rng, 2, 7)).astype(np.float32), mask


def _part(picture: Image.Image, matrix: int, rng: Generator) -> tuple[np.ndarray, float, float]:
    """A square of grey from 0 to 1 about some bone, its pixels' size, and how much it has been enlarged."""
    least = matrix / max(picture.size)
    zoom = log_uniform(rng, least, 1.2) if least < 0.5 else 1 if rng.random() < 0.6 else rng.uniform(1, 2.5)
    size = np.rint(np.multiply(picture.size, min(zoom, 1))).astype(int).tolist()
    grey = np.asarray(picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=3), np.float32) / 255
    enlarged, turn = max(zoom, 1), rng.uniform(0, 2 * np.pi) * (rng.random() < 0.35)
    room = np.maximum(np.array(grey.shape) - matrix / enlarged, 0) / 2
    middle = (np.array(grey.shape) - 1) / 2
    centre = np.clip(rng.normal(_some_bone(grey, rng)[0], matrix / enlarged / 6), middle - room, middle + room)
    linear = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) / enlarged
    offset, order = np.rint(centre - linear @ np.full(2, (matrix - 1) / 2)), 2 if turn or zoom > 1 else 0
    part = ndimage.affine_transform(grey, linear, offset, (matrix, matrix), order=order, mode="reflect")
    return part.clip(0, 1), _CASSETTE_MM / max(picture.size) / zoom, enlarged


def _some_bone(grey: np.ndarray, rng: Generator) -> tuple[np.ndarray, float]:
    """A pixel on a bright ridge away from the picture's edge, and the ridge's angle from the columns' direction."""
    step = max(len(grey) // 96, 1)
    small = ndimage.uniform_filter(grey, step)[::step, ::step]
    ridges = np.maximum(small - ndimage.gaussian_filter(small, 4), 0) + 1e-6
    odds = ridges * np.outer(*map(np.hanning, small.shape)).astype(float) ** 2
    at = np.unravel_index(rng.choice(odds.size, p=odds.ravel() / odds.sum()), odds.shape)
    down, across = np.gradient(small)
    skew, lean = (ndimage.gaussian_filter(one, 5)[at] for one in (2 * down * across, across**2 - down**2))
    return np.array(at) * step, -np.arctan2(skew, lean) / 2


@cache
def _limb(bone_mm: int) -> Anatomy:
    """A bone in flesh along z, to operate on."""
    radius_mm = np.hypot(*np.mgrid[-61:62:2, -61:62:2])
    hu = np.select([radius_mm < bone_mm, radius_mm < 25 + 2 * bone_mm], [1000, 0], AIR_HU)
    return Anatomy(np.broadcast_to(hu, (140, *hu.shape)).astype(np.float32), 2.0)


def _shadow(grey: np.ndarray, pixel_mm: float, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """The fraction of the beam that passes implants along one of the picture's bones, and their mask."""
    site = Site(_limb(int(rng.integers(6, 17))), np.zeros(3), np.array([0, 0, 1.0]), min(pixel_mm * len(grey) / 3, 100))
    implants = draw_implants(site, rng)[: rng.integers(1, 5)]
    (row, column), angle = _some_bone(grey, rng)
    spin, angle = rng.uniform(0, 2 * np.pi), rng.normal(angle, 0.04 if rng.random() < 0.8 else 1)
    side, ahead = np.array([[np.cos(spin), np.sin(spin), 0], [-np.sin(spin), np.cos(spin), 0]])
    across, down = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) @ [side, site.axis]
    depth, scale = np.append(ahead / _SOURCE_MM, 1), rng.uniform(0.8, 1.25) / pixel_mm
    view = np.array([[*(scale * across), 0], [*(scale * down), 0], np.zeros(4)]) + np.outer([column, row, 1], depth)
    shape = (grey.shape[0], grey.shape[1])
    paths_mm = {
        metal: path_lengths_mm(
            (solid for one in implants if one.metal == metal for solid in one.solids), view, shape, 3
        )
        for metal in sorted({one.metal for one in implants})
    }
    spectrum = tube_spectrum(int(rng.choice([kvp for kvp in KVP if kvp <= 120])), bin_kev=10)
    total_mm = np.sum(list(paths_mm.values()), axis=0)
    passed, hit = np.ones(total_mm.shape, np.float32), total_mm > 0
    passed[hit] = spectrum.transmission({metal: mm[hit] for metal, mm in paths_mm.items()})
    return passed.reshape(shape[0], 3, shape[1], 3).mean((1, 3)), total_mm[1::3, 1::3] > 0.02


def _with_metal(grey: np.ndarray, passed: np.ndarray, blur: float, rng: Generator, *, processed: bool) -> np.ndarray:
    """Scatter fills the shadow, so the bone behind thick metal fades, as it does in a real picture."""
    white = log_uniform(rng, 2.5, 8)
    beam = np.exp(-white * grey)
    scatter = log_uniform(rng, 0.01 if processed else 0.001, 0.5) * np.exp(-white * ndimage.uniform_filter(grey, 31))
    scatter = np.minimum(scatter, 0.8 * beam)
    if blur_first := rng.random() < 0.6:
        passed = ndimage.gaussian_filter(passed, blur)
    added = -np.log(((beam - scatter) * passed + scatter) / beam) / white
    added = added if blur_first else ndimage.gaussian_filter(added, blur)
    # Fewer photons make more noise.
    added += rng.standard_normal(grey.shape, np.float32) * np.sqrt(np.abs(added)) * log_uniform(rng, 0.001, 0.02)
    if not processed:
        return grey + added
    added += rng.uniform(0, 0.9) * (added - ndimage.gaussian_filter(added, log_uniform(rng, 1.5, 10)))
    room = np.maximum(rng.uniform(0.75, 1.3) - grey, (1 - grey) / 2) + 1e-3
    return (grey + np.where(added > 0, room * np.tanh(added / room), added)).clip(0, 1)


def _as_jpeg(grey: np.ndarray, rng: Generator) -> np.ndarray:
    file = BytesIO()
    Image.fromarray(np.rint(grey * 255).astype(np.uint8)).save(file, "JPEG", quality=int(rng.integers(65, 98)))
    return np.asarray(Image.open(file), np.float32) / 255
