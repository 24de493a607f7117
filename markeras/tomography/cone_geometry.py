"""Cone-beam geometry: one 3x4 matrix a view, and the voxel grid that it looks at."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from markeras.errors import InputError


@dataclass(frozen=True)
class VoxelGrid:
    """Cubic voxels centred on the isocentre. Volumes are indexed (z, y, x)."""

    shape: tuple[int, int, int]
    voxel_mm: float

    def __post_init__(self) -> None:
        if min(self.shape) < 1 or not 0 < self.voxel_mm < np.inf:
            raise InputError(f"a grid needs a positive size, got {self.shape} voxels of {self.voxel_mm} mm")

    @property
    def affine(self) -> np.ndarray:
        """The 4x4 matrix from an index (z, y, x, 1) to (x, y, z, 1) in mm."""
        affine = np.eye(4)
        affine[:3, :3] = np.eye(3)[::-1] * self.voxel_mm
        affine[:3, 3] = -(np.array(self.shape[::-1]) - 1) / 2 * self.voxel_mm
        return affine


@dataclass(frozen=True, eq=False)
class ConeGeometry:
    """The geometry of a cone-beam scan, with one matrix for each view. Slice it to take some of the views.

    Parameters
    ----------
    matrices : array_like
        (views, 3, 4). Each takes (x, y, z, 1), in mm from the isocentre, to (column, row, 1) up to a scale. Pixel
        centres lie at whole numbers, and a last row of (0, 0, 0, 1) gives parallel rays. They are kept scaled so that
        the third coordinate is 1 at the isocentre.
    shape : pair of int
        The detector's rows and columns.

    Examples
    --------
    >>> geometry = markeras.ConeGeometry([[[2, 0, 0, 50], [0, 0, -2, 50], [0, 0, 0, 1]]], (101, 101))
    >>> len(geometry), geometry.isocentre_pixel_mm
    (1, 0.5)
    """

    matrices: np.ndarray
    shape: tuple[int, int]

    def __post_init__(self) -> None:
        matrices = np.asarray(self.matrices, np.float64)
        if matrices.ndim != 3 or matrices.shape[1:] != (3, 4) or not len(matrices):
            raise InputError(f"matrices: expected one 3x4 matrix a view, got shape {matrices.shape}")
        if not np.isfinite(matrices).all():
            raise InputError("matrices: expected finite numbers, got NaN or infinity")
        broken = (np.linalg.matrix_rank(matrices) < 3) | (matrices[:, 2, 3] == 0)
        if broken.any():
            raise InputError(f"matrices: view {broken.argmax()} is singular, or has its source at the isocentre")
        object.__setattr__(self, "matrices", matrices / matrices[:, 2:, 3:])
        object.__setattr__(self, "shape", (int(self.shape[0]), int(self.shape[1])))

    @classmethod
    def circular(
        cls,
        *,
        views: int = 400,
        arc_deg: float = 200.0,
        start_deg: float = 0.0,
        source_isocentre_mm: float = 622.0,
        source_detector_mm: float = 1164.0,
        pixel_mm: float = 0.305,
        shape: tuple[int, int] = (976, 976),
        offset_mm: tuple[float, float] = (0.0, 0.0),
    ) -> Self:
        """An orbit about z. The defaults are the paper's C-arm.

        At angle 0 the source is on -y, columns run along +x and rows along -z. Positive angles turn +x towards +y.

        Parameters
        ----------
        views : int, optional
            The number of views.
        arc_deg : float, optional
            The views are `arc_deg / views` apart.
        start_deg : float, optional
            The first view's angle.
        source_isocentre_mm, source_detector_mm : float, optional
            The distances from the source to the isocentre and to the detector.
        pixel_mm : float, optional
            The pitch on the detector.
        shape : pair of int, optional
            The detector's rows and columns.
        offset_mm : pair of float, optional
            Moves the detector along its (columns, rows).

        Examples
        --------
        >>> geometry = markeras.ConeGeometry.circular(views=200, shape=(488, 488), pixel_mm=0.61)
        >>> len(geometry[::2]), round(geometry.field_mm)
        (100, 159)
        """
        if views < 1 or not 0 < source_isocentre_mm <= source_detector_mm or not pixel_mm > 0:
            raise InputError(
                "a circular orbit needs views >= 1, pixel_mm > 0 and 0 < source_isocentre_mm <= source_detector_mm, "
                f"got {views}, {pixel_mm}, {source_isocentre_mm} and {source_detector_mm}"
            )
        angles = np.deg2rad(start_deg + np.arange(views) * arc_deg / views)
        cos, sin = np.cos(angles), np.sin(angles)
        pose = np.zeros((views, 3, 4))
        pose[:, 0, 0], pose[:, 0, 1], pose[:, 1, 2] = cos, sin, -1
        pose[:, 2, 0], pose[:, 2, 1], pose[:, 2, 3] = -sin, cos, source_isocentre_mm
        camera = np.diag([source_detector_mm / pixel_mm, source_detector_mm / pixel_mm, 1])
        camera[:2, 2] = (np.array(shape[::-1]) - 1) / 2 - np.array(offset_mm) / pixel_mm
        return cls(camera @ pose, shape)

    @classmethod
    def of(cls, geometry: "ConeGeometry | ArrayLike", stack_shape: tuple[int, ...]) -> "ConeGeometry":
        """The geometry of a stack of views. Raises `InputError` if the two do not fit.

        Parameters
        ----------
        geometry : ConeGeometry or array_like
            The geometry, or just its (views, 3, 4) matrices.
        stack_shape : tuple of int
            The stack's (views, rows, columns).

        Examples
        --------
        >>> geometry = markeras.ConeGeometry.circular(views=4, shape=(101, 101))
        >>> markeras.ConeGeometry.of(geometry.matrices, (4, 101, 101)).shape
        (101, 101)
        """
        if len(stack_shape) != 3:
            raise InputError(f"expected a stack of (views, rows, columns), got shape {stack_shape}")
        views, rows, columns = stack_shape
        if not isinstance(geometry, ConeGeometry):
            geometry = cls(np.asarray(geometry), (rows, columns))
        if len(geometry) != views:
            raise InputError(f"the geometry has {len(geometry)} matrices, but there are {views} views")
        if geometry.shape != (rows, columns):
            raise InputError(f"the geometry's detector has {geometry.shape} pixels, but views have {(rows, columns)}")
        return geometry

    def __len__(self) -> int:
        return len(self.matrices)

    def __getitem__(self, views: int | slice | np.ndarray) -> "ConeGeometry":
        return ConeGeometry(self.matrices[views].reshape(-1, 3, 4), self.shape)

    def locate(self, points_mm: ArrayLike) -> np.ndarray:
        """Where points fall on the detector.

        Parameters
        ----------
        points_mm : array_like
            One point (x, y, z), or several as (points, 3).

        Returns
        -------
        numpy.ndarray
            (views, points, 2): the (column, row) of each point.

        Examples
        --------
        >>> geometry = markeras.ConeGeometry.circular(views=4, shape=(101, 101))
        >>> geometry.locate((0, 0, 0))[0].round().tolist()
        [[50.0, 50.0]]
        """
        points = np.reshape(points_mm, (-1, 3))
        image = points @ self.matrices[:, :, :3].mT + self.matrices[:, None, :, 3]
        return image[..., :2] / image[..., 2:]

    @cached_property
    def sources(self) -> np.ndarray:
        """(views, 4): each source as (unit vector from the isocentre, 1 / distance), which holds at infinity too."""
        minors = [(-1) ** k * np.linalg.det(np.delete(self.matrices, k, axis=2)) for k in range(4)]
        sources = np.stack(minors, axis=1)
        sources *= np.where(sources[:, 3:] < 0, -1, 1)
        return sources / np.linalg.norm(sources[:, :3], axis=1, keepdims=True)

    @cached_property
    def gradients(self) -> np.ndarray:
        """(views, 2, 3): the columns and rows that a point at the isocentre moves by, per mm."""
        return self.matrices[:, :2, :3] - self.matrices[:, :2, 3:] * self.matrices[:, 2:, :3]

    @property
    def isocentre_pixel_mm(self) -> float:
        """The pixel pitch, scaled to the isocentre."""
        return float(1 / np.median(np.linalg.norm(self.gradients, axis=2)))

    @property
    def field_mm(self) -> float:
        """Twice the reach of the detector from the isocentre: the width of the field of view."""
        centre = np.median(self.matrices[:, :2, 3], axis=0) + 0.5
        return 2 * float(np.maximum(centre, self.shape[::-1] - centre).max()) * self.isocentre_pixel_mm

    @cached_property
    def rows_cross_axis(self) -> bool:
        """Whether the detector's rows, rather than its columns, run across the axis."""
        return bool(np.abs(np.median(self.gradients @ self.axis, axis=0)).argmin() == 0)

    @cached_property
    def radius_mm(self) -> float:
        """The reach of the detector across the axis: the radius of the cylinder that a scan reconstructs."""
        across = 0 if self.rows_cross_axis else 1
        centre = np.median(self.matrices[:, across, 3]) + 0.5
        pixels_per_mm = np.median(np.linalg.norm(self.gradients[:, across], axis=1))
        return float(max(centre, self.shape[1 - across] - centre) / pixels_per_mm)

    @cached_property
    def axis(self) -> np.ndarray:
        """The unit vector that the source turns about."""
        directions = self.sources[:, :3]
        centred = directions - directions.mean(axis=0) if len(self) > 2 else directions
        return np.linalg.eigh(centred.T @ centred).eigenvectors[:, 0]

    def field_slices(self, grid: VoxelGrid) -> Iterator[np.ndarray]:
        """For each slice, the voxels within `radius_mm` of the axis. Beyond it, FDK gives no meaningful value.

        Parameters
        ----------
        grid : VoxelGrid
            The voxels of the volume.

        Examples
        --------
        >>> from markeras.tomography.cone_geometry import VoxelGrid
        >>> geometry = markeras.ConeGeometry.circular(views=4, shape=(101, 101))
        >>> next(geometry.field_slices(VoxelGrid((1, 3, 3), 7.0))).astype(int).tolist()
        [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
        """
        z, y, x = ((np.arange(size) - (size - 1) / 2) * grid.voxel_mm for size in grid.shape)
        for height in z:
            along = self.axis[0] * x + self.axis[1] * y[:, None] + self.axis[2] * height
            yield x**2 + y[:, None] ** 2 + height**2 - along**2 <= self.radius_mm**2

    def about(self, centre_mm: ArrayLike) -> "ConeGeometry":
        """The same rays, for points that are measured from another origin.

        Parameters
        ----------
        centre_mm : array_like
            The new origin, as (x, y, z).

        Examples
        --------
        >>> geometry = markeras.ConeGeometry.circular(views=4, shape=(101, 101))
        >>> np.allclose(geometry.about((5, 0, 0)).locate((0, 0, 0)), geometry.locate((5, 0, 0)))
        True
        """
        move = np.eye(4)
        move[:3, 3] = centre_mm
        return ConeGeometry(self.matrices @ move, self.shape)

    def remapped(self, pixels: ArrayLike, shape: tuple[int, int] | None = None) -> "ConeGeometry":
        """The same rays on another detector.

        Parameters
        ----------
        pixels : array_like
            The 3x3 matrix from the old (column, row, 1) to the new.
        shape : pair of int, optional
            The new detector's rows and columns, if they differ.

        Examples
        --------
        >>> geometry = markeras.ConeGeometry.circular(views=4, shape=(101, 101))
        >>> geometry.remapped(np.diag([0.5, 0.5, 1]), (51, 51)).locate((0, 0, 0))[0].round().tolist()
        [[25.0, 25.0]]
        """
        return ConeGeometry(np.asarray(pixels) @ self.matrices, shape or self.shape)
