"""Put metal into clean slices, and scan them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from markeras.errors import InputError
from markeras.simulation.artifact import add_artifacts
from markeras.simulation.materials import METALS
from markeras.simulation.placement import Survey
from markeras.simulation.scanner import Scanner, scanner_beam
from markeras.simulation.scene import Metal, Part, compose
from markeras.simulation.shapes import from_mask

_PLACINGS = 20


class Simulated(NamedTuple):
    """The scan with metal; the same without it, but with the implant's other parts; each pixel's share of metal."""

    artifact: np.ndarray
    clean: np.ndarray
    share: np.ndarray


def add_metal(
    hu: ArrayLike,
    pixel_mm: float,
    implant: str | ArrayLike = "ovoids",
    *,
    material: str = "steel",
    scanner: Scanner | None = None,
    seed: int = 0,
) -> Simulated:
    """Simulate metal in one clean slice of HU. `implant` is the name of a kind, or a mask to fill with `material`."""
    clean, rng = np.asarray(hu, np.float32), np.random.default_rng(seed)
    if clean.ndim != 2 or not np.isfinite(clean).all():
        raise InputError(f"hu must be one slice of finite values; got shape {clean.shape}")
    if isinstance(implant, str):
        parts = draw_implant(implant, clean, pixel_mm, rng)
    elif np.shape(implant) == clean.shape:
        parts = fill_mask(np.asarray(implant, bool), pixel_mm, material)
    else:
        raise InputError(f"the implant's mask must have the slice's shape {clean.shape}; got {np.shape(implant)}")
    return Simulated(*(image[0] for image in scan_with([clean], pixel_mm, [parts], scanner or Scanner(), rng)))


def draw_implant(name: str, hu: np.ndarray, pixel_mm: float, rng: np.random.Generator) -> list[Part]:
    """An implant of which some metal lies in the slice."""
    survey = Survey(hu, pixel_mm)
    for _ in range(_PLACINGS):
        parts = survey.place(name, rng)
        if parts and (name == "contrast" or compose(hu, pixel_mm, parts, 1.0, rng).share.any()):
            return parts
    raise InputError(f"the slice shows no body with room for the implant {name}")


def fill_mask(mask: np.ndarray, pixel_mm: float, material: str) -> list[Part]:
    if material not in METALS:
        raise InputError(f"material must be one of {', '.join(METALS)}; got {material!r}")
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    return [Metal(from_mask(labels == label, pixel_mm), material) for label in range(1, count + 1)]


def scan_with(
    slices: Sequence[np.ndarray],
    pixel_mm: float,
    parts: Sequence[Sequence[Part]],
    scanner: Scanner,
    rng: np.random.Generator,
) -> Simulated:
    """Scan slices of one shape, each with its own parts."""
    scenes = [compose(hu, pixel_mm, own, scanner.slice_mm, rng) for hu, own in zip(slices, parts, strict=True)]
    beam = scanner_beam(max(slices[0].shape), pixel_mm)
    artifact = add_artifacts(scenes, [scanner] * len(scenes), beam, [rng] * len(scenes))
    return Simulated(np.rint(artifact), np.stack([s.clean for s in scenes]), np.stack([s.share for s in scenes]))
