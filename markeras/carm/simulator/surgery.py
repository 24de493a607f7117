"""Put hardware in the bone, on the skin and outside the field of view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from markeras.carm.simulator.anatomy import Anatomy
from markeras.errors import InputError
from markeras.simulation.implants import hardware, orthopaedics
from markeras.simulation.shapes import Metal
from markeras.simulation.solids import Solid, frame, unit

_UP = np.array([0.0, 0.0, 1.0])
# How often each kind is drawn when none is named. T-plates never are, so they test a shape that training has not seen.
_WEIGHTS = {
    "k-wire": 5,
    "screw": 3,
    "plate": 3,
    "t-plate": 0,
    "nail": 1.5,
    "prosthesis": 1.5,
    "cerclage": 0.7,
    "skin": 2,
    "outside": 1.5,
    "contoured-plate": 1.5,
    "pedicle-screws": 1.2,
    "tool": 1.2,
}
KINDS = tuple(_WEIGHTS)


@dataclass(frozen=True)
class Implant:
    kind: str
    metal: str
    solids: tuple[Solid, ...]


@dataclass(frozen=True)
class Site:
    """The part of a patient that a scan looks at: the scanner turns about `axis`, and sees `radius_mm` around it."""

    anatomy: Anatomy
    centre_mm: np.ndarray
    axis: np.ndarray
    radius_mm: float

    def bone(self, rng: np.random.Generator) -> np.ndarray:
        return self.anatomy.bone_near(self.centre_mm, 0.7 * self.radius_mm, rng)


def draw_implants(site: Site, rng: np.random.Generator, kinds: Sequence[str] = ()) -> list[Implant]:
    """One implant of each of `kinds`, or a random few."""
    if unknown := set(kinds) - set(KINDS):
        raise InputError(f"implants: expected some of {', '.join(KINDS)}; got {', '.join(sorted(unknown))}")
    weights = np.array(list(_WEIGHTS.values()))
    kinds = kinds or rng.choice(KINDS, rng.integers(2, 7), p=weights / weights.sum()).tolist()
    implants = []
    for kind in kinds:
        metals = {"k-wire": ["steel"] * 5 + ["titanium"], "prosthesis": ["cobalt-chrome"] * 2 + ["titanium"]}
        metal = str(rng.choice(metals.get(kind, ["steel", "titanium"])))
        implants.append(Implant(kind, metal, tuple(_place(kind, site, rng))))
    return implants


def _place(kind: str, site: Site, rng: np.random.Generator) -> list[Solid]:
    bone = site.bone(rng)
    axes = frame(rng.normal(_UP, 0.08) * rng.choice([-1, 1]), rng.normal(size=3))
    outwards = unit(axes[0] + axes[2] * rng.normal(0, 0.7))
    match kind:
        case "k-wire":
            return hardware.k_wire(rng.normal(bone, 4) - outwards * rng.uniform(5, 30), outwards, rng)
        case "screw":
            head = site.anatomy.cortex(rng.normal(bone, 3), outwards) + 2 * outwards
            return hardware.screw(head, -outwards, rng.uniform(20, 70), rng.uniform(1.35, 3.65), rng)
        case "plate" | "t-plate":
            return _plate_on_bone(site.anatomy, bone, axes, rng, crossed=kind == "t-plate")
        case "nail":
            return hardware.nail(bone - axes[2] * rng.uniform(100, 200), bone + axes[2] * rng.uniform(0, 45), rng)
        case "prosthesis":
            if rng.random() < 0.6:
                return hardware.knee_prosthesis(bone, axes, rng)
            hip = hardware.hip_prosthesis(bone, axes, rng)
            return hip["head"] + hip["stem"] + (hip["cup"] if rng.random() < 0.67 else [])
        case "cerclage":
            return hardware.cerclage(bone, axes, float(np.linalg.norm(site.anatomy.cortex(bone, axes[0]) - bone)), rng)
        case "contoured-plate":
            return hardware.contoured_plate(site.anatomy.cortex(bone, axes[0]), axes, rng)
        case "pedicle-screws":
            pose = np.eye(4)
            pose[:3, :3], pose[:3, 3] = axes.T, bone
            metals = (part for part in orthopaedics.screws(rng) if isinstance(part, Metal))
            return [solid.transformed(pose) for part in metals for solid in part.shape.solids]
        case "tool":
            return hardware.tool(rng.normal(site.anatomy.cortex(bone, outwards), 10), outwards, rng)
        case "skin":
            return _on_skin(site.anatomy, bone, axes, rng)
        case _:
            return _outside(site, rng)


def _plate_on_bone(
    anatomy: Anatomy, bone: np.ndarray, axes: np.ndarray, rng: np.random.Generator, *, crossed: bool
) -> list[Solid]:
    normal, side, along = axes
    width = rng.uniform(8, 18)
    thickness, count = width * rng.uniform(0.15, 0.3), rng.integers(4, 10)
    steps = (np.arange(count + 1) - count / 2) * width * rng.uniform(1, 1.3)
    line = bone + steps[:, None] * along
    heights = [(anatomy.cortex(point, normal) - point) @ normal for point in line]
    joints = line + (np.polyval(np.polyfit(steps, heights, 2), steps) + thickness / 2)[:, None] * normal
    parts = hardware.plate(joints, normal, width, thickness, rng)
    if crossed:
        across = np.linspace(-1.6, 1.6, 4)[:, None] * width
        bar = joints[-1] + along * width / 2 + across * side - across**2 / 80 * normal
        parts += hardware.plate(bar, normal, width, thickness, rng)
    for hole in (joints[:-1] + joints[1:])[rng.random(count) < 0.5] / 2:
        inwards = unit(rng.normal(-normal, 0.1))
        parts += hardware.screw(hole - inwards * thickness * 0.6, inwards, rng.uniform(18, 45), 0.8 + width / 10, rng)
    return parts


def _on_skin(anatomy: Anatomy, bone: np.ndarray, axes: np.ndarray, rng: np.random.Generator) -> list[Solid]:
    normal, side, along = axes
    points = [anatomy.skin(bone + along * step, normal) for step in np.arange(-2, rng.integers(1, 5)) * 11]
    match rng.integers(3):
        case 0:
            return [part for point in points for part in hardware.staple(point + normal, normal, rng)]
        case 1:
            return [Solid.at("ball", rng.normal(point, 8), (rng.uniform(0.75, 4),) * 3) for point in points]
        case _:
            joints = points[2] + 3 * normal + np.arange(-3, 4)[:, None] * 13 * unit(along + side * rng.normal())
            return hardware.plate(joints, normal, rng.uniform(9, 25), rng.uniform(1, 3), rng)


def _outside(site: Site, rng: np.random.Generator) -> list[Solid]:
    """A fixator's bar, a plate or a loose screw, all of it beyond the cylinder that every view sees."""
    normal, side, along = frame(site.axis, rng.normal(size=3))
    centre = (
        site.centre_mm + normal * (site.radius_mm + rng.uniform(12, 55)) + along * rng.normal(0, site.radius_mm / 4)
    )
    direction = unit(along + side * rng.normal(0, 0.4))
    half = direction * rng.uniform(25, 55)
    match rng.integers(3):
        case 0:
            return hardware.wire(np.array([centre - half, centre + half]), rng.uniform(2, 5.5))
        case 1:
            return hardware.plate(np.linspace(centre - half, centre + half, 6), normal, 12, rng.uniform(2, 4), rng)
        case _:
            return hardware.screw(centre - half / 2, direction, rng.uniform(40, 70), rng.uniform(2.2, 3.6), rng)
