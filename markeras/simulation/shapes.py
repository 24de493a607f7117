"""Shapes made of solids, and the parts of an implant that have them.

Coordinates are mm: x along a row, y down a column (towards a supine patient's back), and z towards the head.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from markeras.simulation.solids import Solid, frame, unit


@dataclass(frozen=True)
class Shape:
    """The union of some solids. `+` joins two shapes, and `-` cuts one out of another."""

    solids: Sequence[Solid]

    def __add__(self, other: "Shape") -> "Shape":
        return Shape((*self.solids, *other.solids))

    def __sub__(self, other: "Shape") -> "Shape":
        return Shape([replace(solid, holes=(*solid.holes, *other.solids)) for solid in self.solids])

    def moved(self, x_mm: float = 0, y_mm: float = 0, z_mm: float = 0, turn_rad: ArrayLike = (0, 0, 0)) -> "Shape":
        """Turned about x, then y, then z, and then shifted."""
        motion = np.eye(4)
        motion[:3, :3], motion[:3, 3] = Rotation.from_euler("xyz", turn_rad).as_matrix(), (x_mm, y_mm, z_mm)
        return Shape([solid.transformed(motion) for solid in self.solids])


@dataclass(frozen=True)
class Metal:
    shape: Shape
    material: str


@dataclass(frozen=True)
class Soft:
    """Plastic, air, packing, teeth or contrast. It belongs to the clean slice, so that no network removes it."""

    shape: Shape
    hu: float
    mottle_hu: float = 0.0


Part = Metal | Soft


def moved(
    parts: Iterable[Part], x_mm: float = 0, y_mm: float = 0, z_mm: float = 0, turn_rad: ArrayLike = (0, 0, 0)
) -> list[Part]:
    return [replace(part, shape=part.shape.moved(x_mm, y_mm, z_mm, turn_rad)) for part in parts]


def rod(diameter_mm: float, length_mm: float = 200.0, *, tilt_rad: float = 0.0) -> Shape:
    """A cylinder about the origin, which leans from the z axis towards y."""
    half = np.array([0, np.sin(tilt_rad), np.cos(tilt_rad)]) * length_mm / 2
    return Shape([Solid.rod(-half, half, diameter_mm / 2)])


def ellipsoid(x_mm: float, y_mm: float, z_mm: float) -> Shape:
    """An ellipsoid with these three diameters."""
    return Shape([Solid.at("ball", (0, 0, 0), (x_mm / 2, y_mm / 2, z_mm / 2))])


def ball(diameter_mm: float) -> Shape:
    return ellipsoid(diameter_mm, diameter_mm, diameter_mm)


def box(x_mm: float, y_mm: float, z_mm: float) -> Shape:
    return Shape([Solid.at("box", (0, 0, 0), (x_mm / 2, y_mm / 2, z_mm / 2))])


def tube(points_mm: ArrayLike, diameter_mm: float, lumen_mm: float = 0.0) -> Shape:
    """A wire, or a tube with open ends, that bends gently at the points."""
    points = np.asarray(points_mm, float)
    directions = np.array([unit(step) for step in np.diff(points, axis=0)])
    # Each piece runs on past a bend, which would otherwise gape on its outer side.
    overlap = np.pad(np.linalg.norm(np.diff(directions, axis=0), axis=1) * diameter_mm / 4, 1)
    pieces = []
    for (start, end), along, (early, late) in zip(pairwise(points), directions, pairwise(overlap), strict=True):
        start, end = start - early * along, end + late * along
        lumen = [Solid.rod(start - along, end + along, lumen_mm / 2)] if lumen_mm else []
        pieces.append(Solid.rod(start, end, diameter_mm / 2, lumen))
    return Shape(pieces)


def circle(diameter_mm: float, turns: float = 1.0, rise_mm: float = 0.0) -> np.ndarray:
    """Points round the z axis, for a `tube`: a ring, or a helix that climbs by `rise_mm` in each turn."""
    turn = np.linspace(0, turns, int(turns * max(diameter_mm * 0.7, 8)) + 2)
    return np.stack([*(wave(2 * np.pi * turn) * diameter_mm / 2 for wave in (np.sin, np.cos)), turn * rise_mm], 1)


def dome(diameter_mm: float, towards: ArrayLike) -> Shape:
    """Half a ball."""
    return Shape([Solid.at("dome", (0, 0, 0), (diameter_mm / 2,) * 3, frame(towards))])
