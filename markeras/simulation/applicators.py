"""Brachytherapy hardware about the origin, with y towards the back. Sizes are drawn from those in clinical use."""

from math import pi, radians

import numpy as np
from numpy.random import Generator

from markeras.constants import AIR_HU
from markeras.simulation.draws import pick
from markeras.simulation.scene import Metal, Part, Soft, moved
from markeras.simulation.shapes import Solid, ball, ellipsoid, rod, torus

# The shapes are a cut through the hardware at a random height, so one draw need not show every part.


def scattered(solid: Solid, spread_mm: float, rng: Generator) -> Solid:
    return solid.moved(rng.normal(0, spread_mm), rng.normal(0, spread_mm), rng.uniform(0, pi))


def tandem(rng: Generator) -> list[Part]:
    sheath: list[Part] = []
    if rng.random() < 0.25:
        sheath = [*_packing(rng), Soft(rod(rng.uniform(20, 35)), _plastic_hu(rng))]
    return _balloon(rng) + sheath + _tandem(rng, _tube_metal(rng))


def ovoids(rng: Generator, *, shielded: bool = False) -> list[Part]:
    metal, plastic_hu = _tube_metal(rng), _plastic_hu(rng)
    cap_mm, tilt = rng.uniform(16, 30), radians(rng.uniform(40, 88) if rng.random() < 0.6 else rng.uniform(0, 30))
    ovoid: list[Part] = [Soft(rod(cap_mm, 32, tilt_rad=tilt), plastic_hu)]
    ovoid += _tube(rng, metal, rng.uniform(3.5, 8), rng.uniform(18, 30), tilt)
    if rng.random() < 0.35:
        housing_mm = rng.uniform(10, 16)
        wall = rod(housing_mm, 28, tilt_rad=tilt) - rod(housing_mm - rng.uniform(1, 3), 26, tilt_rad=tilt)
        ovoid.append(Metal(wall, metal))
    if shielded:
        outer_mm = rng.uniform(9, 16)
        half_disc = rod(outer_mm) - rod(outer_mm * rng.uniform(0.3, 0.7))
        slab = ellipsoid(rng.uniform(6, 13), rng.uniform(2, 6), 30)
        for end in (-1, 1) if rng.random() < 0.5 else (rng.choice([-1, 1]),):
            shield = half_disc.halved(end * rng.uniform(0, pi / 2), rng.uniform(0, 2)) if rng.random() < 0.6 else slab
            ovoid.append(Metal(shield.moved(0, end * rng.uniform(0, 12)), "tungsten"))
    apart_mm = cap_mm / 2 + rng.uniform(1.5, 6)
    pair = [*moved(ovoid, apart_mm, 0, rng.normal(0, 0.1)), *moved(ovoid, -apart_mm, 0, pi + rng.normal(0, 0.1))]
    return _balloon(rng) + _packing(rng) + pair + moved(_tandem(rng, metal), 0, rng.uniform(-12, 6))


def shielded_ovoids(rng: Generator) -> list[Part]:
    return ovoids(rng, shielded=True)


def ring(rng: Generator) -> list[Part]:
    metal, ring_mm, tube_mm = _tube_metal(rng), rng.uniform(24, 36), rng.uniform(3, 6)
    tilt = radians(rng.uniform(0, 50) if rng.random() < 0.6 else rng.uniform(0, 5))
    z_mm = rng.uniform(-1, 1) * (ring_mm / 2 * np.sin(tilt) + tube_mm / 4)
    cap, tube, lumen = (
        torus(ring_mm, diameter_mm, tilt_rad=tilt, z_mm=z_mm)
        for diameter_mm in (rng.uniform(9, 16), tube_mm, tube_mm * rng.uniform(0.3, 0.8))
    )
    parts: list[Part] = [Soft(cap, _plastic_hu(rng)), Soft(lumen, AIR_HU), Metal(tube - lumen, metal)]
    return _balloon(rng) + _packing(rng) + parts + _tandem(rng, metal)


def needles(rng: Generator) -> list[Part]:
    metal, diameter_mm = pick(rng, steel=3, titanium=2), rng.uniform(1.2, 2.2)
    needle = rod(diameter_mm, tilt_rad=radians(rng.uniform(0, 30)))
    parts: list[Part] = [Metal(needle, metal)]
    if rng.random() < 0.5:
        lumen = rod(diameter_mm * rng.uniform(0.5, 0.8))
        parts = [Soft(lumen, AIR_HU), Metal(needle - lumen, metal)]
    template = _template(rng, int(rng.integers(2, 21)), rng.uniform(5, 11))
    middle = _tandem(rng, _tube_metal(rng)) if rng.random() < 0.5 else []
    return _balloon(rng) + [part for x, y in template for part in moved(parts, x, y)] + middle


