"""A clean slice with an implant in it: what the implant's parts add to the pixels, and the outlines of its metal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from markeras.constants import AIR_HU
from markeras.simulation.materials import hounsfield
from markeras.simulation.shapes import Solid

_METAL_STEP_MM = 0.16
_SOFT_STEP_MM = 0.3
_THIN_SLICE_MM = 1.5


@dataclass(frozen=True)
class Metal:
    solid: Solid
    material: str


@dataclass(frozen=True)
class Soft:
    """Plastic, air, packing or contrast. It belongs to the clean slice, so that no network learns to remove it."""

    solid: Solid
    hu: float
    mottle_hu: float = 0.0


Part = Metal | Soft


def moved(parts: Iterable[Part], x_mm: float, y_mm: float, turn_rad: float = 0.0) -> list[Part]:
    return [replace(part, solid=part.solid.moved(x_mm, y_mm, turn_rad)) for part in parts]


@dataclass(frozen=True)
class Scene:
    """`clean` holds everything but the metal. `share` is the metal's share of each pixel, and `metal_hu` its value.

    The slice is cut into `layers`, for partial volume. Each maps a material to closed outlines, as (x, y) in mm.
    """

    clean: np.ndarray
    pixel_mm: float
    share: np.ndarray
    metal_hu: np.ndarray
    layers: list[dict[str, list[np.ndarray]]]


def compose(
    clean: np.ndarray, pixel_mm: float, parts: Sequence[Part], slice_mm: float, rng: np.random.Generator
) -> Scene:
    """Put `parts` into a slice of HU. Later soft parts cover earlier ones."""
    depths = [0.0] if slice_mm < _THIN_SLICE_MM else [-slice_mm / 3, 0.0, slice_mm / 3]
    clean = clean.astype(np.float32)
    share, metal_hu = np.zeros_like(clean), np.zeros_like(clean)
    layers: list[dict[str, list[np.ndarray]]] = [{} for _ in depths]
    for part in parts:
        step_mm = _METAL_STEP_MM if isinstance(part, Metal) else _SOFT_STEP_MM
        x, y = (
            np.arange(centre - reach - 2 * step_mm, centre + reach + 3 * step_mm, step_mm, dtype=np.float32)
            for centre, reach in zip(part.solid.centre_mm, part.solid.reach_mm, strict=True)
        )
        distances = [part.solid.distance_mm(x, y[:, None], z) for z in depths]
        cover = np.mean([np.clip(0.5 - distance / step_mm, 0, 1) for distance in distances], 0)
        (rows, down), (columns, across) = (
            _pixel_weights(fine, step_mm, count, pixel_mm) for fine, count in zip((y, x), clean.shape, strict=True)
        )
        cover = down @ cover @ across.T
        if not cover.any():
            continue
        if isinstance(part, Soft):
            _paint(clean[rows, columns], cover, part, rng)
            continue
        share[rows, columns] += cover
        metal_hu[rows, columns] += cover * hounsfield(part.material)
        for layer, distance in zip(layers, distances, strict=True):
            for contour in find_contours(distance, 0.0):
                outline = np.vstack([contour[:-1:2], contour[:1]])[:, ::-1] * step_mm + (x[0], y[0])
                layer.setdefault(part.material, []).append(outline)
    return Scene(clean, pixel_mm, np.minimum(share, 1), metal_hu, layers)


def _pixel_weights(fine_mm: np.ndarray, step_mm: float, count: int, pixel_mm: float) -> tuple[slice, np.ndarray]:
    """The pixels near a fine grid along one axis, and the share of each that each fine cell covers."""
    position, half = fine_mm / pixel_mm + (count - 1) / 2, step_mm / pixel_mm / 2
    first, last = np.clip([int(position[0]) - 3, int(position[-1]) + 5], 0, count)
    pixels = np.arange(first, last)[:, None]
    overlap = np.minimum(position + half, pixels + 0.5) - np.maximum(position - half, pixels - 0.5)
    return slice(first, last), np.maximum(overlap, 0).astype(np.float32)


def _paint(window: np.ndarray, cover: np.ndarray, part: Soft, rng: np.random.Generator) -> None:
    """Replace the tissue, and keep its noise."""
    noise = np.clip(window - ndimage.gaussian_filter(window, 1.2), -40, 40)
    mottle = ndimage.gaussian_filter(rng.standard_normal(window.shape), 1.5) * 5 * part.mottle_hu
    window += ndimage.gaussian_filter(cover, 0.55) * (np.maximum(part.hu + mottle, AIR_HU) + noise - window)
