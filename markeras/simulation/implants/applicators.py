"""Brachytherapy hardware about the cervix or the prostate, at the origin. Its sizes are those in clinical use."""

from math import pi, radians

import numpy as np
from numpy.random import Generator

from markeras.constants import AIR_HU
from markeras.simulation.draws import any_turn_rad, pick
from markeras.simulation.shapes import Metal, Part, Shape, Soft, ball, box, circle, ellipsoid, moved, rod, tube

_STEM_MM = 170


def tandem(rng: Generator) -> list[Part]:
    cylinder = [Soft(rod(rng.uniform(20, 35), 80).moved(0, 0, -40), _plastic_hu(rng))] if rng.random() < 0.25 else []
    return _leaning([*_balloon(rng), *cylinder, *_tandem(rng, _tube_metal(rng))], rng)


def ovoids(rng: Generator, *, shielded: bool = False) -> list[Part]:
    metal, cap_mm, length_mm = _tube_metal(rng), rng.uniform(16, 30), rng.uniform(18, 30)
    channel_mm, tilt = rng.uniform(3.5, 8), radians(rng.uniform(40, 90) if rng.random() < 0.75 else rng.uniform(0, 30))
    ovoid: list[Part] = [Soft(rod(cap_mm, length_mm + 6), _plastic_hu(rng))]
    if rng.random() < 0.4:
        housing_mm = rng.uniform(9, 16)
        wall = rod(housing_mm, length_mm) - rod(housing_mm - rng.uniform(1, 5), length_mm - 2)
        ovoid.append(Metal(wall, metal))
    for end in ((-1, 1) if rng.random() < 0.75 else (rng.choice([-1, 1]),)) if shielded else ():
        across_mm, thick_mm = rng.uniform(9, 20), rng.uniform(1.5, 5)
        shield = rod(across_mm, thick_mm) - rod(across_mm * rng.uniform(0.1, 0.5))
        if rng.random() < 0.6:
            shield = (shield - box(30, 30, 30).moved(15)).moved(turn_rad=(0, 0, rng.uniform(0, 2 * pi)))
        else:
            shield = ellipsoid(rng.uniform(5, 12), rng.uniform(6, 16), thick_mm + 1)
        ovoid.append(Metal(shield.moved(0, 0, end * length_mm * rng.uniform(0.3, 0.55)), "tungsten"))
    parts, apart_mm = _balloon(rng) + _packing(rng), cap_mm / 2 + rng.uniform(1.5, 6)
    along = np.array([0, np.sin(tilt), np.cos(tilt)])
    for side in (-1, 1):
        centre = np.array([side * apart_mm, 0, rng.normal(0, 1.5)])
        parts += moved(moved(ovoid, turn_rad=(-tilt, 0, rng.normal(0, 0.08))), *centre)
        start = centre - along * length_mm / 2
        stem = [start - 4 * along - (0, 0, 5), start * (0.6, 1, 1) - (0, 0, 40), (side * 6, start[1], -_STEM_MM)]
        parts += _channel(np.array([centre + along * length_mm / 2, start, *stem])[::-1], channel_mm, metal, rng)
    return _leaning(parts + moved(_tandem(rng, metal), 0, rng.uniform(-10, 5)), rng)


def shielded_ovoids(rng: Generator) -> list[Part]:
    return ovoids(rng, shielded=True)


def ring(rng: Generator) -> list[Part]:
    metal, ring_mm, channel_mm = _tube_metal(rng), rng.uniform(24, 42), rng.uniform(3, 6.5)
    tilt = radians(rng.uniform(5, 55) if rng.random() < 0.6 else rng.uniform(0, 4))
    loop = circle(ring_mm, float(rng.choice([0.92, 1.0])))
    parts = [Soft(tube(loop, rng.uniform(9, 16)), _plastic_hu(rng)), *_channel(loop, channel_mm, metal, rng)]
    parts = moved(parts, turn_rad=(tilt, rng.normal(0, 0.04), 0))
    start = np.array([0, np.cos(tilt), np.sin(tilt)]) * ring_mm / 2 * rng.choice([-1, 1])
    parts += _channel(
        np.array([(0, start[1] / 2, -_STEM_MM), start * (1, 0.8, 1) - (0, 0, 25), start]), channel_mm, metal, rng
    )
    around = _needles(rng, circle(ring_mm + rng.uniform(6, 14))[1::3, :2]) if rng.random() < 0.35 else []
    return _balloon(rng) + _packing(rng) + parts + _tandem(rng, metal) + around


def needles(rng: Generator) -> list[Part]:
    template = _template(rng, int(rng.integers(2, 21)), rng.uniform(5, 11))
    middle = _tandem(rng, _tube_metal(rng)) if rng.random() < 0.5 else []
    return _leaning(_balloon(rng) + _needles(rng, template) + middle, rng)


def seeds(rng: Generator) -> list[Part]:
    """Strands of titanium capsules, each with a dense marker inside."""
    marker = rod(0.5, 3)
    seed: list[Part] = [Metal(rod(0.8, 4.5) - marker, "titanium"), Metal(marker, pick(rng, silver=3, gold=1))]
    return _strands(seed, int(rng.integers(3, 22)), rng)


