"""A CT volume as the patient of a simulated scan: where its bone and skin are, and made-up tissue to add to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from markeras.constants import AIR_HU
from markeras.errors import InputError
from markeras.simulation.materials import water_and_bone
from markeras.simulation.solids import Solid, frame, unit
from markeras.tomography.cone_projectors import Projector

_BONE_HU = 250
_SKIN_HU = -400


@dataclass(frozen=True, eq=False)
class Anatomy:
    """`hu` is indexed (z, y, x), with cubic voxels. Points are (x, y, z) in mm from its centre."""

    hu: np.ndarray
    voxel_mm: float

    @classmethod
    def resampled(cls, hu: np.ndarray, spacing_mm: tuple[float, float, float]) -> Self:
        """From voxels of any (z, y, x) spacing. Cubic interpolation keeps thick slices from showing as steps."""
        voxel_mm = max(min(spacing_mm), 0.8, max(np.multiply(hu.shape, spacing_mm)) / 400)
        hu = np.maximum(hu, AIR_HU).astype(np.float32)
        for axis, spacing in enumerate(spacing_mm):
            if abs(spacing / voxel_mm - 1) > 0.02:
                weights = ndimage.zoom(np.eye(hu.shape[axis], dtype=np.float32), (spacing / voxel_mm, 1), order=3)
                hu = np.moveaxis(np.tensordot(weights, hu, (1, axis)), 0, axis)
        return cls(np.ascontiguousarray(np.maximum(hu, AIR_HU)), float(voxel_mm))

    def cut_to_the_body(self) -> Self:
        (box,) = ndimage.find_objects(ndimage.binary_opening(self.hu[::4, ::4, ::4] > _SKIN_HU).astype(np.uint8))
        around = tuple(slice(max(4 * side.start - 8, 0), 4 * side.stop + 8) for side in box)
        return type(self)(self.hu[around], self.voxel_mm)

    @cached_property
    def projectors(self) -> list[Projector]:
        """Of the densities of water and of bone."""
        return [Projector(density, self.voxel_mm, samples_per_voxel=1.3) for density in water_and_bone(self.hu)]

    @cached_property
    def bone_mm(self) -> np.ndarray:
        index = np.argwhere(self.hu[::2, ::2, ::2] > _BONE_HU) * 2
        if not len(index):
            raise InputError(f"the volume has no bone to put implants in: no voxel is above {_BONE_HU} HU")
        return ((index - (np.array(self.hu.shape) - 1) / 2) * self.voxel_mm)[:, ::-1]

    def bone_near(self, point_mm: np.ndarray, reach_mm: float, rng: np.random.Generator) -> np.ndarray:
        """The middle of a piece of bone that lies within reach of the point, or else of the nearest."""
        some = self.bone_mm[rng.integers(len(self.bone_mm), size=2000)]
        distances = np.linalg.norm(some - point_mm, axis=1)
        chosen = rng.choice(some[distances <= max(reach_mm, distances.min())])
        return some[np.linalg.norm((some - chosen) * (1, 1, 3), axis=1) < 25].mean(axis=0)

    def cortex(self, point_mm: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Where a ray from inside a bone leaves it."""
        bone = np.flatnonzero(self._along(point_mm, direction, 45) > _BONE_HU)
        return point_mm + direction * (bone[-1] + 1 if len(bone) else 12)

    def skin(self, point_mm: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Where a ray from inside the body leaves it."""
        air = np.flatnonzero(self._along(point_mm, direction, 250) < _SKIN_HU)
        return point_mm + direction * (air[0] if len(air) else 250)

    def _along(self, point_mm: np.ndarray, direction: np.ndarray, length_mm: int) -> np.ndarray:
        points = point_mm + np.arange(length_mm)[:, None] * direction
        index = points[:, ::-1] / self.voxel_mm + (np.array(self.hu.shape) - 1) / 2
        return ndimage.map_coordinates(self.hu, index.T, order=0, cval=AIR_HU)


def made_up_body(centre_mm: np.ndarray, rng: np.random.Generator) -> list[Solid]:
    """A limb or trunk of water around the point, as analytic phantoms have it."""
    half = rng.uniform(35, 130) * np.array([1, rng.uniform(0.65, 1), rng.uniform(1, 4)])
    kind = ("cylinder", "cylinder", "ball", "ball", "box")[rng.integers(5)]
    axes = frame(rng.normal((0, 0, 1), 0.1), rng.normal(size=3))
    gas = [Solid.at("ball", rng.normal(centre_mm, 25), rng.uniform(4, 40, 3))] if rng.random() < 0.3 else []
    return [Solid.at(kind, centre_mm + rng.normal(0, 0.2, 3) * half[1], half, axes, gas)]  # type: ignore[arg-type]


def made_up_bones(centre_mm: np.ndarray, reach_mm: float, count: int, rng: np.random.Generator) -> list[Solid]:
    """Shafts, shells and lumps with the sharp edges that real bone has and a CT volume has lost."""
    bones = []
    for _ in range(count):
        centre = rng.normal(centre_mm, reach_mm / 2)
        axes = frame(rng.normal((0, 0, 1), rng.choice([0.1, 1.0])), rng.normal(size=3))
        shaft = rng.random() < 0.55
        kind = "cylinder" if shaft else "ball"
        half = rng.uniform(5, 18 if shaft else 30) * np.array(
            [1, rng.uniform(0.7, 1), rng.uniform(3, 12) if shaft else 1]
        )
        wall = rng.uniform(1, 6 if shaft else 3.5)
        marrow = np.maximum(half - (wall, wall, -1 if shaft else wall), 0.5)
        holes = [Solid.at(kind, centre, marrow, axes)] if rng.random() < 0.65 else []  # type: ignore[arg-type]
        bones.append(Solid.at(kind, centre, half, axes, holes))  # type: ignore[arg-type]
    return bones


def plastics(centre_mm: np.ndarray, reach_mm: float, rng: np.random.Generator) -> list[Solid]:
    """A table top and tubing: straight and sharp like metal, yet only as dense as water."""
    side = unit(rng.normal(size=3) * (1, 1, 0))
    half = (rng.uniform(2, 8), rng.uniform(40, 120), 200)
    things = [Solid.at("box", centre_mm + side * rng.uniform(60, 110), half, frame((0, 0, 1), side))]
    for _ in range(rng.integers(3)):
        middle, half_length = rng.normal(centre_mm, reach_mm), unit(rng.normal(size=3)) * 80
        things.append(Solid.rod(middle - half_length, middle + half_length, rng.uniform(1.5, 6)))
    return things
