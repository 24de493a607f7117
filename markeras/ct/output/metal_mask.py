"""Save a series' metal mask, or its expected error, where a viewer can lay it over the CT."""

import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from markeras.ct.files.series import Series
from markeras.ct.files.volumes.slices import load_volume
from markeras.io.atomic import whole_file
from markeras.io.nifti import LPS_RAS_FLIP

_ON_THE_GRID_MM = 0.05


def write_on_grid(series: Series, image_of: Callable[[int], np.ndarray], dtype: DTypeLike, stem: Path) -> Path:
    """Write an image for each slice, as NIfTI. That cannot hold uneven spacing: such a series gets a TIFF's pages."""
    import nibabel
    import tifffile

    affine = None if series.is_volume else _even_affine(series)
    images = (image_of(index).astype(dtype) for index in range(len(series.slices)))
    shape = (len(series.slices), *series.slices[0].shape)
    path = stem.with_name(stem.name + (".tif" if affine is None and not series.is_volume else ".nii.gz"))
    with whole_file(path) as partial:
        if series.is_volume:
            volume = load_volume(series.path)
            voxels = np.zeros(volume.stored.shape, dtype)
            for where, image in zip(series.slices, images, strict=True):
                volume.axial(voxels)[where.phase, where.frame] = image
            type(volume.image)(voxels, None, volume.image.header, dtype=dtype).to_filename(partial)
        elif affine is None:
            tifffile.imwrite(partial, images, shape=shape, dtype=dtype, compression=None, photometric="minisblack")
        else:
            header = nibabel.Nifti1Header()
            header.set_data_dtype(dtype)
            header.set_data_shape(shape[::-1])
            header.set_zooms(np.linalg.norm(affine[:3, :3], axis=0))
            header.set_sform(affine, "scanner")
            header.set_xyzt_units("mm")
            with gzip.open(partial, "wb", compresslevel=1) as file:
                header.write_to(file)
                file.writelines(image.tobytes() for image in images)
    return path


def _even_affine(series: Series) -> np.ndarray | None:
    """From (column, row, slice) to NIfTI's RAS millimetres, if the slices lie on one grid."""
    affine, origins = series.affine(), np.array([one.origin_mm for one in series.dicom_slices])
    on_grid = origins[0] + np.arange(len(origins))[:, None] * affine[:3, 2]
    return LPS_RAS_FLIP @ affine if np.abs(origins - on_grid).max() < _ON_THE_GRID_MM else None
