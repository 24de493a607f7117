"""Feldkamp's cone-beam reconstruction, for full and short scans about any axis through the isocentre."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from keras import ops
from scipy import fft, ndimage, signal

from markeras.backend import Tensor, compiled
from markeras.errors import InputError
from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid
from markeras.tomography.cone_projectors import backproject
from markeras.tomography.cone_truncation import Body, fit_body
from markeras.tomography.ramp import ramp_response

LEAST_ARC_DEG = 120
_FULL_SCAN_GAP = np.deg2rad(20)
_TAPER = np.deg2rad(20)
_TURNED = np.deg2rad(2)
_PARALLEL_PER_MM = 1e-9
_MOST_BEYOND_MM = 300.0
# Where the fitted body is thinner than this at the detector's edge, its shape says little, and the row fades out.
_FADING_MM = 10.0
_CACHED_ROWS = 32  # are filtered at a time, within the processor's cache

Views = Callable[[int], np.ndarray]


@dataclass(frozen=True)
class _Orbit:
    """Each source's angle about the axis from the start of the arc, and the angle that its view stands for."""

    angles: np.ndarray
    steps: np.ndarray
    arc: float

    @staticmethod
    def of(geometry: ConeGeometry) -> "_Orbit":
        directions = geometry.sources[:, :3]
        beside = np.cross(geometry.axis, directions[0])
        angles = np.arctan2(directions @ beside, directions @ np.cross(beside, geometry.axis))
        order = np.argsort(angles)
        gaps = np.diff(angles[order], append=angles[order[0]] + 2 * np.pi)
        widest, start, arc = gaps.argmax(), 0.0, 2 * np.pi
        if gaps[widest] > max(_FULL_SCAN_GAP, 1.5 * np.median(gaps)) or len(gaps) < 3:
            gaps[widest] = np.median(np.delete(gaps, widest)) if len(gaps) > 1 else 0
            start, arc = angles[order[(widest + 1) % len(gaps)]] - gaps[widest] / 2, gaps.sum()
        if arc < np.deg2rad(LEAST_ARC_DEG):
            raise InputError(f"the views span {np.rad2deg(arc):.0f} degrees; a reconstruction needs about 200")
        steps = np.empty_like(gaps)
        steps[order] = (gaps + np.roll(gaps, 1)) / 2
        return _Orbit((angles - start) % (2 * np.pi), steps, float(arc))

    def presence(self, angles: np.ndarray) -> np.ndarray:
        """1 along the arc, falling smoothly to 0 at its ends."""
        angles = angles % (2 * np.pi)
        return _rise(np.minimum(angles, self.arc - angles) / _TAPER) if self.arc < 2 * np.pi else np.ones_like(angles)


def fdk(
    view_at: Views,
    geometry: ConeGeometry,
    grid: VoxelGrid,
    *,
    centre_mm: np.ndarray | tuple[float, float, float] = (0, 0, 0),
    water_per_mm: float | None = None,
    advance: Callable[[float], object] = lambda views: None,
) -> np.ndarray:
    """Attenuation per mm, on `grid` moved to `centre_mm`. `view_at` gives a view's line integrals by its number.

    With `water_per_mm`, a body that is wider than the detector is continued as water. Otherwise it only fades out.
    """
    orbit = _Orbit.of(geometry)
    view_at, geometry = _rows_across_axis(view_at, geometry)
    rows, columns = geometry.shape
    # Filtered values are needed as far out on the short side of a displaced detector as on its long side.
    excess = int(2 * np.median(geometry.matrices[:, 0, 3]) - (columns - 1))
    before, after = max(-excess, 0), max(excess, 0)
    length = 2 * fft.next_fast_len(columns + abs(excess), real=True)
    # Detail finer than the voxels would only alias into noise.
    fineness = np.fft.rfftfreq(length) * 2 * grid.voxel_mm / geometry.isocentre_pixel_mm
    response = np.asarray(ramp_response(length)) * _rise((1.6 - fineness) / 0.6).astype(np.float32)

    moved = geometry.remapped([[1, 0, before], [0, 1, 0], [0, 0, 1]], (rows, columns + abs(excess))).about(centre_mm)
    depths = geometry.matrices[:, 2] @ np.append(centre_mm, 1)
    displaced = abs(excess) > columns / 10
    # A displaced detector is made to hold the whole body, and its short side is weighted to nothing.
    ordinary = not displaced and geometry.sources[:, 3].min() > _PARALLEL_PER_MM
    body = fit_body(view_at, geometry, water_per_mm) if water_per_mm and ordinary else None

    def filtered(view: int) -> np.ndarray:
        image = view_at(view)
        rays, inwards, weights = _weights(geometry, orbit, view, np.arange(columns), displaced=displaced)
        inputs = (image, rays, inwards, weights / depths[view] ** 2)
        weighted = np.asarray(_weigh(*(np.asarray(x, np.float32) for x in inputs)))
        result = _filter(weighted, response, before=before, after=after)
        if body is None:
            return result
        edges = np.stack([image[:, :2].mean(axis=1), image[:, -2:].mean(axis=1)], axis=1)
        tails = _filtered_tails(body, geometry, orbit, view, np.arange(-before, columns + after)) / depths[view] ** 2
        return result + edges.astype(np.float32) @ tails.astype(np.float32)

    return backproject(filtered, moved, grid, power=2, advance=advance)


def _rise(x: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * np.clip(x, 0, 1)) ** 2


