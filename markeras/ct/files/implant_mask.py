"""A user's mask of where to put metal, on the grid of a series."""

from pathlib import Path

import numpy as np

from markeras.ct.files.series import Series
from markeras.ct.files.volumes.slices import load_volume
from markeras.errors import InputError, blaming
from markeras.io.nifti import LPS_RAS_FLIP, is_nifti
from markeras.io.stacks import as_masks, read_stack

_ON_THE_GRID_VOXELS = 0.1


def read_implant_mask(path: Path, series: Series) -> np.ndarray:
    """Each voxel's share of metal. A NIfTI mask is laid by its affine; other files have a page for each slice."""
    mask = _from_nifti(path, series) if is_nifti(path) else read_stack(path).values
    shape = (len(series.slices), *series.slices[0].shape)
    if mask.shape != shape:
        raise InputError(f"{path}: expected a mask of the series' shape {shape}; got {mask.shape}")
    if not mask.any():
        raise InputError(f"{path}: the mask is empty")
    if mask.dtype.kind == "f" and mask.min() >= 0 and mask.max() <= 1:
        return mask
    return as_masks(mask, str(path))


def _from_nifti(path: Path, series: Series) -> np.ndarray:
    import nibabel
    from nibabel import orientations

    volume = load_volume(series.path) if series.is_volume else None
    affine = volume.image.affine if volume else LPS_RAS_FLIP @ series.affine()
    with blaming(path, "not a NIfTI mask"):
        image = nibabel.squeeze_image(nibabel.Nifti1Image.from_filename(path))
        turn = orientations.ornt_transform(nibabel.io_orientation(image.affine), nibabel.io_orientation(affine))
        image = image.as_reoriented(turn)
        voxels = np.asarray(image.dataobj)
    corners = np.vstack([np.zeros(3), np.diag(np.array(image.shape[:3]) - 1)])
    if (
        np.abs(nibabel.affines.apply_affine(np.linalg.inv(affine) @ image.affine, corners) - corners).max()
        > _ON_THE_GRID_VOXELS
    ):
        raise InputError(f"{path}: the mask does not lie on the series' grid; resample it first")
    pages = volume.axial(voxels)[0][[one.frame for one in series.slices]] if volume else voxels.T
    return pages
