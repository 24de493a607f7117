"""Implants of every kind."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi, radians

import numpy as np
from numpy.random import Generator

from markeras.simulation import applicators
from markeras.simulation.applicators import scattered
from markeras.simulation.draws import log_uniform, pick
from markeras.simulation.scene import Metal, Part, Soft, moved
from markeras.simulation.shapes import Solid, ball, bar, ellipsoid, rod


def hip(rng: Generator) -> list[Part]:
    if rng.random() < 0.35:
        stem = ellipsoid(rng.uniform(10, 34), rng.uniform(9, 18), 200)
        cement: list[Part] = [Soft(rod(24), rng.uniform(600, 1400), 80)] if rng.random() < 0.25 else []
        return [*cement, Metal(stem, pick(rng, titanium=3, cobalt_chrome=2, steel=1))]
    head_mm = rng.uniform(22, 40) if rng.random() < 0.85 else rng.uniform(40, 50)
    above_mm, facing = rng.uniform(0, 0.4) * head_mm, rng.uniform(0, 2 * pi)
    head = ball(head_mm, above_mm=above_mm)
    parts: list[Part] = [Metal(head, pick(rng, cobalt_chrome=4, titanium=2, steel=1, zirconia=1))]
    if rng.random() < 0.65:
        liner_mm, opening_mm = head_mm + rng.uniform(4, 16), -rng.uniform(0, 1.2) * head_mm / 2
        liner, cup = (ball(size, above_mm=above_mm) for size in (liner_mm, liner_mm + rng.uniform(4, 9)))
        parts.append(Soft(liner.halved(facing, opening_mm), -60))
        parts.append(Metal((cup - liner).halved(facing, opening_mm), pick(rng, titanium=4, cobalt_chrome=1)))
    if rng.random() < 0.25:
        neck = rod(rng.uniform(11, 15), 45, tilt_rad=radians(rng.uniform(45, 85))).moved(0, head_mm / 2 + 5)
        parts.append(Metal((neck - head).moved(0, 0, facing + pi / 2), pick(rng, titanium=2, cobalt_chrome=1)))
    return parts


def screws(rng: Generator) -> list[Part]:
    metal, diameter_mm, length_mm = pick(rng, titanium=3, steel=1), rng.uniform(3.5, 7.5), rng.uniform(22, 52)
    apart_mm, toe_in = rng.uniform(9, 20), rng.uniform(0, 0.35)
    parts: list[Part] = []
    for side in (-1, 1) if rng.random() < 0.8 else (1,):
        pose = {"tilt_rad": radians(90 - abs(rng.normal(0, 9))), "z_mm": rng.normal(0, 0.2) * diameter_mm}
        shaft = rod(diameter_mm, length_mm, thread_mm=rng.uniform(0, 0.15) * diameter_mm, **pose)
        screw = [Metal(shaft, metal)]
        if rng.random() < 0.6:
            head = bar(rng.uniform(8, 13), rng.uniform(8, 14)) if rng.random() < 0.5 else rod(rng.uniform(6, 12))
            screw.append(Metal(head.moved(0, length_mm / 2 + 3) - shaft, metal))
        parts += moved(screw, side * apart_mm, 0, -side * toe_in)
    return parts


def rods(rng: Generator) -> list[Part]:
    """A pair of spinal rods, a nail or a plate."""
    metal, shape = pick(rng, titanium=3, steel=3, cobalt_chrome=2), pick(rng, pair=5, nail=1, plate=1)
    if shape == "nail":
        return [Metal(rod(rng.uniform(8, 14)) - rod(rng.uniform(2, 5)), metal)]
    if shape == "plate":
        return [Metal(bar(rng.uniform(8, 24), rng.uniform(1.5, 6)), metal)]
    diameter_mm, apart_mm = rng.uniform(3.5, 7.5), rng.uniform(8, 28)
    tilted = (rod(diameter_mm, tilt_rad=abs(rng.normal(0, 0.25))).moved(side * apart_mm, 0) for side in (-1, 1))
    return [Metal(solid, metal) for solid in tilted]


def fillings(rng: Generator) -> list[Part]:
    parts: list[Part] = []
    wide_mm, deep_mm, enamel_hu = rng.uniform(20, 30), rng.uniform(30, 48), rng.uniform(1700, 3000)
    filled, with_teeth = rng.permutation(14)[: rng.integers(1, 8)], rng.random() < 0.5
    for index, along in enumerate(np.linspace(-1.45, 1.45, 14)):
        size = rng.uniform(6.5, 10.5, 2)
        crown = _lump(size, 14)
        tooth: list[Part] = [Soft(crown, enamel_hu), Soft(_lump(size * 0.6, 12), 1400)] if with_teeth else []
        if index in filled:
            filling = _lump(rng.uniform(2, 8, 2), rng.uniform(3, 12), above_mm=rng.normal(0, 1))
            solid = filling if rng.random() < 0.7 else crown - _lump(size - rng.uniform(1.2, 3), 12)
            tooth.append(Metal(solid, pick(rng, amalgam=6, gold=1, zirconia=1, cobalt_chrome=1, titanium=1)))
        parts += moved(tooth, wide_mm * np.sin(along), deep_mm * (0.6 - np.cos(along)), rng.uniform(0, pi))
    return parts


def clips(rng: Generator) -> list[Part]:
    metal, spread_mm = pick(rng, titanium=3, tantalum=2, steel=2, platinum=0.5, nitinol=0.5), rng.uniform(4, 25)
    parts: list[Part] = []
    for _ in range(rng.integers(1, 9)):
        tilt = np.arccos(rng.random()) if rng.random() < 0.6 else pi / 2
        clip = rod(rng.uniform(0.6, 2), rng.uniform(3, 11), tilt_rad=tilt, z_mm=rng.normal(0, 0.3))
        parts.append(Metal(scattered(clip, spread_mm, rng), metal))
    return parts


def fiducials(rng: Generator) -> list[Part]:
    metal, diameter_mm = pick(rng, gold=4, platinum=1), rng.uniform(0.7, 2)
    markers = (rod(diameter_mm, rng.uniform(3, 6), tilt_rad=np.arccos(rng.random())) for _ in range(rng.integers(1, 5)))
    return [Metal(scattered(marker, 11, rng), metal) for marker in markers]


def fragments(rng: Generator) -> list[Part]:
    """Lumps and shells of any proportions, which stand for coils, cages and shrapnel."""
    parts: list[Part] = []
    for _ in range(rng.integers(1, 4)):
        metal = pick(rng, titanium=3, steel=3, copper=1, aluminium=1, silver=0.5, tantalum=0.5, platinum=0.5)
        size = np.array([log_uniform(rng, 2, 9 if metal in ("tantalum", "platinum") else 32) for _ in range(2)])
        solid = _lump(size, 40) if rng.random() < 0.7 else bar(*size)
        if size.min() > 6 and rng.random() < 0.4:
            solid -= _lump(size - rng.uniform(1, 5), 40)
        parts.append(Metal(scattered(solid, 25, rng), metal))
    return parts


def device(rng: Generator) -> list[Part]:
    """A port, a pacemaker or a plate, in its pocket just under the skin."""
    size = np.array([rng.uniform(10, 45), rng.uniform(4, 16)])
    inner = np.maximum(size - rng.uniform(1.5, 9), 1)
    boxy = rng.random() < 0.6
    case, hollow = (bar(*across) if boxy else _lump(across, 200) for across in (size, inner))
    pocket = _lump(size * (1.42 if boxy else 1) + rng.uniform(3, 9), 200)
    parts: list[Part] = [Soft(pocket, rng.uniform(-90, 40))]
    if rng.random() < 0.7:
        hollow = hollow.moved(0, rng.choice([0, -1, 1]) * size[1] / 3)
        parts.append(Soft(hollow - (hollow - case), rng.uniform(0, 400)))
        case -= hollow
    return [*parts, Metal(case, pick(rng, titanium=4, steel=2))]


def contrast(rng: Generator) -> list[Part]:
    """No metal: iodine, barium or enamel that is as bright as metal."""
    vessels = (_lump(np.exp(rng.uniform(1, 3.2, 2)), 40) for _ in range(rng.integers(1, 4)))
    return [Soft(scattered(vessel, 15, rng), rng.uniform(2300, 4200), rng.uniform(0, 500)) for vessel in vessels]


def _lump(across_mm: np.ndarray, z_mm: float, above_mm: float = 0.0) -> Solid:
    return ellipsoid(across_mm[0], across_mm[1], z_mm, above_mm=above_mm)


@dataclass(frozen=True)
class Implant:
    """`odds` is how often it is drawn. It goes at least `depth_mm` deep, or under the skin at most that deep."""

    draw: Callable[[Generator], list[Part]]
    odds: float
    depth_mm: float
    midline: bool = False
    in_bone: bool = False
    under_skin: bool = False
    joint: bool = False


IMPLANTS = {
    "tandem": Implant(applicators.tandem, 2, 60, midline=True),
    "ovoids": Implant(applicators.ovoids, 2, 60, midline=True),
    "shielded-ovoids": Implant(applicators.shielded_ovoids, 1.8, 60, midline=True),
    "ring": Implant(applicators.ring, 1.5, 60, midline=True),
    "needles": Implant(applicators.needles, 2, 55, midline=True),
    "seeds": Implant(applicators.seeds, 0.7, 50, midline=True),
    "hip": Implant(hip, 2, 35, in_bone=True, joint=True),
    "hips": Implant(hip, 1.5, 35, in_bone=True, joint=True),
    "screws": Implant(screws, 1.7, 35, midline=True, in_bone=True),
    "rods": Implant(rods, 1.5, 20, midline=True, in_bone=True),
    "fillings": Implant(fillings, 1.5, 40, midline=True, in_bone=True),
    "clips": Implant(clips, 1.5, 30),
    "fiducials": Implant(fiducials, 1, 35),
    "fragments": Implant(fragments, 1.5, 12),
    "contrast": Implant(contrast, 0.6, 25),
    "gold-seeds": Implant(applicators.gold_seeds, 0.7, 45),
    "device": Implant(device, 2, 14, under_skin=True),
}