def _rows_across_axis(view_at: Views, geometry: ConeGeometry) -> tuple[Views, ConeGeometry]:
    """The ramp runs along rows, so turn a detector whose rows do not follow the orbit."""
    sideways, down = np.median(geometry.gradients @ geometry.axis, axis=0)
    if abs(sideways) > abs(down):
        transposed = geometry.remapped([[0, 1, 0], [1, 0, 0], [0, 0, 1]], geometry.shape[::-1])
        return _rows_across_axis(lambda view: view_at(view).T, transposed)
    angle = np.arctan(sideways / down)
    if abs(angle) < _TURNED:
        return view_at, geometry
    turn, middle = np.eye(3), (np.array(geometry.shape[::-1]) - 1) / 2
    turn[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    turn[:2, 2] = middle - turn[:2, :2] @ middle
    back = np.linalg.inv(turn)[np.ix_([1, 0], [1, 0, 2])]
    return lambda view: ndimage.affine_transform(view_at(view), back, order=1, mode="nearest"), geometry.remapped(turn)


def _filtered_tails(body: Body, geometry: ConeGeometry, orbit: _Orbit, view: int, wanted: np.ndarray) -> np.ndarray:
    """(2, wanted): what the body beyond each edge adds to the filtered columns, for a line integral of 1 at that edge.

    The filter is linear, so one row serves all rows, and their transforms need be no longer for it.
    """
    count = geometry.shape[1]
    steps = np.arange(int(_MOST_BEYOND_MM / geometry.isocentre_pixel_mm))
    fading = _rise(1 - steps / (count // 4))
    tails = []
    for columns in (-steps, count - 1 + steps):
        rays, inwards, weights = _weights(geometry, orbit, view, columns, displaced=False)
        row = rays @ np.stack(np.broadcast_arrays(columns, geometry.matrices[view, 1, 3], 1.0))
        weights *= inwards @ row / np.linalg.norm(row, axis=0)
        thickness = body.thickness_mm(geometry.matrices[view], columns) + _FADING_MM * fading
        # `_filter` has faded the row out already.
        missing = weights * thickness / thickness[0] - weights[0] * fading
        lags = np.arange(wanted[0] - columns.max(), wanted[-1] - columns.min() + 1)
        # This far from its middle, the ramp's kernel is smooth.
        kernel = -0.5 / np.square(np.pi * np.maximum(np.abs(lags), 1))
        tails.append(signal.fftconvolve(kernel, missing[np.argsort(columns)], "valid"))
    return np.array(tails)


def _weights(
    geometry: ConeGeometry, orbit: _Orbit, view: int, columns: np.ndarray, *, displaced: bool
) -> tuple[np.ndarray, ...]:
    """The matrix from a pixel to its ray, the direction from the source to the axis, and each column's weight."""
    matrix, source, axis = geometry.matrices[view], geometry.sources[view], geometry.axis
    across, down, depth = matrix[:, :3]
    rays = np.stack([np.cross(down, depth), np.cross(depth, across), np.cross(across, down)], axis=1)
    inwards = source[:3] @ axis * axis - source[:3]
    rays /= inwards @ rays @ matrix[:, 3]
    row = np.stack([columns, np.full(len(columns), matrix[1, 3]), np.ones(len(columns))], axis=1) @ rays.T
    fan = np.arctan2(row @ np.cross(axis, inwards), row @ inwards)
    parallel = source[3] < _PARALLEL_PER_MM

    # A line is measured from both of its ends, where the orbit and the detector reach them, and they share its weight.
    own = orbit.presence(np.full(len(columns), orbit.angles[view]))
    opposite = orbit.presence(orbit.angles[view] + np.pi + 2 * fan)
    if displaced:
        ends = np.array([-0.5, len(columns) - 0.5]) - matrix[0, 3]
        side = columns - matrix[0, 3] if parallel else fan
        low, high = ends if parallel else (fan.min(), fan.max())
        width = max(min(-low, high), 1e-6)
        own, opposite = (c * _rise(np.minimum(s - low, high - s) / width) for c, s in ((own, side), (opposite, -side)))
    share = own / (own + opposite + 1e-12)

    scale = np.linalg.norm(across) if parallel else np.linalg.norm(np.cross(across, depth)) / source[3]
    return rays, inwards, share * orbit.steps[view] * scale


@compiled
def _weigh(view: Tensor, rays: Tensor, inwards: Tensor, weights: Tensor) -> Tensor:
    u, v = ops.arange(view.shape[1], dtype="float32")[None], ops.arange(view.shape[0], dtype="float32")[:, None]
    ray = [rays[k, 0] * u + rays[k, 1] * v + rays[k, 2] for k in range(3)]
    return view * weights * sum(ray[k] * inwards[k] for k in range(3)) * ops.rsqrt(sum(ops.square(r) for r in ray))


def _filter(view: np.ndarray, response: np.ndarray, *, before: int, after: int) -> np.ndarray:
    (rows, columns), length = view.shape, 2 * (len(response) - 1)
    fade, result = columns // 4, np.zeros((rows, before + columns + after), np.float32)
    fading = _rise(1 - np.arange(1, fade + 1) / fade).astype(np.float32)
    for start in range(0, rows, _CACHED_ROWS):
        some = view[start : start + _CACHED_ROWS]
        # What was inpainted leaves most rows empty.
        if not some.any():
            continue
        # A body that is wider than the detector fades out beyond it. Cut off, it would leave a bright rim.
        left, right = (edge.mean(axis=1, keepdims=True) for edge in (some[:, :2], some[:, -2:]))
        padded = np.hstack([np.zeros((len(some), before), np.float32), left * fading[::-1], some, right * fading])
        filtered = fft.irfft(fft.rfft(padded, length) * response, length, overwrite_x=True)
        result[start : start + _CACHED_ROWS] = filtered[:, fade : fade + result.shape[1]]
    return result
