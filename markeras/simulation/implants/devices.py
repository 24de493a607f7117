"""Small implants, devices, metal outside the body, and things that only look like metal."""

import numpy as np
from numpy.random import Generator

from markeras.constants import AIR_HU
from markeras.simulation.draws import any_turn_rad, log_uniform, pick
from markeras.simulation.implants import hardware
from markeras.simulation.shapes import Metal, Part, Shape, Soft, ball, box, circle, ellipsoid, moved, rod, tube


def clips(rng: Generator) -> list[Part]:
    metal, spread_mm = pick(rng, titanium=3, tantalum=2, steel=2, platinum=0.5, nitinol=0.5), rng.uniform(4, 25)
    parts: list[Part] = []
    for _ in range(rng.integers(2, 12)):
        wire_mm, length_mm = rng.uniform(0.5, 2), rng.uniform(3, 11)
        legs = tube(
            [(0, 0, length_mm / 2), (0, 0, -length_mm / 2), (rng.uniform(1, 3), 0, length_mm / 2)], wire_mm / 1.4
        )
        parts.append(Metal(_scattered(legs if rng.random() < 0.4 else rod(wire_mm, length_mm), spread_mm, rng), metal))
    return parts


def fiducials(rng: Generator) -> list[Part]:
    metal, diameter_mm = pick(rng, gold=4, platinum=1), rng.uniform(0.5, 2)
    markers = (rod(diameter_mm, rng.uniform(3, 6)) for _ in range(rng.integers(2, 7)))
    return [Metal(_scattered(marker, 12, rng), metal) for marker in markers]


def fragments(rng: Generator) -> list[Part]:
    """Lumps and shells of any proportions, which stand for coils, cages and shrapnel."""
    parts: list[Part] = []
    for _ in range(rng.integers(1, 5)):
        metal = pick(
            rng, titanium=3, steel=3, copper=1, aluminium=1, silver=0.5, tantalum=0.7, platinum=0.5, tungsten=0.5
        )
        size = np.array(
            [log_uniform(rng, 2, 10 if metal in ("tantalum", "platinum", "tungsten") else 34) for _ in range(3)]
        )
        form = ellipsoid if rng.random() < 0.7 else box
        hollow = size.min() > 6 and rng.random() < 0.4
        parts.append(
            Metal(
                _scattered(form(*size) - form(*(size - rng.uniform(1, 5))) if hollow else form(*size), 20, rng), metal
            )
        )
    return parts


def wires(rng: Generator) -> list[Part]:
    """Loops round a bone, a stent, or an embolisation coil."""
    kind = pick(rng, loops=2, stent=1, coil=1)
    if kind == "loops":
        loop = tube(circle(rng.uniform(10, 35), 1.1, 1), rng.uniform(0.6, 1.6))
        return [Metal(loop.moved(0, 0, z_mm, rng.normal(0, 0.25, 3)), "steel") for z_mm in (-14, 0, 14)]
    if kind == "stent":
        across_mm = rng.uniform(5, 28)
        struts = [Metal(rod(rng.uniform(0.4, 0.7), 50).moved(x, y), "nitinol") for x, y, _ in circle(across_mm)[:-1]]
        return moved(struts, turn_rad=rng.normal(0, 0.2, 3))
    return [Metal(_scattered(tube(circle(rng.uniform(3, 8), 4, 1.5), rng.uniform(0.4, 0.8)), 2, rng), "platinum")]


def device(rng: Generator) -> list[Part]:
    """A port or a pacemaker in its pocket under the skin, which lies towards -y, and perhaps its leads."""
    across_mm, thick_mm, wall_mm = rng.uniform(14, 50), rng.uniform(6, 15), rng.uniform(0.8, 8)
    case = rod(across_mm, thick_mm, tilt_rad=np.pi / 2)
    hollow = rod(across_mm - wall_mm, max(thick_mm - wall_mm, 2), tilt_rad=np.pi / 2).moved(
        0, -float(rng.choice([0.0, thick_mm / 3]))
    )
    pocket = rod(across_mm + 6, thick_mm + rng.uniform(3, 9), tilt_rad=np.pi / 2)
    parts: list[Part] = [Soft(pocket, rng.uniform(-90, 40)), Soft(hollow - (hollow - case), rng.uniform(0, 900))]
    parts.append(Metal(case - hollow if rng.random() < 0.85 else case, pick(rng, titanium=4, steel=1)))
    if rng.random() < 0.5:
        battery = box(across_mm * 0.6, thick_mm * rng.uniform(0.2, 0.5), across_mm * 0.35).moved(0, 0, -across_mm / 6)
        parts.append(Metal(battery, pick(rng, steel=2, silver=1, copper=1)))
    for _ in range(rng.choice([0, 1, 2])):
        heading = np.cumsum(rng.normal(0, 0.35, (12, 3)), 0) + np.array([rng.choice([-1, 1]), 1, -0.6])
        path = np.cumsum(10 * heading / np.linalg.norm(heading, axis=1, keepdims=True), 0)
        lead_mm, metal = rng.uniform(0.8, 1.8), pick(rng, steel=2, cobalt_chrome=2, silver=1)
        # In lengths, because each part is cut on a fine grid around all of it.
        parts += [Metal(tube(path[first : first + 4], lead_mm), metal) for first in range(0, 9, 3)]
        parts.append(Metal(ball(lead_mm + 0.8).moved(*path[9]), "platinum"))
    return parts


