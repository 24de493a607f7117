"""Teeth, and the metal in them. The bite is at the origin's height."""

import numpy as np
from numpy.random import Generator

from markeras.constants import AIR_HU
from markeras.simulation.draws import pick
from markeras.simulation.implants import hardware
from markeras.simulation.shapes import Metal, Part, Shape, Soft, ellipsoid, moved, rod, tube

_TEETH = 14


def fillings(rng: Generator) -> list[Part]:
    """Two arches with some restored teeth. Public CT has few sound teeth, so most arches bring their own."""
    along = np.linspace(-1.45, 1.45, _TEETH)
    arch = np.stack([rng.uniform(21, 31) * np.sin(along), rng.uniform(32, 48) * (0.6 - np.cos(along)), 0 * along], 1)
    enamel_hu, dentine_hu, with_teeth = rng.uniform(1800, 3600), rng.uniform(1200, 1800), rng.random() < 0.7
    parts: list[Part] = []
    if with_teeth and rng.random() < 0.5:
        parts.append(Soft(tube(arch * (0.8, 0.9, 1), rng.uniform(3, 10)), AIR_HU))
    for upper in (False, True):
        jaw: list[Part] = []
        if with_teeth:
            ridge = arch - (0, 0, rng.uniform(15, 18))
            jaw += [Soft(tube(ridge, 14), rng.uniform(900, 1500)), Soft(tube(ridge, 10), rng.uniform(250, 600), 120)]
        restored = rng.permutation(_TEETH)[: rng.integers(0 if upper else 1, 7)]
        for index, (x, y, _) in enumerate(arch):
            size = rng.uniform(6, 8, 2) + 2.3 * abs(along[index])
            tooth = _tooth(size, enamel_hu, dentine_hu) if with_teeth and rng.random() < 0.93 else []
            tooth += restoration(rng, size) if index in restored else []
            jaw += moved(tooth, x, y, -4, (0, 0, along[index]))
        parts += moved(jaw, 0, 0, rng.uniform(0, 4), (0, np.pi, 0)) if upper else jaw
    if rng.random() < 0.1:
        parts.append(Metal(tube(arch * 1.15 - (0, 0, 4), rng.uniform(0.5, 1)), "steel"))
    return moved(parts, turn_rad=(rng.normal(0, 0.2), rng.normal(0, 0.04), 0))


def restoration(rng: Generator, size_mm: np.ndarray | None = None) -> list[Part]:
    """A filling, a crown, or an implant with its crown, for a tooth whose own crown is at the origin."""
    wide, deep = rng.uniform(6.5, 11, 2) if size_mm is None else size_mm
    kind = pick(rng, filling=5, crown=3, implant=1)
    if kind == "filling":
        lump = ellipsoid(*rng.uniform(2, (wide - 1, deep - 1, 7))).moved(*rng.normal((0, 0, 1.5), 0.7))
        return [Metal(lump, pick(rng, amalgam=6, gold=1))]
    wall_mm = rng.uniform(1, 4)
    cap = ellipsoid(wide, deep, 9) - ellipsoid(wide - wall_mm, deep - wall_mm, 14).moved(0, 0, -2.5 - wall_mm / 2)
    parts: list[Part] = [Metal(cap, pick(rng, gold=2, zirconia=2, cobalt_chrome=2, silver=1))]
    if kind == "implant":
        root = hardware.screw(
            np.array([0, 0, -2.0]), np.array([0, 0, -1.0]), rng.uniform(11, 17), rng.uniform(1.7, 2.5), rng
        )
        parts.append(Metal(Shape(root), "titanium"))
    elif rng.random() < 0.3:
        parts.append(Metal(rod(rng.uniform(0.8, 1.6), 12).moved(0, 0, -6), pick(rng, steel=1, gold=1, titanium=1)))
    return parts


def _tooth(size_mm: np.ndarray, enamel_hu: float, dentine_hu: float) -> list[Part]:
    wide, deep = size_mm
    return [
        Soft(ellipsoid(wide, deep, 9), enamel_hu),
        Soft(ellipsoid(wide * 0.72, deep * 0.72, 22).moved(0, 0, -8.5), dentine_hu),
        Soft(ellipsoid(wide * 0.2, deep * 0.2, 16).moved(0, 0, -9), 300),
    ]
