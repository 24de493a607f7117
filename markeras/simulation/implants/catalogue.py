"""The kinds of implant that go into CT slices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from numpy.random import Generator

from markeras.errors import InputError
from markeras.simulation.implants import applicators, dental, devices, orthopaedics
from markeras.simulation.shapes import Part

type Site = Literal["pelvis", "joint", "spine", "bone", "jaw", "tooth", "tissue", "under skin", "skin", "air"]


@dataclass(frozen=True)
class Implant:
    """`odds` is how often it is drawn. Most of it lies between the heights `span_mm` about its origin."""

    draw: Callable[[Generator], list[Part]]
    odds: float
    site: Site
    span_mm: tuple[float, float]
    most: int = 1  # how many one patient may have, each at a site of its own
    paired: bool = False


IMPLANTS = {
    "tandem": Implant(applicators.tandem, 1.5, "pelvis", (-25, 45)),
    "ovoids": Implant(applicators.ovoids, 2, "pelvis", (-14, 10)),
    "shielded-ovoids": Implant(applicators.shielded_ovoids, 2.2, "pelvis", (-8, 8)),
    "ring": Implant(applicators.ring, 1.8, "pelvis", (-6, 6)),
    "needles": Implant(applicators.needles, 1.8, "pelvis", (-20, 25)),
    "seeds": Implant(applicators.seeds, 0.6, "pelvis", (-6, 6)),
    "gold-seeds": Implant(applicators.gold_seeds, 0.6, "pelvis", (-6, 6)),
    "hip": Implant(orthopaedics.hip, 2, "joint", (-28, 18)),
    "hips": Implant(orthopaedics.hip, 1.6, "joint", (-28, 18), paired=True),
    "knee": Implant(orthopaedics.knee, 0.3, "bone", (-20, 35)),
    "screws": Implant(orthopaedics.screws, 2.6, "spine", (-5, 5)),
    "rods": Implant(orthopaedics.rods, 0.8, "spine", (-40, 40)),
    "nail": Implant(orthopaedics.nail, 0.8, "bone", (-20, 20)),
    "plate": Implant(orthopaedics.plate, 0.9, "bone", (-15, 15)),
    "fillings": Implant(dental.fillings, 1.2, "jaw", (-8, 6)),
    "crowns": Implant(dental.restoration, 0.7, "tooth", (-3, 3), most=6),
    "clips": Implant(devices.clips, 1.6, "tissue", (-3, 3)),
    "fiducials": Implant(devices.fiducials, 1.3, "tissue", (-3, 3)),
    "fragments": Implant(devices.fragments, 1.2, "tissue", (-3, 3)),
    "wires": Implant(devices.wires, 0.5, "tissue", (-3, 3)),
    "device": Implant(devices.device, 1.4, "under skin", (-12, 8)),
    "skin": Implant(devices.on_skin, 1.2, "skin", (-4, 4)),
    "outside": Implant(devices.in_air, 1.1, "air", (-5, 5)),
    "contrast": Implant(devices.contrast, 0.6, "tissue", (-8, 8)),
}


def implant_named(name: str) -> Implant:
    if name not in IMPLANTS:
        raise InputError(f"implant must be one of {', '.join(IMPLANTS)}; got {name!r}")
    return IMPLANTS[name]
