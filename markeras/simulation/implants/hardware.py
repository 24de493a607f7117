"""Orthopaedic hardware in 3D, with sizes drawn from the ranges that catalogues list. Lengths are in mm."""

from itertools import pairwise

import numpy as np

from markeras.simulation.solids import Solid, frame, unit

Random = np.random.Generator


def wire(points: np.ndarray, radius: float, bore: float = 0) -> list[Solid]:
    """A wire or tube through the points, in short pieces so that each covers few pixels."""
    pieces = []
    for start, end in pairwise(points):
        count = int(np.linalg.norm(end - start) // max(30, 6 * radius)) + 1
        for a, b in pairwise(np.linspace(start, end, count + 1)):
            pieces.append(Solid.rod(a, b, radius, [Solid.rod(2 * a - b, 2 * b - a, bore)] if bore else []))
    return pieces + [Solid.at("ball", point, (radius,) * 3) for point in points[1:-1] if not bore]


def k_wire(tip: np.ndarray, outwards: np.ndarray, rng: Random) -> list[Solid]:
    radius = rng.choice([1.0, 1.25, 1.4, 1.6, 1.8, 2.0, 2.5]) / 2
    points = [tip, tip + outwards * rng.uniform(50, 150)]
    if rng.random() < 0.3:
        points.append(points[1] + frame(outwards, rng.normal(size=3))[0] * rng.uniform(6, 15))
    point = Solid.at("dome", tip, (radius, radius, 3 * radius), frame(-outwards))
    return [*wire(np.array(points), radius), point]


def screw(head: np.ndarray, inwards: np.ndarray, length: float, radius: float, rng: Random) -> list[Solid]:
    core = radius * rng.uniform(0.62, 0.8)
    bore = core * 0.45 if radius > 2 and rng.random() < 0.4 else 0
    axes, tip = frame(inwards, rng.normal(size=3)), head + inwards * length
    size = radius * rng.uniform(1.3, 1.7)
    socket = Solid.rod(head - inwards, head + inwards * size * 0.45, size * 0.42)
    parts = [Solid.at("dome", head, (size, size, size * 0.9), axes, [socket])]
    parts += wire(np.array([head + inwards * size * 0.7, tip]), core, bore)
    parts.append(Solid.at("dome", tip, (core, core, 1.5 * core), axes))
    pitch = radius * rng.uniform(0.6, 0.9)
    tilted = frame(inwards + axes[0] * pitch / (4 * radius))
    for along in np.arange(length * rng.choice([0.15, 0.15, 0.6]), length, pitch):
        centre = head + inwards * along
        shaft = Solid.rod(centre - 3 * inwards, centre + 3 * inwards, core)
        parts.append(Solid.at("ball", centre, (radius, radius, pitch * 0.3), tilted, [shaft]))
    return parts


def plate(joints: np.ndarray, normal: np.ndarray, width: float, thickness: float, rng: Random) -> list[Solid]:
    """A strip bent at `joints`, with a hole between each two and round ends."""
    parts = []
    hole = width * rng.uniform(0.15, 0.23) * (rng.random() < 0.9)
    slot = rng.choice([1, 1, 1.5])
    for start, end in pairwise(joints):
        across, side, along = frame(end - start, normal)
        centre, axes = (start + end) / 2, (side, along, across)
        holes = [Solid.at("cylinder", centre, (hole, hole * slot, thickness), axes)] if hole else []
        half = (width / 2, np.linalg.norm(end - start) / 2 + 0.15, thickness / 2)
        parts.append(Solid.at("box", centre, half, axes, holes))
    for end, inner in ((joints[0], joints[1]), (joints[-1], joints[-2])):
        across, side, along = frame(inner - end, normal)
        covered = Solid.at("box", end + along * width / 2, (width, width / 2, thickness), (side, along, across))
        parts.append(
            Solid.at("cylinder", end, (width / 2, width / 2.5, thickness / 2), (side, along, across), [covered])
        )
    return parts


def contoured_plate(centre: np.ndarray, axes: np.ndarray, rng: Random) -> list[Solid]:
    """A plate that thins towards its rim, with holes and screws. The first axis points away from the bone."""
    normal, side, along = axes
    half = np.array([rng.uniform(6, 20), rng.uniform(25, 80), rng.uniform(1, 3)])
    flat, columns = (side, along, normal), (-0.4, 0.4) if half[0] > 12 else (0,)
    places = [
        centre + side * across * half[0] + along * step
        for across in columns
        for step in np.arange(-0.7 * half[1], 0.7 * half[1], rng.uniform(9, 16))
    ]
    holes = [Solid.rod(place - 5 * normal, place + 5 * normal, rng.uniform(1.2, 2.6)) for place in places]
    parts = [Solid.at("ball", centre, half, flat, holes)]
    for place in places:
        if rng.random() < 0.3:
            parts += screw(place, unit(rng.normal(-normal, 0.2)), rng.uniform(18, 70), rng.uniform(1.3, 2.6), rng)
    return parts


def tool(tip: np.ndarray, outwards: np.ndarray, rng: Random) -> list[Solid]:
    """A retractor's blade, a pair of forceps, a drill in its sleeve, or a fixator's pins with their bar and clamps."""
    side, flat, _ = frame(outwards, rng.normal(size=3))
    length = rng.uniform(70, 200)
    match rng.integers(4):
        case 0:
            half = (rng.uniform(4, 22), rng.uniform(0.4, 1.5), length / 2)
            return [Solid.at("box", tip + outwards * length / 2, half, (side, flat, outwards))]
        case 1:
            spread, radius = rng.uniform(0.04, 0.25), rng.uniform(1.2, 2.5)
            arms = [unit(outwards + sign * spread * side) for sign in (-1, 1)]
            shanks = [wire(tip + 25 * outwards + np.outer((-25, length), arm), radius) for arm in arms]
            rings = [cerclage(tip + 25 * outwards + (length + 11) * arm, frame(flat), 11, rng) for arm in arms]
            return [solid for part in shanks + rings for solid in part]
        case 2:
            radius, start = rng.uniform(1, 2.5), rng.uniform(10, 50)
            sleeve = wire(tip + np.outer((start, length), outwards), radius + rng.uniform(0.7, 3), radius)
            chuck = Solid.rod(tip + outwards * length, tip + outwards * (length + 60), rng.uniform(8, 20))
            return [*wire(tip + np.outer((0, length), outwards), radius), *sleeve, chuck]
        case _:
            ends = tip + outwards * length / 2 + np.outer(np.arange(-1, 3), side) * rng.uniform(20, 45)
            radius, clamp = rng.uniform(1.5, 3), rng.uniform(5, 11, 3)
            pins = [wire(end + np.outer((-length / 2 - 30, 20), outwards), radius) for end in ends]
            clamps = [Solid.at("box", end, clamp, (side, flat, outwards)) for end in ends]
            return [*(solid for pin in pins for solid in pin), *clamps, *wire(ends[[0, -1]], rng.uniform(3, 6))]


def nail(start: np.ndarray, end: np.ndarray, rng: Random) -> list[Solid]:
    """An intramedullary nail, with locking screws through its end."""
    radius, along = rng.uniform(4, 6.5), unit(end - start)
    parts = wire(np.array([start, end]), radius, radius * rng.choice([0, 0.35, 0.5]))
    parts.append(Solid.at("dome", end, (radius, radius, radius * 1.5), frame(along)))
    for back in rng.uniform(10, 16) * np.arange(1, rng.integers(2, 5)):
        across, length = frame(along, rng.normal(size=3))[0], rng.uniform(30, 55)
        parts += screw(end - along * back - across * length / 2, across, length, rng.uniform(2, 2.5), rng)
    return parts


def knee_prosthesis(centre: np.ndarray, axes: np.ndarray, rng: Random) -> list[Solid]:
    """Two condyles above a tray with a stem."""
    front, side, up = axes
    radius, thickness = rng.uniform(22, 32), rng.uniform(4, 9)
    parts = []
    for offset in (-1, 1):
        middle = centre + side * offset * radius * 0.65 + up * radius
        angles = np.deg2rad(np.linspace(rng.uniform(-110, -80), rng.uniform(80, 130), 11))
        arc = middle + radius * (np.sin(angles)[:, None] * front - np.cos(angles)[:, None] * up)
        for a, b in pairwise(arc):
            half = (radius * rng.uniform(0.38, 0.42), thickness / 2, np.linalg.norm(b - a) / 2 + thickness * 0.17)
            parts.append(Solid.at("box", (a + b) / 2, half, frame(b - a, side)))
        parts.append(Solid.rod(middle - up * radius, middle - up * radius * 0.4, 3))
    top = centre - up * rng.uniform(10, 18)
    parts.append(Solid.at("cylinder", top, (radius * 0.85, radius * 1.2, rng.uniform(1.5, 3)), axes))
    return [*parts, Solid.rod(top, top - up * rng.uniform(25, 70), rng.uniform(5, 8))]


def hip_prosthesis(centre: np.ndarray, axes: np.ndarray, rng: Random) -> dict[str, list[Solid]]:
    """A `head` in a plastic `liner` and a `cup`, on a `stem` with its neck. The first axis points to the midline."""
    inwards, front, up = axes
    radius, neck = rng.uniform(11, 20), unit(up + inwards * rng.uniform(0.8, 1.3) + front * rng.normal(0, 0.2))
    shoulder, pole = centre - neck * rng.uniform(30, 45), frame(neck + rng.normal(0, 0.25, 3))
    head, socket = (Solid.at("ball", centre, (size,) * 3) for size in (radius, radius + rng.uniform(2, 8)))
    return {
        "head": [head],
        "liner": [Solid.at("dome", centre, socket.half_mm, pole)],
        "cup": [Solid.at("dome", centre, socket.half_mm + rng.uniform(2, 5), pole, [socket])],
        "stem": [
            Solid.rod(shoulder - neck * 5, centre, rng.uniform(5, 7.5), [head]),
            stem(shoulder, -up, inwards, rng),
        ],
    }


def stem(shoulder: np.ndarray, down: np.ndarray, inwards: np.ndarray, rng: Random) -> Solid:
    half = (rng.uniform(7, 17), rng.uniform(5.5, 9), rng.uniform(90, 140))
    return Solid.at("dome", shoulder - down * 6, half, frame(down, inwards))


def cerclage(centre: np.ndarray, axes: np.ndarray, radius: float, rng: Random) -> list[Solid]:
    angles = np.linspace(0, 2.15 * np.pi, 20)[:, None]
    return wire(
        centre + radius * (np.cos(angles) * axes[0] + np.sin(angles) * axes[1]) + angles * 0.3 * axes[2],
        rng.uniform(0.45, 0.9),
    )


def staple(centre: np.ndarray, normal: np.ndarray, rng: Random) -> list[Solid]:
    side, half = frame(normal, rng.normal(size=3))[0], rng.uniform(3, 8)
    corners = [(-half, -half), (-half, 0), (half, 0), (half, -half)]
    return wire(np.array([centre + side * a + normal * b for a, b in corners]), rng.uniform(0.35, 0.8))
