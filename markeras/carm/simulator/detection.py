"""From the primary beam to the detector's counts: scatter, blur, noise, the field's shape and saturation."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from markeras.simulation.draws import log_uniform
from markeras.simulation.spectra import KVP

_SCATTER_CELL = 8  # scatter is so smooth that every eighth pixel holds it
_HEAVY_SCATTER_WIDTHS = 1 / 5
_BLADE_LEAK = 0.02
_BLADE_REACH = 0.92  # of the round field's radius
_PENUMBRA_WIDTHS = 0.004
_BORDER_GREY = 0.4


@dataclass(frozen=True)
class Physics:
    kvp: int = 110
    aluminium_mm: float = 4.0
    copper_mm: float = 0.1
    photons: float = 3e4  # a pixel, in air
    scatter: float = 0.08  # about 20% of the primary behind 12 cm of water
    blur_pixels: float = 0.5
    electronic_noise: float = 2.0  # in photons
    samples: int = 2  # rays through metal along each side of a pixel
    bone_gain: float = 1.0
    heavy_scatter: float = 0.0  # adds this many times the view, blurred by a fifth of its width
    round_field: bool = False  # an image intensifier's: octagonal blades, black corners and a grey border
    saturation: float = 0.0  # the fraction of the intensity in air at which the detector saturates; 0 for never
    metal_blur_pixels: float = 0.0  # softens the implants' edges, as a model made of voxels does

    @staticmethod
    def drawn(rng: np.random.Generator) -> "Physics":
        return Physics(
            kvp=int(rng.choice([kvp for kvp in KVP if 60 <= kvp <= 130])),
            aluminium_mm=rng.uniform(2.5, 7),
            copper_mm=float(rng.choice([0, 0.1, 0.3])),
            photons=log_uniform(rng, 2e3, 1e6),
            scatter=log_uniform(rng, 0.01, 0.4) * (rng.random() < 0.85),
            blur_pixels=rng.uniform(0.3, 0.9) * (rng.random() < 0.75),
            electronic_noise=rng.uniform(0, 4),
            samples=int(rng.choice([1, 2, 2])),
            bone_gain=rng.uniform(0.8, 1.7),
            heavy_scatter=log_uniform(rng, 0.2, 3) * (rng.random() < 0.3),
            round_field=bool(rng.random() < 0.15),
            saturation=log_uniform(rng, 0.2, 0.9) * (rng.random() < 0.2),
            metal_blur_pixels=log_uniform(rng, 0.5, 2.5) * (rng.random() < 0.12),
        )


def detect(
    primary: np.ndarray, i0: float, scatter_pixels: float, physics: Physics, rng: np.random.Generator
) -> np.ndarray:
    """The counts of one view. `primary` is the fraction of the beam that passes, and air reads `i0`."""
    primary = np.maximum(primary, 1e-12)
    # Scatter arises in proportion to the material that a ray meets and to what is left of the ray.
    scatter = physics.scatter * _spread(-primary * np.log(primary), scatter_pixels)
    signal = ndimage.gaussian_filter(primary, physics.blur_pixels) + scatter
    if physics.heavy_scatter:
        signal += physics.heavy_scatter * _spread(signal, _HEAVY_SCATTER_WIDTHS * signal.shape[1])
    if physics.round_field:
        signal *= _BLADE_LEAK + (1 - _BLADE_LEAK) * (_octagon(signal.shape) / _PENUMBRA_WIDTHS / 2 + 0.5).clip(0, 1)
    photons = rng.poisson(np.maximum(signal, 0) * physics.photons).astype(np.float32)
    photons += physics.electronic_noise * rng.standard_normal(photons.shape, np.float32)
    # The scintillator spreads light after the photons are counted, which correlates the noise.
    photons = ndimage.gaussian_filter(photons, physics.blur_pixels * 0.6)
    most = i0 * physics.saturation or np.iinfo(np.uint16).max
    counts = (photons * (i0 / physics.photons / (1 + physics.heavy_scatter))).clip(0, most)
    if physics.round_field:
        counts[np.hypot(*_from_middle(counts.shape)) > 1] = 0
        counts[[0, -1]] = counts[:, [0, -1]] = _BORDER_GREY * min(i0, most)
    return np.rint(counts).astype(np.uint16)


def in_field(shape: tuple[int, int], physics: Physics) -> np.ndarray:
    """The pixels in which metal can be seen."""
    return _octagon(shape) > 0 if physics.round_field else np.ones(shape, bool)


def _spread(image: np.ndarray, pixels: float) -> np.ndarray:
    coarse = image[::_SCATTER_CELL, ::_SCATTER_CELL]
    rows, columns = (
        ndimage.zoom(np.eye(few, dtype=np.float32), (many / few, 1), order=1)
        for few, many in zip(coarse.shape, image.shape, strict=True)
    )
    return rows @ ndimage.gaussian_filter(coarse, pixels / _SCATTER_CELL, mode="nearest", truncate=2.5) @ columns.T


def _from_middle(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's and column's distance from the middle, where the round field's radius is 1."""
    down, across = (np.abs(np.arange(size) - (size - 1) / 2) / (min(shape) / 2) for size in shape)
    return down[:, None], across


def _octagon(shape: tuple[int, ...]) -> np.ndarray:
    """How far each pixel lies inside the blades."""
    down, across = _from_middle(shape)
    return _BLADE_REACH - np.maximum(np.maximum(down, across), (down + across) / np.sqrt(2))
