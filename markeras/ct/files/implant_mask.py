"""A user's mask on the grid of a series."""

from pathlib import Path

import numpy as np

from markeras.ct.files.series import Series
from markeras.ct.files.volumes.itk import ItkVolume
from markeras.ct.files.volumes.nifti import NiftiVolume
from markeras.ct.files.volumes.slices import is_volume, load_volume, volume_files
from markeras.errors import InputError, blaming
from markeras.io.nifti import LPS_RAS_FLIP, is_nifti
from markeras.io.stacks import as_masks, read_stack

_ON_THE_GRID_VOXELS = 0.1


def read_implant_mask(path: Path, series: Series) -> np.ndarray:
    """Each voxel's fraction of metal. A volume is laid by its geometry, and other files have a page for each slice."""
    mask = _from_volume(path, series) if is_volume(path) else read_stack(path).values
    shape = (len(series.slices), *series.slices[0].shape)
    if mask.shape != shape:
        raise InputError(f"{path}: expected a mask of the series' shape {shape}; got {mask.shape}")
    if not mask.any():
        raise InputError(f"{path}: the mask is empty")
    if mask.dtype.kind == "f" and mask.min() >= 0 and mask.max() <= 1:
        return mask
    return as_masks(mask, str(path))


def mask_files(path: Path) -> list[Path]:
    return volume_files(path) if is_volume(path) else [path]


def _from_volume(path: Path, series: Series) -> np.ndarray:
    """It may be cut to a box within the series' grid, as 3D Slicer saves a segmentation."""
    import nibabel
    from nibabel import orientations

    volume = load_volume(series.path) if series.is_volume else None
    affine = volume.image.affine if volume else LPS_RAS_FLIP @ series.affine()
    shape = (*volume.stored.shape, 1)[:3] if volume else (*series.slices[0].shape[::-1], len(series.slices))
    with blaming(path, "not a mask of one volume"):
        stored = NiftiVolume(path) if is_nifti(path) else ItkVolume(path)
        values = stored.stored if (stored.slope, stored.intercept) == (1, 0) else stored.to_hu(stored.stored)
        values = np.array(values).reshape((*values.shape, 1)[:3])
        turn = orientations.ornt_transform(nibabel.io_orientation(stored.image.affine), nibabel.io_orientation(affine))
        turned = stored.image.affine @ orientations.inv_ornt_aff(turn, values.shape)
        values = orientations.apply_orientation(values, turn)
    corners = np.vstack([np.zeros(3), np.diag(np.array(values.shape) - 1)])
    shifts = nibabel.affines.apply_affine(np.linalg.inv(affine) @ turned, corners) - corners
    start = np.rint(shifts[0]).astype(int)
    margins = np.transpose([start, np.subtract(shape, values.shape) - start])
    if np.abs(shifts - start).max() > _ON_THE_GRID_VOXELS or margins.min() < 0:
        raise InputError(f"{path}: the mask does not lie on the series' grid; resample it first")
    voxels = np.pad(values, margins)
    return volume.axial(voxels)[0][[one.frame for one in series.slices]] if volume else voxels.T