def seeds(rng: Generator) -> list[Part]:
    parts: list[Part] = []
    core = pick(rng, silver=3, gold=1)
    for x, y in _template(rng, int(rng.integers(3, 25)), rng.uniform(5, 9)):
        pose = {"tilt_rad": abs(rng.normal(0, 0.4)), "z_mm": rng.uniform(-2.5, 2.5)}
        marker = rod(0.5, 3, **pose)
        seed = [Metal(rod(0.8, 4.5, **pose) - marker, "titanium"), Metal(marker, core)]
        parts += moved(seed, x, y, rng.uniform(0, 2 * pi))
    return parts


def gold_seeds(rng: Generator) -> list[Part]:
    """Solid grains, whose streaks cross one another's."""
    metal, diameter_mm = pick(rng, gold=3, platinum=1), rng.uniform(0.5, 1.2)
    grains: list[Part] = []
    for x, y in _template(rng, int(rng.integers(4, 21)), rng.uniform(5, 12)):
        grain = rod(diameter_mm, rng.uniform(2.5, 5), tilt_rad=abs(rng.normal(0, 0.4)))
        grains.append(Metal(grain.moved(x, y, rng.uniform(0, pi)), metal))
    return grains + (_tandem(rng, _tube_metal(rng)) if rng.random() < 0.3 else [])


def _template(rng: Generator, count: int, pitch_mm: float) -> np.ndarray:
    """Holes of a square template, around a free middle, which needles miss by a little."""
    holes = np.array([(x, y) for x in range(-3, 4) for y in range(-3, 4) if 0 < x * x + y * y <= max(count / 2, 5)])
    return rng.permutation(holes)[:count] * pitch_mm + rng.normal(0, pitch_mm / 8, (min(count, len(holes)), 2))


def _tandem(rng: Generator, metal: str) -> list[Part]:
    return _tube(rng, metal, rng.uniform(3, 8), 200, radians(min(abs(rng.normal(0, 30)), 70)))


def _tube(rng: Generator, metal: str, diameter_mm: float, length_mm: float, tilt_rad: float) -> list[Part]:
    """A hollow source channel, perhaps with a marker wire in it."""
    lumen_mm = max(diameter_mm * rng.uniform(0.3, 0.8), 1.4)
    lumen = rod(lumen_mm, length_mm - 2, tilt_rad=tilt_rad)
    parts: list[Part] = [Soft(lumen, AIR_HU), Metal(rod(diameter_mm, length_mm, tilt_rad=tilt_rad) - lumen, metal)]
    if rng.random() < 0.3:
        wire = rod(rng.uniform(0.5, 1.1), length_mm - 2, tilt_rad=tilt_rad)
        parts.append(Metal(wire, pick(rng, steel=2, copper=1, tungsten=1)))
    return parts


def _balloon(rng: Generator) -> list[Part]:
    """A Foley balloon with contrast, on its catheter, in front of the applicator."""
    if rng.random() < 0.6:
        return []
    balloon = Soft(ball(rng.uniform(18, 28), above_mm=rng.uniform(0, 7)), rng.uniform(250, 2000))
    parts: list[Part] = [balloon, Soft(rod(5), _plastic_hu(rng)), Soft(rod(2.5), rng.choice([AIR_HU, 10]))]
    return moved(parts, rng.normal(0, 6), -rng.uniform(26, 42))


def _packing(rng: Generator) -> list[Part]:
    """Gauze, dry or soaked in contrast, and pockets of air."""
    if rng.random() < 0.4:
        return []
    gauze = ellipsoid(rng.uniform(30, 65), rng.uniform(15, 45), 80).moved(0, rng.normal(3, 6))
    parts: list[Part] = [Soft(gauze, rng.uniform(-450, 400), rng.uniform(60, 280))]
    for _ in range(rng.integers(4)):
        pocket = scattered(ellipsoid(*rng.uniform(2, 12, 3)), 12, rng)
        parts.append(Soft(pocket, AIR_HU))
    return parts


def _tube_metal(rng: Generator) -> str:
    return pick(rng, steel=3, titanium=2)


def _plastic_hu(rng: Generator) -> float:
    return rng.uniform(80, 380)
