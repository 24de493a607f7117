"""A run of clean slices with an implant in it: what the implant's parts add to the pixels, and its metal's layers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from markeras.constants import AIR_HU
from markeras.simulation.helix import Layers
from markeras.simulation.materials import hounsfield
from markeras.simulation.scanner import Scanner
from markeras.simulation.sections import Cut, Section, cut, edges_of_pixels
from markeras.simulation.shapes import Metal, Part, Soft

_METAL_STEPS_MM = (0.12, 0.28)
_SOFT_STEP_MM = 0.4
# Metal that adds less than this to a pixel, at the rim of the slice's profile, counts as none.
_LEAST_METAL_HU = 40


@dataclass(frozen=True)
class Scene:
    """Images are [slices, rows, columns], and `clean` holds everything but the metal.

    `share` is the metal's fraction of each pixel, and `metal_hu` what that is worth. `sections` has the metal of each
    layer that holds any. Without `layers`, each slice is one layer.
    """

    clean: np.ndarray
    pixel_mm: float
    z_mm: np.ndarray
    scanner: Scanner
    share: np.ndarray
    metal_hu: np.ndarray
    sections: dict[int, Section]
    layers: Layers | None = None

    def layers_of(self, index: int) -> range:
        return self.layers.of_slice(self.z_mm[index]) if self.layers else range(index, index + 1)


def compose(
    clean: np.ndarray,
    pixel_mm: float,
    z_mm: Sequence[float] | np.ndarray,
    parts: Sequence[Part],
    scanner: Scanner,
    rng: Generator,
    *,
    within_mm: tuple[float, float] = (-np.inf, np.inf),
) -> Scene:
    """Put `parts`, cut to the heights `within_mm`, into slices of HU. Later soft parts cover earlier ones."""
    clean, heights_mm = clean.astype(np.float32), np.asarray(z_mm, float)
    metal = [part for part in parts if isinstance(part, Metal)]
    layers = Layers(scanner, _layers_per_row(metal, scanner))
    seen_by = defaultdict(list)
    for index, height_mm in enumerate(heights_mm):
        for layer, weight in zip(layers.of_slice(height_mm), layers.profile(height_mm), strict=True):
            if within_mm[0] <= layer * layers.step_mm <= within_mm[1]:
                seen_by[layer].append((index, weight))

    share, metal_hu = np.zeros_like(clean), np.zeros_like(clean)
    edges: dict[int, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for part in metal:
        step_mm = float(np.clip(min(solid.half_mm.min() for solid in part.shape.solids) / 5, *_METAL_STEPS_MM))
        (low_mm, high_mm), value = _heights_mm(part), hounsfield(part.material)
        for layer in (layer for layer in seen_by if low_mm < layer * layers.step_mm < high_mm):
            if section := cut(part.shape, layer * layers.step_mm, step_mm):
                edges[layer][part.material].append(section.edges())
                window, cover = _on_pixels(section, clean.shape[1:], pixel_mm)
                for index, weight in seen_by[layer]:
                    share[index][window] += weight * cover
                    metal_hu[index][window] += weight * value * cover
    for soft in (part for part in parts if isinstance(part, Soft)):
        for image, height_mm in zip(clean, heights_mm, strict=True):
            if within_mm[0] <= height_mm <= within_mm[1]:
                _paint(image, pixel_mm, height_mm + np.array([-1, 0, 1]) * scanner.slice_mm / 3, soft, rng)
    share = np.minimum(share, 1) * (metal_hu >= _LEAST_METAL_HU)
    sections = {layer: {name: np.vstack(some) for name, some in own.items()} for layer, own in edges.items()}
    return Scene(clean, pixel_mm, heights_mm, scanner, share, metal_hu, sections, layers)


def fill(clean: np.ndarray, pixel_mm: float, share: np.ndarray, material: str, scanner: Scanner) -> Scene:
    """Put metal into slices by each pixel's `share` of it. That already holds the slice's profile."""
    share = share.astype(np.float32)
    sections = {index: {material: edges_of_pixels(one, pixel_mm)} for index, one in enumerate(share) if one.any()}
    heights_mm = np.arange(len(clean), dtype=float)
    return Scene(clean.astype(np.float32), pixel_mm, heights_mm, scanner, share, share * hounsfield(material), sections)


def _layers_per_row(metal: Sequence[Metal], scanner: Scanner) -> int:
    """Enough for a few to pass through the flattest piece."""
    flattest_mm = min((np.ptp(solid.corners_mm[:, 2]) for part in metal for solid in part.shape.solids), default=np.inf)
    return int(np.clip(np.ceil(3 * scanner.row_mm / flattest_mm), 2, 5))


def _heights_mm(part: Part) -> tuple[float, float]:
    heights = np.concatenate([solid.corners_mm[:, 2] for solid in part.shape.solids])
    return heights.min(), heights.max()


def _on_pixels(section: Cut, shape: tuple[int, ...], pixel_mm: float) -> tuple[tuple[slice, slice], np.ndarray]:
    """The pixels near a cut, and the fraction of each that it covers."""
    (rows, down), (columns, across) = (
        _pixel_weights(fine, section.step_mm, count, pixel_mm)
        for fine, count in zip((section.y_mm, section.x_mm), shape, strict=True)
    )
    return (rows, columns), down @ section.cover() @ across.T


def _pixel_weights(fine_mm: np.ndarray, step_mm: float, count: int, pixel_mm: float) -> tuple[slice, np.ndarray]:
    """The pixels near a fine grid along one axis, and the fraction of each that each fine cell covers."""
    position, half = fine_mm / pixel_mm + (count - 1) / 2, step_mm / pixel_mm / 2
    first, last = (min(max(int(end), 0), count) for end in (position[0] - 3, position[-1] + 5))
    pixels = np.arange(first, last)[:, None]
    overlap = np.minimum(position + half, pixels + 0.5) - np.maximum(position - half, pixels - 0.5)
    return slice(first, last), np.maximum(overlap, 0).astype(np.float32)


def _paint(image: np.ndarray, pixel_mm: float, heights_mm: np.ndarray, part: Soft, rng: Generator) -> None:
    """Replace the tissue by the part's mean over some heights, and keep its noise."""
    low_mm, high_mm = _heights_mm(part)
    cuts = (cut(part.shape, z_mm, _SOFT_STEP_MM) for z_mm in heights_mm if low_mm < z_mm < high_mm)
    covers = [_on_pixels(section, image.shape, pixel_mm) for section in cuts if section]
    if not any(cover.any() for _, cover in covers):
        return
    whole = np.zeros_like(image)
    for pixels, cover in covers:
        whole[pixels] += cover / len(heights_mm)
    around = tuple(
        slice(min(p[axis].start for p, _ in covers), max(p[axis].stop for p, _ in covers)) for axis in (0, 1)
    )
    window = image[around]
    noise = np.clip(window - ndimage.gaussian_filter(window, 1.2), -40, 40)
    mottle = (
        ndimage.gaussian_filter(rng.standard_normal(window.shape), 1.5) * 5 * part.mottle_hu if part.mottle_hu else 0
    )
    window += ndimage.gaussian_filter(whole[around], 0.55) * (np.maximum(part.hu + mottle, AIR_HU) + noise - window)
