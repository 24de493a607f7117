"""A volume's voxels, whichever format holds them."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from markeras.ct.files.slices import StoredSlice


class Volume(ABC):
    """A file's voxels as they are stored. `image` describes them, as a nibabel image."""

    image: Any
    slope, intercept = 1.0, 0.0

    @property
    @abstractmethod
    def stored(self) -> np.ndarray:
        """The voxels, in the order of the file's axes."""

    @abstractmethod
    def copy(self, folder: Path) -> "Volume":
        """A volume that may be changed and saved. Its temporary file, if it needs one, is in `folder`."""

    @abstractmethod
    def save(self, path: Path, description: str) -> None: ...

    def axial(self, voxels: np.ndarray) -> np.ndarray:
        """A view of an array of the file's shape as [phase, slice, row, column]."""
        return voxels[(..., *[None] * (4 - voxels.ndim))].transpose(3, *axes(self.image))

    def scaled(self, stored: np.ndarray) -> StoredSlice:
        return StoredSlice(stored, self.slope, self.intercept)

    def to_hu(self, stored: np.ndarray) -> np.ndarray:
        return self.scaled(stored).to_hu(stored)


def axes(image: Any) -> tuple[int, int, int]:
    """The voxel axes that run through slices, rows and columns. Tools store a volume in any order."""
    directions = image.affine[:3, :3] / np.linalg.norm(image.affine[:3, :3], axis=0)
    through = int(np.abs(directions[2]).argmax())
    rows, columns = sorted({0, 1, 2} - {through}, key=lambda axis: -abs(directions[1, axis]))
    return through, rows, columns