def gold_seeds(rng: Generator) -> list[Part]:
    """Solid grains, whose streaks cross one another's."""
    grain = Metal(rod(rng.uniform(0.5, 1.2), rng.uniform(2.5, 5)), pick(rng, gold=3, platinum=1))
    return _strands([grain], int(rng.integers(4, 18)), rng) + (tandem(rng) if rng.random() < 0.3 else [])


def _strands(seed: list[Part], count: int, rng: Generator) -> list[Part]:
    parts = []
    for x, y in _template(rng, count, rng.uniform(5, 11)):
        for z in rng.uniform(-12, -3) + 10 * np.arange(rng.integers(1, 4)):
            parts += moved(seed, x, y, z, (rng.normal(0, 0.35), 0, rng.uniform(0, 2 * pi)))
    return parts


def _needles(rng: Generator, holes_mm: np.ndarray) -> list[Part]:
    metal, diameter_mm = pick(rng, steel=3, titanium=2), rng.uniform(1.1, 2.2)
    lumen_mm = diameter_mm * rng.uniform(0.5, 0.85) * (rng.random() < 0.55)
    parts: list[Part] = []
    for x, y in holes_mm:
        lean, tip_mm = np.append(rng.normal(0, 0.04, 2), 1), rng.uniform(5, 45)
        line = np.outer([-_STEM_MM, tip_mm], lean) + np.array([x, y, 0])
        parts.append(Metal(tube(line, diameter_mm, lumen_mm), metal))
    return parts


def _template(rng: Generator, count: int, pitch_mm: float) -> np.ndarray:
    """Holes of a square template, around a free middle, which needles miss by a little."""
    holes = np.array([(x, y) for x in range(-3, 4) for y in range(-3, 4) if 0 < x * x + y * y <= max(count / 2, 5)])
    return rng.permutation(holes)[:count] * pitch_mm + rng.normal(0, pitch_mm / 8, (min(count, len(holes)), 2))


def _tandem(rng: Generator, metal: str) -> list[Part]:
    """Up from between the thighs, and then curving forwards into the uterus."""
    angles = radians(rng.uniform(10, 65)) * np.array([0.2, 0.5, 0.8, 1, 1])
    steps = np.stack([0 * angles, -np.sin(angles), np.cos(angles)], 1) * rng.uniform(40, 75) / len(angles)
    path, diameter_mm = np.vstack([(0, 0, -_STEM_MM), (0, 0, 0), np.cumsum(steps, 0)]), rng.uniform(3, 8)
    flange = [Metal(rod(rng.uniform(10, 16), 3) - rod(diameter_mm), metal)] if rng.random() < 0.15 else []
    return [*_channel(path, diameter_mm, metal, rng), Metal(ball(diameter_mm).moved(*path[-1]), metal), *flange]


def _channel(path_mm: np.ndarray, diameter_mm: float, metal: str, rng: Generator) -> list[Part]:
    """A hollow source channel, perhaps with a marker wire in it."""
    if rng.random() < 0.15:
        return [Metal(tube(path_mm, diameter_mm), metal)]
    lumen_mm = max(diameter_mm * rng.uniform(0.3, 0.85), 1.4)
    parts: list[Part] = [Soft(tube(path_mm, lumen_mm), AIR_HU), Metal(tube(path_mm, diameter_mm, lumen_mm), metal)]
    if rng.random() < 0.2:
        parts.append(Metal(tube(path_mm, rng.uniform(0.5, 1.1)), pick(rng, steel=2, copper=1, tungsten=1)))
    return parts


def _leaning(parts: list[Part], rng: Generator) -> list[Part]:
    return moved(parts, turn_rad=(rng.normal(0, 0.22), rng.normal(0, 0.06), 0))


def _balloon(rng: Generator) -> list[Part]:
    """A Foley balloon with contrast, on its catheter, in front of the applicator."""
    if rng.random() < 0.6:
        return []
    catheter = [Soft(rod(5, 80), _plastic_hu(rng)), Soft(rod(2.5, 80), float(rng.choice([AIR_HU, 10.0])))]
    parts = [Soft(ball(rng.uniform(18, 28)), rng.uniform(250, 2000)), *moved(catheter, 0, 0, -25)]
    return moved(parts, rng.normal(0, 6), -rng.uniform(26, 42), rng.normal(0, 10))


def _packing(rng: Generator) -> list[Part]:
    """Gauze, dry or soaked in contrast, and pockets of air."""
    if rng.random() < 0.5:
        return []
    gauze = ellipsoid(rng.uniform(30, 65), rng.uniform(15, 45), 70).moved(0, rng.normal(3, 6), -25)
    pockets = (_pocket(rng) for _ in range(4))
    return [Soft(gauze, rng.uniform(-450, 400), rng.uniform(60, 280)), *(Soft(one, AIR_HU) for one in pockets)]


def _pocket(rng: Generator) -> Shape:
    lump, (x, y, z) = ellipsoid(*rng.uniform(2, 14, 3)), rng.normal(0, 12, 3)
    return lump.moved(x, y, z, any_turn_rad(rng))


def _tube_metal(rng: Generator) -> str:
    return pick(rng, steel=3, titanium=2)


def _plastic_hu(rng: Generator) -> float:
    return rng.uniform(80, 380)
