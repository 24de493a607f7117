"""Prostheses and fixations about the origin, assembled from the hardware that the C-arm's simulator also uses."""

import numpy as np
from numpy.random import Generator

from markeras.simulation.draws import pick
from markeras.simulation.implants import hardware
from markeras.simulation.shapes import Metal, Part, Shape, Soft, box, ellipsoid, moved, rod, tube
from markeras.simulation.solids import frame, unit

_ORIGIN, (_LEFT, _BACK, _UP) = np.zeros(3), np.eye(3)


def hip(rng: Generator) -> list[Part]:
    """About the head's centre, with the midline towards x."""
    pieces = {name: Shape(solids) for name, solids in hardware.hip_prosthesis(_ORIGIN, np.eye(3), rng).items()}
    parts: list[Part] = [
        Metal(pieces["head"], pick(rng, cobalt_chrome=4, titanium=2, steel=1, zirconia=1)),
        Metal(pieces["stem"], pick(rng, titanium=4, cobalt_chrome=1, steel=1)),
    ]
    if rng.random() < 0.65:
        parts += [Soft(pieces["liner"], -60), Metal(pieces["cup"], pick(rng, titanium=4, cobalt_chrome=1))]
    return parts


def knee(rng: Generator) -> list[Part]:
    axes = frame(rng.normal(_UP, 0.08), -_BACK)
    return [Metal(Shape(hardware.knee_prosthesis(_ORIGIN, axes, rng)), pick(rng, cobalt_chrome=2, titanium=1))]


def screws(rng: Generator) -> list[Part]:
    """Pedicle screws with their tulips and rods, about the middle of a vertebra's body."""
    metal, size, pitch_mm = pick(rng, titanium=4, steel=1), rng.uniform(0.6, 1.05), rng.uniform(24, 38)
    radius_mm, length_mm, toe_in = size * rng.uniform(2.6, 3.7), size * rng.uniform(40, 56), rng.uniform(0, 0.38)
    apart_mm, behind_mm, slope = size * rng.uniform(15, 27), length_mm * rng.uniform(0.65, 0.9), rng.normal(0, 0.13)
    rod_mm, tulip_mm, with_rods = rng.uniform(4, 6.5), rng.uniform(9, 14), rng.random() < 0.8
    rod_metal = metal if rng.random() < 0.7 else "cobalt-chrome"
    parts: list[Part] = []
    for side in (-1, 1) if rng.random() < 0.85 else (1,):
        seat = np.array([side * apart_mm, behind_mm + tulip_mm * 0.6, 0])
        bar = rod(rod_mm, pitch_mm * 2 + 16).moved(seat[0], seat[1], 0, (rng.normal(0, 0.05), 0, 0))
        for level in (-1, 0, 1):
            head = np.array([seat[0], behind_mm, level * pitch_mm + rng.normal(0, 1)])
            inwards = unit((-side * np.sin(toe_in), -np.cos(toe_in), slope + rng.normal(0, 0.04)))
            screw = Shape(hardware.screw(head, inwards, length_mm, radius_mm, rng))
            if with_rods:
                screw += rod(tulip_mm, tulip_mm * 1.15, tilt_rad=np.pi / 2).moved(seat[0], seat[1], head[2]) - bar
            parts.append(Metal(screw, metal))
        parts += [Metal(bar, rod_metal)] if with_rods else []
    if with_rods and rng.random() < 0.2:
        link = box(2 * apart_mm - rod_mm, 4, 5).moved(0, behind_mm + tulip_mm * 0.6, pitch_mm / 2)
        parts.append(Metal(link, metal))
    if rng.random() < 0.2:
        outer = rng.uniform((9, 18, 7), (22, 28, 13))
        parts.append(Metal((box(*outer) - box(*(outer - (4, 4, -2)))).moved(0, 0, -pitch_mm / 2), "titanium"))
    return parts


def rods(rng: Generator) -> list[Part]:
    """A pair of long spinal rods, behind a vertebra's body."""
    metal, diameter_mm = pick(rng, titanium=3, steel=3, cobalt_chrome=2), rng.uniform(3.5, 7.5)
    apart_mm, behind_mm, z_mm = rng.uniform(8, 28), rng.uniform(15, 45), np.linspace(-90, 90, 7)
    curves = [np.polyval(rng.normal(0, (0.001, 0.12, 2)), z_mm) for _ in range(2)]
    lines = (np.stack([curves[0] + side * apart_mm, curves[1] + behind_mm, z_mm], 1) for side in (-1, 1))
    return [Metal(tube(line, diameter_mm), metal) for line in lines]


def nail(rng: Generator) -> list[Part]:
    """What lies inside a long bone: a nail with its locking screws, or a prosthesis's stem, perhaps in cement."""
    metal, down = pick(rng, titanium=4, steel=2, cobalt_chrome=1), unit(rng.normal(-_UP, 0.07))
    if rng.random() < 0.45:
        return [Metal(Shape(hardware.nail(-150 * down, 35 * down, rng)), metal)]
    stem = Metal(Shape([hardware.stem(-down * rng.uniform(25, 70), down, _LEFT, rng)]), metal)
    return [Soft(ellipsoid(26, 22, 220), rng.uniform(600, 1400), 80), stem] if rng.random() < 0.25 else [stem]


def plate(rng: Generator) -> list[Part]:
    """A plate beside the origin with screws through it, or a few loose wires and screws."""
    metal = pick(rng, titanium=1, steel=1)
    if rng.random() < 0.3:
        lines = [(rng.normal(0, 6, 3), unit(rng.normal(0, (1, 1, 0.5)))) for _ in range(rng.integers(1, 4))]
        if rng.random() < 0.5:
            return [Metal(Shape(hardware.k_wire(at - 20 * out, out, rng)), metal) for at, out in lines]
        length_mm, radius_mm = rng.uniform(25, 90), rng.uniform(1.5, 3.6)
        return [
            Metal(Shape(hardware.screw(at - on * length_mm / 2, on, length_mm, radius_mm, rng)), metal)
            for at, on in lines
        ]
    width_mm = rng.uniform(8, 22)
    joints = np.arange(-3.5, 4)[:, None] * _UP * width_mm * rng.uniform(0.9, 1.3)
    parts: list[Part] = [
        Metal(Shape(hardware.plate(joints, _BACK, width_mm, width_mm * rng.uniform(0.12, 0.3), rng)), metal)
    ]
    for hole in (joints[:-1] + joints[1:])[rng.random(len(joints) - 1) < 0.6] / 2:
        screw = hardware.screw(hole, unit(rng.normal(_BACK, 0.12)), rng.uniform(16, 45), 0.8 + width_mm / 10, rng)
        parts.append(Metal(Shape(screw), metal))
    return moved(parts, 0, -rng.uniform(5, 16), 0, (rng.normal(0, 0.12), rng.normal(0, 0.12), 0))
