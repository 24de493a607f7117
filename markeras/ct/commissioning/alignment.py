"""Lay a reference scan over another scan of the same object, by a rigid motion."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

from markeras.constants import AIR_HU, BODY_HU, BONE_HU
from markeras.ct.commissioning.image_metrics import body_mask, dice, smooth
from markeras.errors import InputError

MAX_ROTATION_DEGREES = 15
MIN_BODY_DICE, MIN_BONE_FOUND = 0.95, 0.6
# A smaller motion than this is within the fit's error, and resampling for it would only blur the reference.
NEGLIGIBLE_PIXELS = 0.25
_BLURS_MM = (8.0, 3.0, 1.2)
_FIT_WINDOW_HU = (AIR_HU, 800)
_SAMPLES = 5000
_SLICES_FOR_3D = 5
_ARM_MM = 100.0  # rotations are fitted as the motion of a point this far out, so that all six unknowns are in mm


@dataclass(frozen=True)
class Scan:
    """HU, and where each pixel is in the patient's millimetres. Slices may be tilted and unevenly spaced."""

    hu: np.ndarray  # [slices, rows, columns], in order along `normal`
    origins_mm: np.ndarray  # [slices, 3]: each slice's first pixel
    steps_mm: np.ndarray  # [2, 3]: to the next row, and to the next column

    @property
    def pixel_mm(self) -> tuple[float, float]:
        rows, columns = np.linalg.norm(self.steps_mm, axis=1)
        return float(rows), float(columns)

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.steps_mm)
        return normal / np.copysign(np.linalg.norm(normal), normal[2])

    def same_grid(self, other: "Scan") -> bool:
        return (
            self.hu.shape == other.hu.shape
            and np.allclose(self.origins_mm, other.origins_mm, rtol=0, atol=0.01)
            and np.allclose(self.steps_mm, other.steps_mm, rtol=0, atol=1e-4)
        )

    def points_mm(self, indices: np.ndarray) -> np.ndarray:
        """[n, 3] whole (slice, row, column) to [n, 3] millimetres."""
        return self.origins_mm[indices[:, 0]] + indices[:, 1:] @ self.steps_mm

    def slice_points_mm(self, index: int) -> np.ndarray:
        return self.origins_mm[index] + np.indices(self.hu.shape[1:]).reshape(2, -1).T @ self.steps_mm

    def indices(self, points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[n, 3] millimetres to [3, n] fractional indices, and which of the points the scan covers."""
        planes, heights = self.origins_mm @ self.normal, points_mm @ self.normal
        origins = np.transpose([np.interp(heights, planes, axis) for axis in self.origins_mm.T])
        within = (points_mm - origins) @ np.linalg.pinv(self.steps_mm)
        margin_mm = np.diff(planes).min() / 4 if len(planes) > 1 else 0.5
        covered = (heights > planes[0] - margin_mm) & (heights < planes[-1] + margin_mm)
        covered &= ((within > -0.5) & (within < np.array(self.hu.shape[1:]) - 0.5)).all(axis=1)
        return np.vstack([np.interp(heights, planes, np.arange(len(planes))), within.T]), covered


@dataclass(frozen=True)
class Alignment:
    reference: np.ndarray  # on the scan's grid
    covered: np.ndarray
    shift_mm: tuple[float, ...]  # of the body's centre, from the scan to the reference
    rotation_degrees: tuple[float, ...]
    resampled: bool


def align(scan: Scan, reference: Scan) -> Alignment:
    """`reference` on the grid of `scan`. Raises InputError if no rigid motion makes them one object."""
    centre, reference_centre = _centre_mm(scan), _centre_mm(reference)

    def moved(points_mm: np.ndarray, motion: np.ndarray) -> np.ndarray:
        return (points_mm - centre) @ Rotation.from_rotvec(motion[3:] / _ARM_MM).as_matrix().T + centre + motion[:3]

    freedom = np.eye(6)
    if min(len(scan.hu), len(reference.hu)) < _SLICES_FOR_3D:
        # Too thin to find a tilt or a height: only slide and turn within the plane.
        freedom = np.zeros((3, 6))
        freedom[:2, :3], freedom[2, 3:] = scan.steps_mm / np.array(scan.pixel_mm)[:, None], scan.normal
    motions = [np.zeros(6), np.concatenate([reference_centre - centre, np.zeros(3)])]
    if len(freedom) == 3 and reference.indices(centre[None])[1][0]:
        motions[1] = freedom.T @ freedom @ motions[1]
    for blur_mm in _BLURS_MM:
        fits = _fit(scan, reference, moved, motions, freedom, blur_mm)
        # The scanner's own coordinates win a tie, as along a uniform cylinder.
        motions = [fits[-1][1] if fits[-1][0] < 0.8 * fits[0][0] else fits[0][1]]
    motion = motions[0]
    if (degrees := np.degrees(np.linalg.norm(motion[3:]) / _ARM_MM)) > MAX_ROTATION_DEGREES:
        raise InputError(f"they differ by a turn of {degrees:.0f} degrees, past the limit of {MAX_ROTATION_DEGREES}")
    slice_mm = np.linalg.norm(np.diff(scan.origins_mm, axis=0), axis=1).min(initial=np.inf if len(scan.hu) > 1 else 1)
    if (
        scan.same_grid(reference)
        and np.abs(motion / [*[min(scan.pixel_mm)] * 2, slice_mm, slice_mm, slice_mm, min(scan.pixel_mm)]).max()
        < NEGLIGIBLE_PIXELS
    ):
        result = Alignment(reference.hu, np.ones(scan.hu.shape, bool), (0, 0, 0), (0, 0, 0), resampled=False)
    else:
        hu, covered = np.empty_like(scan.hu), np.empty(scan.hu.shape, bool)
        spline = ndimage.spline_filter(reference.hu, output=np.float32, mode="mirror")
        for index in range(len(hu)):
            indices, covered[index].flat = reference.indices(moved(scan.slice_points_mm(index), motion))
            hu[index].flat = ndimage.map_coordinates(spline, indices, mode="mirror", prefilter=False)
        turn = np.degrees(motion[3:] / _ARM_MM)
        result = Alignment(hu, covered, tuple(motion[:3].tolist()), tuple(turn.tolist()), resampled=True)
    _check_one_object(scan, reference, result)
    return result


def _centre_mm(scan: Scan) -> np.ndarray:
    solid = np.argwhere(scan.hu[:, ::4, ::4] > BODY_HU) * [1, 4, 4]
    if not len(solid):
        raise InputError("one of them holds nothing but air")
    return scan.points_mm(solid).mean(axis=0)


def _fit(
    scan: Scan,
    reference: Scan,
    moved: Callable[[np.ndarray, np.ndarray], np.ndarray],
    starts: list[np.ndarray],
    freedom: np.ndarray,
    blur_mm: float,
) -> list[tuple[float, np.ndarray]]:
    """The cost and the best motion from each start. The loss is robust, because metal and streaks are in one only."""
    fixed, moving = (smooth(one.hu.clip(*_FIT_WINDOW_HU), one.pixel_mm, blur_mm) for one in (scan, reference))
    random = np.random.default_rng(0)
    candidates = random.integers(0, np.array(fixed.shape) - [0, 1, 1], (20 * _SAMPLES, 3))
    here, below, beside = (fixed[tuple((candidates + step).T)] for step in ([0, 0, 0], [0, 1, 0], [0, 0, 1]))
    edges = np.sqrt(np.hypot(below - here, beside - here), dtype=float) + 1e-6
    chosen = random.choice(len(candidates), _SAMPLES, p=edges / edges.sum())
    points, wanted = scan.points_mm(candidates[chosen]), here[chosen]
    scale_hu = 5 * blur_mm + 10

    def fit_from(start: np.ndarray) -> tuple[float, np.ndarray]:
        # The set of points is fixed, or sliding out of the overlap would look like a gain.
        shared = reference.indices(moved(points, start))[1]
        if shared.mean() < 0.05:
            return np.inf, start

        def errors(free: np.ndarray) -> np.ndarray:
            indices, _ = reference.indices(moved(points[shared], start + free @ freedom))
            found = ndimage.map_coordinates(moving, indices, np.float64, order=1, mode="nearest")
            # The pull towards no change settles what the object leaves open, such as a cylinder's roll.
            return np.concatenate([found - wanted[shared], free * scale_hu / 4])

        def slopes(free: np.ndarray) -> np.ndarray:
            steps = np.eye(len(free)) * blur_mm / 4
            return np.transpose([errors(free + step) - errors(free - step) for step in steps]) * 2 / blur_mm

        options = {"loss": "cauchy", "f_scale": scale_hu, "max_nfev": 25, "ftol": 1e-5, "x_scale": blur_mm}
        fit = optimize.least_squares(errors, np.zeros(len(freedom)), slopes, **options)
        return fit.cost / shared.sum(), start + fit.x @ freedom

    return [fit_from(start) for start in starts]


def _check_one_object(scan: Scan, reference: Scan, alignment: Alignment) -> None:
    covered = alignment.covered
    body, reference_body = body_mask(scan.hu) & covered, body_mask(alignment.reference) & covered
    # Any two cylinders match if only their ends overlap.
    planes_mm = scan.origins_mm @ scan.normal
    shared_mm = planes_mm[reference_body.any(axis=(1, 2))]
    shorter_mm = min(np.ptp(planes_mm), np.ptp(reference.origins_mm @ reference.normal))
    if (
        not (body.any() and shared_mm.size)
        or np.ptp(shared_mm) + 2 * np.diff(planes_mm).max(initial=0) < shorter_mm / 2
    ):
        raise InputError("less than half of the shorter one overlaps the other")
    if (overlap := dice(body, reference_body)) < MIN_BODY_DICE:
        raise InputError(f"their outlines overlap by a Dice of {overlap:.2f} at best, under {MIN_BODY_DICE}")
    # On one grid and in one place, lost bone is the correction's fault, and is reported as such.
    bone = (smooth(alignment.reference, scan.pixel_mm, 1.0) > BONE_HU) & body
    if alignment.resampled and bone.sum() > 0.005 * body.sum():
        found = float((scan.hu[bone] > BONE_HU / 2).mean())
        if found < MIN_BONE_FOUND:
            raise InputError(f"only {found:.0%} of the reference's bone lies on bone")
