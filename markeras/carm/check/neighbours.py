"""Neighbourhoods of a sparse set of voxels, whose whole grid would be too large to hold."""

import numpy as np
from scipy import ndimage


def largest_nearby(index: np.ndarray, values: np.ndarray, reach: float) -> np.ndarray:
    """For each voxel of (count, 3), the largest of the `values` within one to two times `reach` voxels, or 0."""
    cells = ((index - index.min(axis=0)) / reach).astype(np.int32)
    largest = np.zeros(cells.max(axis=0) + 1, np.float32)
    flat = np.ravel_multi_index(tuple(cells.T), largest.shape)
    np.maximum.at(largest.ravel(), flat, values.astype(np.float32))
    return ndimage.maximum_filter(largest, 3).take(flat)
