"""A coarser detector, whose pixels are squares of the real one's. Rows and columns that are left over are dropped."""

import numpy as np

from markeras.tomography.cone_geometry import ConeGeometry


def binned(view: np.ndarray, size: int) -> np.ndarray:
    """The mean of each square."""
    rows, columns = (count // size * size for count in view.shape)
    lines = view[:rows, :columns].reshape(-1, size, columns).sum(axis=1, dtype=np.float32)
    return sum((lines[:, offset::size] for offset in range(1, size)), lines[:, ::size]) / size**2


def binned_geometry(geometry: ConeGeometry, size: int) -> ConeGeometry:
    to_squares = np.array([[1, 0, (1 - size) / 2], [0, 1, (1 - size) / 2], [0, 0, size]]) / size
    return geometry.remapped(to_squares, (geometry.shape[0] // size, geometry.shape[1] // size))
