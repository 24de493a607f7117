"""The part of a body that lies beyond the detector, estimated as an elliptical cylinder of water.

The views of a trunk show only its middle. The ramp filter needs the rest of each row: without it, tissue reads hundreds
of HU too high, and most at the rim. The thickness that the middle shows from each side tells how large the body is.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from markeras.tomography.cone_geometry import ConeGeometry

_VIEWS, _COLUMNS, _ROWS = 32, 32, 16
_HALF_AXIS_MM = (10.0, 300.0)
_MOST_OFF_CENTRE_MM = 250.0
# Bone, gas and metal change a ray by more than this much water, and count for less in the fit.
_ORDINARY_ERROR_MM = 8.0
# With less water than this at the detector's edge, there is too little beyond it to matter.
_TRUNCATED_MM = 10.0


@dataclass(frozen=True, eq=False)
class Body:
    """`to_disc` takes a point (x, y, z, 1) to the plane in which the body is the unit disc."""

    to_disc: np.ndarray

    def thickness_mm(self, matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Along the rays of the isocentre's row, for a view's matrix or several. `columns` may be off the detector."""
        inverse = np.linalg.inv(matrix[..., :3])
        pixels = np.stack(np.broadcast_arrays(columns, matrix[..., 1, 3:], 1.0), axis=-2)
        rays = inverse @ pixels
        steps = self.to_disc[:, :3] @ (rays / np.linalg.norm(rays, axis=-2, keepdims=True))
        source = self.to_disc[:, 3:] - self.to_disc[:, :3] @ inverse @ matrix[..., 3:]
        speed = np.sum(steps**2, axis=-2)
        cross = source[..., 0, :] * steps[..., 1, :] - source[..., 1, :] * steps[..., 0, :]
        return 2 * np.sqrt(np.maximum(speed - cross**2, 0)) / speed


def is_truncated(view_at: Callable[[int], np.ndarray], geometry: ConeGeometry, water_per_mm: float) -> bool:
    """Whether the body reaches beyond the detector, across the axis."""
    views = np.unique(np.linspace(0, len(geometry) - 1, _VIEWS).astype(int))
    edges = [
        np.median((view_at(view) if geometry.rows_cross_axis else view_at(view).T)[:, [0, -1]], 0) for view in views
    ]
    return bool(np.mean(edges) > _TRUNCATED_MM * water_per_mm)


def fit_body(view_at: Callable[[int], np.ndarray], geometry: ConeGeometry, water_per_mm: float) -> Body | None:
    """The body, or None if the detector holds all of it. The rows must run across the axis."""
    if not is_truncated(view_at, geometry, water_per_mm):
        return None
    views = np.unique(np.linspace(0, len(geometry) - 1, _VIEWS).astype(int))
    rows = (np.linspace(0.2, 0.8, _ROWS) * geometry.shape[0]).astype(int)
    columns = np.linspace(0, geometry.shape[1] - 1, _COLUMNS).astype(int)
    measured = np.median([view_at(view)[np.ix_(rows, columns)] for view in views], axis=1) / water_per_mm
    plane = np.linalg.svd(geometry.axis[None]).Vh[1:]

    def body(values: np.ndarray) -> Body:
        cos, sin = np.cos(values[4]), np.sin(values[4])
        shape = np.array([[cos, sin], [-sin, cos]]) / values[2:4, None]
        return Body(shape @ np.column_stack([plane, -values[:2]]))

    def errors(values: np.ndarray) -> np.ndarray:
        return (body(values).thickness_mm(geometry.matrices[views], columns) - measured).ravel()

    low = np.array([-_MOST_OFF_CENTRE_MM] * 2 + [_HALF_AXIS_MM[0]] * 2 + [-np.inf])
    high = np.array([_MOST_OFF_CENTRE_MM] * 2 + [_HALF_AXIS_MM[1]] * 2 + [np.inf])
    radius = max(np.median(measured) / 2, geometry.radius_mm)
    starts = (np.clip([0, 0, 1.2 * radius, radius, angle], low, high) for angle in (0, np.pi / 2))
    fits = [
        least_squares(
            errors, start, bounds=(low, high), loss="soft_l1", f_scale=_ORDINARY_ERROR_MM, x_scale="jac", max_nfev=60
        )
        for start in starts
    ]
    return body(min(fits, key=lambda fit: fit.cost).x)