def on_skin(rng: Generator) -> list[Part]:
    """A plate, a wire, markers, a stud or staples, on skin that faces -y at the origin."""
    kind, metal = pick(rng, plate=3, wire=2, markers=2, staples=1), pick(rng, steel=4, titanium=1, copper=1)
    if kind == "plate":
        thick_mm = rng.uniform(0.8, 5)
        shapes = [box(rng.uniform(8, 70), thick_mm, rng.uniform(10, 80)).moved(0, -thick_mm / 2 - rng.uniform(0, 2))]
    elif kind == "wire":
        wire_mm = rng.uniform(0.6, 4)
        shapes = [
            rod(wire_mm, 90).moved(
                0, rng.uniform(-1, 5) * (rng.random() < 0.4) - wire_mm / 2, 0, (0, rng.normal(0, 0.6), 0)
            )
        ]
    elif kind == "markers":
        metal = pick(rng, steel=2, tungsten=1, gold=1)
        shapes = [ball(rng.uniform(1.2, 4)).moved(rng.normal(0, 8), -1, rng.normal(0, 5)) for _ in range(3)]
    else:
        outwards = np.array([0, -1.0, 0])
        shapes = [Shape(hardware.staple(np.array([rng.normal(), -1, z]), outwards, rng)) for z in range(-24, 25, 8)]
    return [Metal(shape, metal) for shape in shapes]


def in_air(rng: Generator) -> list[Part]:
    """The stems of applicators, a fixator's bar, a cable or jewellery, near the origin."""
    metal, diameter_mm = pick(rng, steel=4, titanium=2, copper=1, aluminium=0.5), log_uniform(rng, 1, 11)
    if rng.random() < 0.15:
        return [
            Metal(_scattered(tube(circle(rng.uniform(12, 22)), rng.uniform(1, 3)), 1, rng), pick(rng, gold=1, silver=1))
        ]
    stem = rod(diameter_mm) - rod(diameter_mm * rng.uniform(0.3, 0.8), 210) if rng.random() < 0.4 else rod(diameter_mm)
    spots = rng.normal(0, 7, (rng.integers(1, 4), 2))
    return moved([Metal(stem.moved(x, y), metal) for x, y in spots], turn_rad=rng.normal(0, 0.25, 3))


def contrast(rng: Generator) -> list[Part]:
    """No metal: iodine, barium or cement that is as bright as metal."""
    parts: list[Part] = []
    for _ in range(rng.integers(1, 4)):
        (wide, deep), long = np.exp(rng.uniform(1, 3.2, 2)), rng.uniform(20, 120)
        x, y, z = rng.normal(0, (15, 15, 5))
        vessel = ellipsoid(wide, deep, long).moved(x, y, z, rng.normal(0, 0.5, 3))
        parts.append(Soft(vessel, rng.uniform(2000, 4200), rng.uniform(0, 500)))
    return parts


def veins(rng: Generator) -> list[Part]:
    """No metal: narrow, winding veins full of undiluted iodine, which look like clips and wires in one slice."""
    iodine_hu, spread_mm = log_uniform(rng, 2200, 6500), rng.uniform(8, 35)
    parts: list[Part] = []
    for _ in range(rng.integers(3, 12)):
        heading = np.cumsum(rng.normal(0, 0.5, (7, 3)), 0) + rng.normal(0, (1, 1, 2))
        path = np.cumsum(6 * heading / np.linalg.norm(heading, axis=1, keepdims=True), 0)
        vein = tube(path - path[3] + rng.normal(0, (spread_mm, spread_mm, 4)), log_uniform(rng, 2, 8))
        vein_hu = iodine_hu * rng.uniform(0.35, 1)
        parts.append(Soft(vein, vein_hu, vein_hu * rng.uniform(0, 0.15)))
    return parts


def in_a_fold(rng: Generator) -> list[Part]:
    """An applicator's stems in the gap between thighs or buttocks. In a scan, that gap looks like their own streak."""
    gap_mm, diameter_mm = log_uniform(rng, 2, 22), rng.uniform(2, 9)
    sides = [
        ellipsoid(wide, rng.uniform(130, 320), 2000).moved(side * (wide + gap_mm) / 2)
        for side, wide in zip((-1, 1), rng.uniform(110, 190, 2), strict=True)
    ]
    # In some, the two sides touch beyond a point.
    air = box(100, 400, 150).moved(0, float(rng.choice([0.0, rng.uniform(-200, 200)]))) - sides[0] - sides[1]
    metal, count = pick(rng, steel=3, titanium=1), rng.integers(1, 4)
    stem = rod(diameter_mm) - rod(diameter_mm * 0.6, 210) if rng.random() < 0.4 else rod(diameter_mm)
    places = (np.arange(count) - count / 2) * rng.uniform(1.2, 4) * diameter_mm + rng.normal(0, 10)
    stems = [Metal(stem.moved(rng.normal(0, gap_mm / 5), y_mm), metal) for y_mm in places]
    return moved([Soft(air, AIR_HU), *stems], turn_rad=(rng.normal(0, 0.1), 0, rng.normal(0, 0.3)))


def surprises(rng: Generator) -> list[Part]:
    """Gas, calcium and contrast where anatomy would not predict them, so that the network looks instead of guessing."""
    lumps = (ellipsoid(*np.exp(rng.uniform(1, 3.3, 3))) for _ in range(rng.integers(1, 5)))
    values = (AIR_HU, AIR_HU, rng.uniform(150, 500), rng.uniform(500, 1700))
    return [Soft(_scattered(lump, 20, rng), rng.choice(values), rng.uniform(0, 60)) for lump in lumps]


def _scattered(shape: Shape, spread_mm: float, rng: Generator) -> Shape:
    """Anywhere near the origin. Some lie flat in the slice, where their streaks are strongest."""
    tilt, _, turn = any_turn_rad(rng)
    x, y, z = rng.normal(0, (spread_mm, spread_mm, min(spread_mm / 2, 4)))
    return shape.moved(x, y, z, (np.pi / 2 if rng.random() < 0.25 else tilt, 0, turn))
