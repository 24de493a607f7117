"""X-ray attenuation of tissue and implants, from the tables of Elam, Ravel and Sieber (2002) in xraydb."""

from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

from markeras.errors import InputError

with (files(__package__) / "physics.npz").open("rb") as _file:
    TABLES = dict(np.load(_file))

MATERIALS: tuple[str, ...] = tuple(TABLES["materials"].tolist())
METALS = tuple(name for name in MATERIALS if name not in ("water", "bone"))
REFERENCE_KEV = 70.0


def attenuation_per_mm(material: str, kev: ArrayLike = REFERENCE_KEV) -> np.ndarray:
    """The linear attenuation coefficient, from 10 to 150 keV."""
    if material not in MATERIALS:
        raise InputError(f"material must be one of {', '.join(MATERIALS)}; got {material!r}")
    table = TABLES["attenuation_per_mm"][MATERIALS.index(material)]
    return np.exp(np.interp(np.log(kev), np.log(TABLES["kev"]), np.log(table)))


def hounsfield(material: str) -> float:
    return float(1000 * (attenuation_per_mm(material) / attenuation_per_mm("water") - 1))


def water_and_bone(hu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split CT numbers into densities of water and of bone, each relative to the pure material.

    As in Zhang and Yu (2018), bone's fraction of the attenuation at the reference energy rises from 100 to 1500 HU.
    """
    relative = np.maximum(hu / np.float32(1000) + 1, 0)
    bone_share = np.clip((hu - np.float32(100)) / 1400, 0, 1)
    return relative * (1 - bone_share), relative * bone_share / (hounsfield("bone") / 1000 + 1)
