"""A series in memory, with its place in the patient's coordinates."""

from dataclasses import dataclass

import numpy as np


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

    @property
    def slice_mm(self) -> float:
        """The smallest step between slices. One slice counts as 1 mm thick."""
        return float(np.diff(self.origins_mm @ self.normal).min()) if len(self.hu) > 1 else 1.0

    def nearest_slice(self, point_mm: tuple[float, float, float]) -> int:
        return int(np.abs((self.origins_mm - point_mm) @ self.normal).argmin())
