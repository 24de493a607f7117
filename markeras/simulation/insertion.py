"""Put metal into clean slices, and scan them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from markeras.errors import InputError
from markeras.simulation.artifact import add_artifacts
from markeras.simulation.implants.placement import Survey
from markeras.simulation.materials import METALS
from markeras.simulation.scanner import Scanner, helical_scanner, scanner_beam
from markeras.simulation.scene import Scene, compose, fill
from markeras.simulation.shapes import Part

_PLACINGS = 20
_PLAIN_SHARE = 0.02


class Simulated(NamedTuple):
    """The scan with metal; the same without it, but with the implant's other parts; each pixel's fraction of metal."""

    artifact: np.ndarray
    clean: np.ndarray
    share: np.ndarray


def add_metal(
    hu: ArrayLike,
    pixel_mm: float,
    implant: str | ArrayLike = "ovoids",
    *,
    slice_mm: float | None = None,
    at: Sequence[float] | None = None,
    material: str = "steel",
    scanner: Scanner | None = None,
    seed: int = 0,
) -> Simulated:
    """Simulate a scan of clean CT with an implant in it.

    Parameters
    ----------
    hu : array of [rows, columns] or [slices, rows, columns]
        One axial slice, or a series in order towards the head, with the patient's back at the last rows.
    pixel_mm : float
        The size of a pixel, which is square.
    implant : str or array
        The name of a kind of implant, such as "ovoids" or "hips". Or an array of the shape of `hu`, with each pixel's
        fraction of metal from 0 to 1.
    slice_mm : float, optional
        The distance between the slices. A series needs it.
    at : sequence of float, optional
        Where a kind goes, as an index into `hu`. By default it goes to a plausible site in the middle slice.
    material : str
        The metal that fills an array's fractions. Each kind has its own metals.
    scanner : markeras.simulation.scanner.Scanner, optional
        By default a planning CT at 120 kVp. For a series it is helical, with slices as thick as their distance.
    seed : int
        Fixes the implant's sizes, its site and the noise.

    Returns
    -------
    Simulated
        Three float32 arrays of the shape of `hu`: `artifact` is the scan, `clean` the truth, and `share` the metal.

    Examples
    --------
    >>> from markeras.simulation.phantoms import pelvis
    >>> scan = markeras.add_metal(pelvis(128), 3.2, "hip")
    >>> float(scan.artifact.max()), round(float(scan.share.max()), 2)
    (3071.0, 1.0)
    """
    given, rng = np.asarray(hu, np.float32), np.random.default_rng(seed)
    if given.ndim not in (2, 3) or not given.size or not np.isfinite(given).all():
        raise InputError(f"hu must be one slice or a series of finite values; got shape {given.shape}")
    if given.ndim == 3 and not 0 < (slice_mm or 0) < np.inf:
        raise InputError(f"a series needs slice_mm, the distance between its slices; got {slice_mm}")
    clean = given.reshape(-1, *given.shape[-2:])
    scanner = scanner or (helical_scanner(slice_mm) if slice_mm else Scanner())
    if not isinstance(implant, str):
        if np.shape(implant) != given.shape:
            raise InputError(f"the implant's mask must have the shape {given.shape} of hu; got {np.shape(implant)}")
        scene = filled(clean, pixel_mm, np.reshape(implant, clean.shape), material, scanner)
    else:
        index, at_mm = float(len(clean) // 2), None
        if at is not None:
            if np.shape(at) != (given.ndim,) or not all(0 <= a <= n - 1 for a, n in zip(at, given.shape, strict=True)):
                raise InputError(f"at must be an index into hu, whose shape is {given.shape}; got {at}")
            index, at_mm = [0, *at][-3], in_slice_mm(at[-2], at[-1], clean.shape[1:], pixel_mm)
        parts = draw_implant(implant, clean[round(index)], pixel_mm, rng, at_mm)
        scene = compose(clean, pixel_mm, (np.arange(len(clean)) - index) * (slice_mm or 0), parts, scanner, rng)
    return Simulated(*(images.reshape(given.shape) for images in scan(scene, rng)))


def in_slice_mm(row: float, column: float, shape: Sequence[int], pixel_mm: float) -> tuple[float, float]:
    """A pixel's (x, y) from the middle of its slice."""
    return (column - (shape[1] - 1) / 2) * pixel_mm, (row - (shape[0] - 1) / 2) * pixel_mm


def draw_implant(
    name: str, hu: np.ndarray, pixel_mm: float, rng: Generator, at_mm: tuple[float, float] | None = None
) -> list[Part]:
    """An implant of which some metal lies in the slice, which is at height 0."""
    survey, thin = Survey(hu, pixel_mm), replace(Scanner(), slice_mm=0.5)
    for _ in range(_PLACINGS):
        parts = survey.place(name, rng, at_mm)
        if parts and (
            name == "contrast" or compose(hu[None], pixel_mm, [0], parts, thin, rng).share.max() > _PLAIN_SHARE
        ):
            return parts
    raise InputError(f"the slice shows no body with room for the implant {name}")


def filled(clean: np.ndarray, pixel_mm: float, share: np.ndarray, material: str, scanner: Scanner) -> Scene:
    if material not in METALS:
        raise InputError(f"material must be one of {', '.join(METALS)}; got {material!r}")
    if not (share.min() >= 0 and share.max() < np.inf):
        raise InputError("the implant's mask must hold fractions from 0 to 1, or 0 and whole labels")
    return fill(clean, pixel_mm, np.minimum(share, 1), material, scanner)


def scan(scene: Scene, rng: Generator) -> Simulated:
    (artifact,) = add_artifacts([scene], scanner_beam(max(scene.clean.shape[1:]), scene.pixel_mm), rng)
    return Simulated(artifact, scene.clean, scene.share)


def scan_with(
    slices: Sequence[np.ndarray] | np.ndarray, pixel_mm: float, parts: Sequence[Part], scanner: Scanner, rng: Generator
) -> Simulated:
    """Scan slices that lie side by side, with `parts` about the middle one."""
    z_mm = (np.arange(len(slices)) - len(slices) // 2) * scanner.slice_mm
    return scan(compose(np.asarray(slices), pixel_mm, z_mm, parts, scanner, rng), rng)
