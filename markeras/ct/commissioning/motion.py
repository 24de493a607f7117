"""Find the rigid motion between two scans: three shifts and three turns, all in mm."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, ndimage, optimize
from scipy.spatial.transform import Rotation

from markeras.constants import AIR_HU, BODY_HU
from markeras.ct.commissioning.image_metrics import smooth
from markeras.ct.commissioning.scan import Scan
from markeras.errors import InputError

ARM_MM = 100.0  # a turn is given as the motion of a point this far out
_NAMES = [f"{kind} {axis}" for kind in ("shift along", "turn about") for axis in "xyz"]
_BLURS_MM = (8.0, 3.0, 1.2)
_FIT_WINDOW_HU = (AIR_HU, 800)
_SAMPLES = 5000
_PIXELS_PER_SAMPLE = 8  # closer samples would share their noise, and overstate their agreement
_SLICES_FOR_3D = 5
# A motion shows if it changes both scans alike by this many standard errors. Noise alone gives about one.
_MIN_AGREEMENT = 6.0
# And by this much for each mm, as a root mean square, which tells where a scan has no noise.
_MIN_CHANGE_HU = 0.2
# Square pixels leave a smooth outline a little rough, so a motion must cross an edge by this fraction of its slope.
_MIN_SLANT = 0.05
# A motion of fewer standard errors than this may be the noise's own.
_CHANCE = 3.0
_SETTLING_STEPS = 5
# Past any slip in setting up a phantom. A match on less than this fraction of the scan would be refused anyway.
_FAR_MM, _MIN_SHARED = 80.0, 0.3


def moved(points_mm: np.ndarray, motion: np.ndarray, centre_mm: np.ndarray) -> np.ndarray:
    return (points_mm - centre_mm) @ Rotation.from_rotvec(motion[3:] / ARM_MM).as_matrix().T + centre_mm + motion[:3]


def find_motion(scan: Scan, reference: Scan) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """The motion from `scan` to `reference`, the centre of its turns, and the names of what it leaves undetermined."""
    centre = _centre_mm(scan)
    centred = np.concatenate([_centre_mm(reference) - centre, np.zeros(3)])
    one_frame = reference.indices(centre[None])[1][0]
    freedom = np.eye(6)
    if min(len(scan.hu), len(reference.hu)) < _SLICES_FOR_3D:
        # Too thin to find a tilt or a height: only slide and turn within the plane.
        freedom = np.zeros((3, 6))
        freedom[:2, :3], freedom[2, 3:] = scan.steps_mm / np.array(scan.pixel_mm)[:, None], scan.normal
        centred = freedom.T @ freedom @ centred if one_frame else centred
    starts, home = [np.zeros(6), centred], np.zeros(6) if one_frame else centred
    for blur_mm in _BLURS_MM:
        pair = _Pair(_blurred(scan, blur_mm), _blurred(reference, blur_mm), centre, blur_mm)
        points = _edge_points_mm(pair.scan, _SAMPLES)
        fits = [_fit(pair, points, start, freedom) for start in starts]
        # The scanner's own coordinates win a tie.
        best = fits[-1][1] if fits[-1][0] < 0.8 * fits[0][0] else fits[0][1]
        # After each blur, or the fit would slide on along a cylinder until little of it overlaps.
        points = _edge_points_mm(pair.scan, 3 * _SAMPLES) if blur_mm == _BLURS_MM[-1] else points
        motion, hidden = _settle(pair, points, best, home, freedom)
        if blur_mm == _BLURS_MM[0] and (far := _far_match(pair, points[::2], motion, hidden)) is not None:
            motion, hidden = _settle(pair, points, _fit(pair, points, far, freedom)[1], home, freedom)
        starts = [motion]
    nearest_axes = np.argsort(-np.square(hidden).sum(axis=0))[: len(hidden)]
    return motion, centre, tuple(_NAMES[axis] for axis in sorted(nearest_axes))


@dataclass(frozen=True)
class _Pair:
    """Both scans after one blur."""

    scan: Scan
    reference: Scan
    centre_mm: np.ndarray
    blur_mm: float

    @property
    def outlier_hu(self) -> float:
        """Larger differences count less and less, because metal and streaks are in one scan only."""
        return 5 * self.blur_mm + 10

    def in_scan(self, points_mm: np.ndarray) -> np.ndarray:
        return _values(self.scan, points_mm)

    def in_reference(self, points_mm: np.ndarray, motion: np.ndarray) -> np.ndarray:
        return _values(self.reference, moved(points_mm, motion, self.centre_mm))

    def shared(self, points_mm: np.ndarray, motion: np.ndarray) -> np.ndarray:
        return self.reference.indices(moved(points_mm, motion, self.centre_mm))[1]

    def errors_and_weights(self, points_mm: np.ndarray, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = self.in_reference(points_mm, motion) - self.in_scan(points_mm)
        return errors, self.shared(points_mm, motion) / (1 + np.square(errors / self.outlier_hu))

    def slopes(self, points_mm: np.ndarray, motion: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """[2, directions, points]: how the scan and the reference change along each direction, in HU for each mm."""

        def both(step: np.ndarray) -> np.ndarray:
            points = moved(points_mm, step, self.centre_mm)
            return np.array([self.in_scan(points), self.in_reference(points, motion)])

        return np.stack([both(one * self.blur_mm) - both(-one * self.blur_mm) for one in directions], 1) / (
            2 * self.blur_mm
        )


def _values(scan: Scan, points_mm: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(scan.hu, scan.indices(points_mm)[0], np.float64, order=1, mode="nearest")


def _blurred(scan: Scan, blur_mm: float) -> Scan:
    return replace(scan, hu=smooth(scan.hu.clip(*_FIT_WINDOW_HU), scan.pixel_mm, blur_mm))


def _centre_mm(scan: Scan) -> np.ndarray:
    solid = np.argwhere(scan.hu[:, ::4, ::4] > BODY_HU) * [1, 4, 4]
    if not len(solid):
        raise InputError("one of them holds nothing but air")
    return scan.points_mm(solid).mean(axis=0)


def _edge_points_mm(scan: Scan, count: int) -> np.ndarray:
    """Pixels drawn by chance, most of them on edges. The end slices have only one neighbour, and are left out."""
    random, last = np.random.default_rng(0), np.array(scan.hu.shape) - 1
    count = min(count, scan.hu.size // _PIXELS_PER_SAMPLE)
    margin = [int(len(scan.hu) >= _SLICES_FOR_3D), 1, 1]
    candidates = random.integers(margin, last - margin, (20 * count, 3), endpoint=True)
    steps = [scan.hu[tuple((candidates + one).T)] - scan.hu[tuple((candidates - one).T)] for one in np.diag(margin)]
    edges = np.sqrt(np.linalg.norm(steps, axis=0), dtype=float) + 1e-6
    return scan.points_mm(np.unique(candidates[random.choice(len(candidates), count, p=edges / edges.sum())], axis=0))


def _fit(pair: _Pair, points_mm: np.ndarray, start: np.ndarray, freedom: np.ndarray) -> tuple[float, np.ndarray]:
    """The cost and the motion of the best fit near `start`."""
    # The set of points is fixed, or sliding out of the overlap would look like a gain.
    shared = pair.shared(points_mm, start)
    if shared.mean() < 0.05:
        return np.inf, start
    points, blur_mm = points_mm[shared], pair.blur_mm
    wanted = pair.in_scan(points)

    def errors(free: np.ndarray) -> np.ndarray:
        # The pull towards no change keeps the fit from wandering where the object leaves it free.
        return np.concatenate([pair.in_reference(points, start + free @ freedom) - wanted, free * pair.outlier_hu / 4])

    def slopes(free: np.ndarray) -> np.ndarray:
        steps = np.eye(len(free)) * blur_mm / 4
        return np.transpose([errors(free + step) - errors(free - step) for step in steps]) * 2 / blur_mm

    options = {"loss": "cauchy", "f_scale": pair.outlier_hu, "max_nfev": 25, "ftol": 1e-5, "x_scale": blur_mm}
    fit = optimize.least_squares(errors, np.zeros(len(freedom)), slopes, **options)
    return fit.cost / len(points), start + fit.x @ freedom


def _settle(
    pair: _Pair, points_mm: np.ndarray, motion: np.ndarray, home: np.ndarray, freedom: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`motion` without what noise has added, and the directions that the object hides, in which it goes `home`.

    Interpolation averages the reference's noise, so least squares is drawn to halfway between slices. The scans'
    noise is independent, so products of one scan with the other have no such pull.
    """
    points = points_mm[pair.shared(points_mm, motion)]
    if not len(points):
        return motion, np.zeros((0, 6))
    # A cylinder may lie askew or off centre, so the directions to try are the principal ones and not the axes.
    weights = pair.errors_and_weights(points, motion)[1]
    ours, theirs = pair.slopes(points, motion, freedom)
    product = ours * weights @ theirs.T
    directions = linalg.eigh(product + product.T)[1].T @ freedom
    ours, theirs = pair.slopes(points, motion, directions)
    ours[np.abs(ours) < _MIN_SLANT * np.linalg.norm(ours, axis=0)] = 0
    alike = ours * weights * theirs
    shown = _shows(alike, weights)
    hidden, ours, theirs = directions[~shown], ours[shown], theirs[shown]
    motion = motion - (motion - home) @ hidden.T @ hidden
    for _ in range(_SETTLING_STEPS):
        errors, weights = pair.errors_and_weights(points, motion)
        motion = motion - np.linalg.lstsq(ours * weights @ theirs.T, ours * weights @ errors)[0] @ directions[shown]
    # A faint feature shows a motion only roughly.
    away = directions[shown] @ (motion - home)
    error = np.linalg.norm(ours * weights * errors, axis=1) / alike[shown].sum(axis=1)
    return motion - away * (np.abs(away) < _CHANCE * error) @ directions[shown], hidden


def _shows(alike: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each direction, whether the weighted products of the two scans' slopes are more than chance."""
    least = np.maximum(_MIN_AGREEMENT * np.linalg.norm(alike, axis=1), _MIN_CHANGE_HU**2 * weights.sum())
    return alike.sum(axis=1) > least


def _far_match(pair: _Pair, points_mm: np.ndarray, motion: np.ndarray, hidden: np.ndarray) -> np.ndarray | None:
    """Where along a hidden direction the scans agree best, if anywhere: plugs too far apart to meet hide it too."""
    best, most = None, 0.0
    for direction in hidden:
        for offset_mm in np.arange(-_FAR_MM, _FAR_MM, pair.blur_mm):
            trial = motion + offset_mm * direction
            if pair.shared(points_mm, trial).mean() < _MIN_SHARED:
                continue
            weights = pair.errors_and_weights(points_mm, trial)[1]
            alike = pair.slopes(points_mm, trial, direction[None]).prod(axis=0) * weights
            if _shows(alike, weights)[0] and alike.sum() > most:
                best, most = trial, alike.sum()
    return best
