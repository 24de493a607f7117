"""CT volumes in NRRD and MetaImage files."""

import copy
from pathlib import Path
from typing import Any

import numpy as np

from markeras.ct.files.volumes.volume import Volume
from markeras.errors import InputError
from markeras.io.itk import is_deflated, open_itk, read_itk, voxel_type, write_itk
from markeras.io.nifti import LPS_RAS_FLIP

_DESCRIPTION = "markeras"
# ITK's notes on how the file was stored, which it works out again for the new one.
_OF_THE_FILE = ("ITK_", "NRRD_")


def itk_header(path: Path) -> Any:
    """The file's shape, type and geometry as a nibabel image, without its voxels."""
    import nibabel

    reader = open_itk(path)
    if (channels := reader.GetNumberOfComponents()) > 1:
        raise InputError(f"{path}: not a CT volume: {channels} values a voxel; save each phase as a file of its own")
    count, affine = min(reader.GetDimension(), 3), np.eye(4)
    steps = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)) * reader.GetSpacing()
    affine[:count, :count], affine[:count, 3] = steps[:count, :count], reader.GetOrigin()[:count]
    nothing = np.broadcast_to(np.zeros((), voxel_type(reader)), reader.GetSize())
    image = nibabel.Nifti1Image(nothing, LPS_RAS_FLIP @ affine, dtype=nothing.dtype)
    if reader.HasMetaDataKey(_DESCRIPTION):
        image.header["descrip"] = reader.GetMetaData(_DESCRIPTION).encode(errors="replace")
    return image


class ItkVolume(Volume):
    """The voxels are in memory, because ITK reads and writes a file whole."""

    def __init__(self, path: Path) -> None:
        import SimpleITK

        self.image, self._reader, self._deflated = itk_header(path), open_itk(path), is_deflated(path)
        self._voxels: np.ndarray = SimpleITK.GetArrayFromImage(read_itk(path)).T

    @property
    def stored(self) -> np.ndarray:
        return self._voxels

    def copy(self, folder: Path) -> Volume:
        other = copy.copy(self)
        other._voxels = self._voxels.copy("F")
        return other

    def save(self, path: Path, description: str) -> None:
        import SimpleITK

        image: Any = SimpleITK.GetImageFromArray(self._voxels.T, isVector=False)
        image.SetOrigin(self._reader.GetOrigin())
        image.SetSpacing(self._reader.GetSpacing())
        image.SetDirection(self._reader.GetDirection())
        for key in self._reader.GetMetaDataKeys():
            if not key.startswith(_OF_THE_FILE):
                image.SetMetaData(key, self._reader.GetMetaData(key).encode(errors="replace").decode())
        image.SetMetaData(_DESCRIPTION, description)
        write_itk(path, image, self._deflated)
