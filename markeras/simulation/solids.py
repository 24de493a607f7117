"""Boxes, cylinders and ellipsoids with holes: the length of each ray inside them, and their cut through a plane."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

_CORNERS = np.array([[x, y, z, 1.0] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]).T
_EDGES = np.array([(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit]).T


def unit(vector: ArrayLike) -> np.ndarray:
    return np.asarray(vector, float) / np.linalg.norm(vector)


def frame(along: ArrayLike, towards: ArrayLike = (0.36, 0.8, 0.48)) -> np.ndarray:
    """Three orthonormal rows: the last is `along`, and the first is as near to `towards` as it can be."""
    third = unit(along)
    first = unit(towards - np.dot(towards, third) * third + 1e-9 * third[[1, 2, 0]])
    return np.array([first, np.cross(third, first), third])


@dataclass(frozen=True, eq=False)
class Solid:
    """A shape within -1..1 on each axis, placed by `pose`. Its `holes` must not overlap each other inside it."""

    kind: Literal["box", "cylinder", "ball", "dome"]
    pose: np.ndarray
    holes: tuple["Solid", ...] = ()

    @staticmethod
    def at(
        kind: Literal["box", "cylinder", "ball", "dome"],
        centre_mm: ArrayLike,
        half_mm: ArrayLike,
        axes: ArrayLike = ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
        holes: Iterable["Solid"] = (),
    ) -> "Solid":
        """`half_mm` are half the sizes along the rows of `axes`. Cylinders and domes stand along the last row."""
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = np.transpose(axes) * np.asarray(half_mm), centre_mm
        return Solid(kind, pose, tuple(holes))

    @staticmethod
    def rod(start_mm: ArrayLike, end_mm: ArrayLike, radius_mm: float, holes: Iterable["Solid"] = ()) -> "Solid":
        half = np.subtract(end_mm, start_mm) / 2
        return Solid.at(
            "cylinder", np.add(start_mm, half), (radius_mm, radius_mm, float(np.linalg.norm(half))), frame(half), holes
        )

    def transformed(self, motion: np.ndarray) -> "Solid":
        return Solid(self.kind, motion @ self.pose, tuple(hole.transformed(motion) for hole in self.holes))

    @cached_property
    def corners_mm(self) -> np.ndarray:
        """[8, 3]: the box around it."""
        return (self.pose @ _CORNERS)[:3].T

    @cached_property
    def half_mm(self) -> np.ndarray:
        return np.linalg.norm(self.pose[:3, :3], axis=0)

    def outline_of_box_mm(self, z_mm: float) -> np.ndarray:
        """The points (x, y) at which the edges of its box cross a plane. There are none if it misses the plane."""
        start, end = self.corners_mm[_EDGES]
        crossing = (start[:, 2] <= z_mm) != (end[:, 2] <= z_mm)
        start, step = start[crossing], (end - start)[crossing]
        return start[:, :2] + step[:, :2] * ((z_mm - start[:, 2]) / step[:, 2])[:, None]

    def distance_mm(self, x_mm: np.ndarray, y_mm: np.ndarray, z_mm: float) -> np.ndarray:
        """About the distance to its surface, and negative inside."""
        u, v, w = (a * x_mm + (b * y_mm + (c * z_mm + d)) for a, b, c, d in self._inverse)
        wide, deep, tall = self.half_mm.tolist()
        if self.kind == "box":
            sides = [(abs(u) - 1) * wide, (abs(v) - 1) * deep, (abs(w) - 1) * tall]
        elif self.kind == "cylinder":
            sides = [(np.sqrt(u * u + v * v) - 1) * min(wide, deep), (abs(w) - 1) * tall]
        else:
            sides = [(np.sqrt(u * u + v * v + w * w) - 1) * min(wide, deep, tall)]
            sides += [-w * tall] if self.kind == "dome" else []
        return reduce(np.maximum, sides + [-hole.distance_mm(x_mm, y_mm, z_mm) for hole in self.holes])

    @cached_property
    def _inverse(self) -> list[list[float]]:
        return np.linalg.inv(self.pose)[:3].tolist()


def path_lengths_mm(
    solids: Iterable[Solid], matrix: np.ndarray, shape: tuple[int, int], samples: int = 1
) -> np.ndarray:
    """The length of each ray of one cone-beam view inside `solids`, for `samples` x `samples` rays a pixel."""
    finer = np.array([[samples, 0, (samples - 1) / 2], [0, samples, (samples - 1) / 2], [0, 0, 1]]) @ matrix
    rays = np.linalg.inv(finer[:, :3])
    source = np.append(-rays @ finer[:, 3], 1)
    lengths = np.zeros((shape[0] * samples, shape[1] * samples), np.float32)
    for solid in solids:
        corners = finer @ solid.pose @ _CORNERS
        if corners[2].min() <= 0:
            continue
        pixels = corners[:2] / corners[2]
        left, top = np.maximum(np.ceil(pixels.min(axis=1)), 0).astype(int)
        right, bottom = np.minimum(np.floor(pixels.max(axis=1)) + 1, lengths.shape[::-1]).astype(int)
        if left >= right or top >= bottom:
            continue
        u, v = np.arange(left, right, dtype=np.float32)[None], np.arange(top, bottom, dtype=np.float32)[:, None]
        depth = corners[2].mean()
        enter, leave = _crossing(solid, source, rays, u, v, depth)
        inside = np.maximum(leave - enter, 0)
        for hole in solid.holes:
            hole_enter, hole_leave = _crossing(hole, source, rays, u, v, depth)
            inside -= np.maximum(np.minimum(leave, hole_leave) - np.maximum(enter, hole_enter), 0)
        step_mm = np.sqrt(sum((a * u + (b * v + c)) ** 2 for a, b, c in rays.astype(np.float32)))
        lengths[top:bottom, left:right] += np.maximum(inside, 0) * step_mm
    return lengths


def _crossing(
    solid: Solid, source: np.ndarray, rays: np.ndarray, u: np.ndarray, v: np.ndarray, depth: float
) -> tuple[np.ndarray, np.ndarray]:
    """Where rays enter and leave the solid, counted from `depth`: near to it, float32 is precise enough."""
    inverse = np.linalg.inv(solid.pose)
    local = inverse[:3, :3] @ rays
    starts = depth * local
    starts[:, 2] += inverse[:3] @ source
    start = [a * u + (b * v + c) for a, b, c in starts.astype(np.float32)]
    step = [a * u + (b * v + c) for a, b, c in local.astype(np.float32)]
    round_axes = {"box": 0, "cylinder": 2, "ball": 3, "dome": 3}[solid.kind]
    enter, leave = np.full_like(start[0], -1e3), np.full_like(start[0], 1e3)
    if round_axes:
        speed = sum(step[k] ** 2 for k in range(round_axes)) + 1e-12
        nearest = -sum(start[k] * step[k] for k in range(round_axes)) / speed
        miss = sum((start[k] + nearest * step[k]) ** 2 for k in range(round_axes))
        half = np.sqrt(np.maximum(1 - miss, 0) / speed)
        enter, leave = nearest - half, nearest + half
    for k in [2] if solid.kind == "dome" else range(round_axes, 3):
        pace = 1 / (step[k] + np.copysign(np.float32(1e-9), step[k]))
        near, far = ((0 if solid.kind == "dome" else -1) - start[k]) * pace, (1 - start[k]) * pace
        enter, leave = np.maximum(enter, np.minimum(near, far)), np.minimum(leave, np.maximum(near, far))
    return enter, leave
