"""How far each view lies from where the geometry puts it, judged by the metal in it.

A patient who moves a few mm, and a detector that is not where its calibration says, both shift a view as a whole. So
points are drawn into the middle of the metal, and each view is shifted until they fall into the middle of its mask,
in turn, as in bundle adjustment.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from markeras.carm.binning import binned, binned_geometry
from markeras.carm.packed_masks import PackedMasks
from markeras.tomography.cone_geometry import ConeGeometry

# The search starts this far from the masks, at the isocentre. A geometry that is further off is the wrong one.
MOST_MOTION_MM = 5.0
_CELL_MM = 0.7  # masks are binned to this, which still resolves a wire
_LEAST_CELL_SHARE = 0.3
# Points are drawn this deep into a mask: to the middle of a wire or a screw, which all views agree on.
_DEPTH_MM = 3.0
_SEARCH_STEP_MM = 3.5
_SEARCH_VIEWS = 16
_NEAR_SHARE = 0.6  # of the views, since a network may miss an object in the others
_POINTS = 1200
_LEAST_POINTS = 8
# Each round ignores what lies further from a mask than its reach, which narrows as the views come together.
_REACHES_MM = np.geomspace(2 * MOST_MOTION_MM, 1.5, 24)
# Full steps jump to and fro across the ridge in the middle of a wire, so the last ones shrink.
_PACES = np.minimum(np.geomspace(10, 0.1, len(_REACHES_MM)), 1)
_STIFFNESS = 0.03  # holds a view where its metal says nothing, as along a lone wire
_TRIAL_VIEWS = 60
# Less than this, as the root mean square, is the noise of the estimate.
_LEAST_MOTION_MM = 0.3
_LEAST_GAIN_MM = 0.06  # still scans gained up to 0.04, and those that moved 1 mm from 0.09
_NEAR_MISS_MM = 1.0
_FITTING_SHARE = 0.9  # of the points, which lie in the mask of a view that has been followed
_STRAY_SHARE = 0.02  # of the views


@dataclass(frozen=True, eq=False)
class Motion:
    """`shifts` is (views, 2): the columns and rows by which each view lies from where `geometry` puts it."""

    geometry: ConeGeometry
    shifts: np.ndarray

    @property
    def followed(self) -> ConeGeometry:
        """The geometry in which the metal stands still."""
        matrices = self.geometry.matrices.copy()
        matrices[:, :2] += self.shifts[..., None] * matrices[:, 2:]
        return ConeGeometry(matrices, self.geometry.shape)

    @property
    def shifts_mm(self) -> np.ndarray:
        """At the isocentre."""
        return self.shifts * self.geometry.isocentre_pixel_mm

    @property
    def largest_mm(self) -> float:
        return float(np.linalg.norm(self.shifts_mm, axis=1).max())


def find_motion(masks: PackedMasks, geometry: ConeGeometry, visible: np.ndarray) -> Motion:
    """No motion unless it makes the masks agree better. A scan that stands still is told from a few of its views."""
    step = -(-len(masks) // _TRIAL_VIEWS)
    shifts = _shifts(masks.every(step), geometry[::step], visible) if len(masks) >= _SEARCH_VIEWS else None
    if shifts is not None and step > 1:
        shifts = _shifts(masks, geometry, visible)
    return Motion(geometry, np.zeros((len(masks), 2)) if shifts is None else shifts)


class _Distances:
    """The signed distance in mm from each view's mask, and where points fall on it."""

    def __init__(self, masks: PackedMasks, geometry: ConeGeometry, visible: np.ndarray) -> None:
        self.binning = size = max(round(_CELL_MM / geometry.isocentre_pixel_mm), 1)
        self.cell_mm = size * geometry.isocentre_pixel_mm
        self._matrices = binned_geometry(geometry, size).matrices.astype(np.float32)
        self._visible = binned(visible, size) > _LEAST_CELL_SHARE
        self._maps = np.stack([self._signed(binned(mask, size) > _LEAST_CELL_SHARE) for mask in masks])

    def _signed(self, mask: np.ndarray) -> np.ndarray:
        if not mask.any():
            return np.full(mask.shape, np.float32(_REACHES_MM[0]))
        cells = np.where(mask, 0.5 - ndimage.distance_transform_edt(mask), ndimage.distance_transform_edt(~mask) - 0.5)
        return ndimage.gaussian_filter(np.maximum(cells * self.cell_mm, -_DEPTH_MM).astype(np.float32), 0.6)

    def at(
        self, points: np.ndarray, shifts: np.ndarray, views: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For (views, points): the distance, its slope along (columns, rows), and whether the view sees the point."""
        matrices, (_, rows, columns) = self._matrices[views], self._maps.shape
        image = matrices[:, :, :3] @ points.T.astype(np.float32) + matrices[:, :, 3:]
        x, y = (image[:, k] / np.maximum(image[:, 2], 1e-3) + np.float32(shifts[views, k, None]) for k in range(2))
        left, top = x.clip(0, columns - 2).astype(np.int32), y.clip(0, rows - 2).astype(np.int32)
        seen = (x >= 0) & (x <= columns - 1) & (y >= 0) & (y <= rows - 1) & self._visible[top, left]
        first = (np.arange(len(self._maps))[views, None] * rows + top) * columns + left
        a, b, c, d = (self._maps.take(first + step) for step in (0, 1, columns, columns + 1))
        x, y = (x - left).clip(0, 1), (y - top).clip(0, 1)
        upper, lower = a + x * (b - a), c + x * (d - c)
        slopes = np.stack([b - a + y * (d - c - b + a), lower - upper], axis=-1)
        return upper + y * (lower - upper), slopes, seen


def _shifts(masks: PackedMasks, geometry: ConeGeometry, visible: np.ndarray) -> np.ndarray | None:
    distances, still = _Distances(masks, geometry, visible), np.zeros((len(masks), 2))
    start = _points_near_metal(distances, geometry)
    if len(start) < _LEAST_POINTS:
        return None
    gradients = geometry.gradients / distances.binning
    points, shifts = _adjust(distances, gradients, start, still, moving=True)
    if np.sqrt(np.mean(np.sum(shifts**2, axis=1))) * distances.cell_mm < _LEAST_MOTION_MM:
        return None
    # The first points were drawn to masks that disagreed. Fresh ones find more of the metal.
    points, shifts = _adjust(distances, gradients, start, shifts, moving=True)
    if _ran_away(distances, points, shifts):
        return None
    unmoved, _ = _adjust(distances, gradients, start, still, moving=False)
    gain_mm = _misfit_mm(distances, unmoved, still) - _misfit_mm(distances, points, shifts)
    return shifts * distances.binning if gain_mm > _LEAST_GAIN_MM else None


def _points_near_metal(distances: _Distances, geometry: ConeGeometry) -> np.ndarray:
    step_mm = max(_SEARCH_STEP_MM, geometry.field_mm / 64)
    line = np.arange(-geometry.field_mm / 2, geometry.field_mm / 2, step_mm)
    points = np.stack(np.meshgrid(line, line, line), axis=-1).reshape(-1, 3)
    some = np.s_[:: len(geometry) // _SEARCH_VIEWS]
    mm, _, seen = distances.at(points, np.zeros((len(geometry), 2)), some)
    near = (seen & (mm < MOST_MOTION_MM)).sum(axis=0)
    points = points[(near >= _NEAR_SHARE * len(mm)) & (near >= 0.8 * seen.sum(axis=0))]
    return np.random.default_rng(0).permutation(points)[:_POINTS]


def _adjust(
    distances: _Distances, gradients: np.ndarray, points: np.ndarray, shifts: np.ndarray, *, moving: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Newton steps for the points and, if the views are `moving`, for their shifts in cells."""
    for reach_mm, pace in zip(_REACHES_MM, _PACES, strict=True):
        weighted, slopes, errors = _linearised(distances, points, shifts, reach_mm)
        by_point = ((weighted @ gradients).swapaxes(0, 1), (slopes @ gradients).swapaxes(0, 1), errors.T)
        points = points - pace * _step(*by_point)
        if moving:
            weighted, slopes, errors = _linearised(distances, points, shifts, reach_mm)
            shifts = shifts - pace * _step(weighted, slopes, errors)
            # Moving all of the metal at once is no motion.
            offset = np.linalg.lstsq(gradients.reshape(-1, 3), shifts.ravel())[0]
            points, shifts = points + offset, shifts - gradients @ offset
    return points, shifts


def _linearised(
    distances: _Distances, points: np.ndarray, shifts: np.ndarray, reach_mm: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mm, slopes, seen = distances.at(points, shifts)
    weights = seen * np.square(1 - np.square((mm / reach_mm).clip(0, 1)))
    # A point that many views miss is a chance crossing of rays.
    weights *= (weights.sum(axis=0) / np.maximum(seen.sum(axis=0), len(mm) / 2)) ** 4
    # The middle of a wire is less deep than that of a screw. Measured from a point's own depth, steps do not overshoot.
    depth = np.minimum(np.quantile(mm, 0.3, axis=0), 0) - distances.cell_mm / 2
    return slopes * weights[..., None], slopes, np.maximum(mm - depth, 0)


def _step(weighted: np.ndarray, slopes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """One damped least-squares solution for each item of the first axis."""
    normal = weighted.mT @ slopes
    damping = _STIFFNESS * np.trace(normal, axis1=1, axis2=2).mean() + 1e-9
    return np.linalg.solve(normal + damping * np.eye(slopes.shape[-1]), weighted.mT @ errors[..., None])[..., 0]


def _ran_away(distances: _Distances, points: np.ndarray, shifts: np.ndarray) -> bool:
    """Where a network finds different metal in different views, they are shifted far to lay one object on another."""
    mm, _, seen = distances.at(points, shifts)
    fitting = (seen & (mm < 0)).sum(axis=1) >= _FITTING_SHARE * seen.sum(axis=1)
    far = np.linalg.norm(shifts, axis=1) * distances.cell_mm > MOST_MOTION_MM
    return bool(np.mean(far & ~fitting) > _STRAY_SHARE)


def _misfit_mm(distances: _Distances, points: np.ndarray, shifts: np.ndarray) -> float:
    """The points' mean signed distance from the masks. A view that missed the metal counts as a near miss."""
    mm, _, seen = distances.at(points, shifts)
    return float((seen * np.minimum(mm, _NEAR_MISS_MM)).sum() / max(seen.sum(), 1))
