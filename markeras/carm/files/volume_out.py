"""Write a C-arm volume. The geometry's x, y and z become DICOM's patient axes."""

from pathlib import Path

import nibabel
import numpy as np

from markeras.io.atomic import whole_file
from markeras.io.dicom_new import write_new_series
from markeras.io.nifti import LPS_RAS_FLIP, is_nifti


def write_nifti(path: Path, volume: np.ndarray, voxel_mm: float, origin_mm: np.ndarray, description: str = "") -> None:
    """`volume` is (z, y, x), and `origin_mm` the (x, y, z) of its first voxel. The file is indexed (x, y, z)."""
    affine = np.diag([voxel_mm, voxel_mm, voxel_mm, 1.0])
    affine[:3, 3] = origin_mm
    image = nibabel.Nifti1Image(volume.T, LPS_RAS_FLIP @ affine)
    image.set_qform(image.affine, "scanner")
    image.set_sform(image.affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description.encode()
    with whole_file(path) as partial:
        nibabel.save(image, partial)


def write_volume(path: Path, hu: np.ndarray, voxel_mm: float, origin_mm: np.ndarray, description: str) -> None:
    """As NIfTI if the name ends in .nii or .nii.gz, and otherwise as a folder of DICOM CT slices."""
    if is_nifti(path):
        write_nifti(path, hu, voxel_mm, origin_mm, description)
    else:
        origin = origin_mm.tolist()
        write_new_series(
            path,
            hu,
            pixel_mm=voxel_mm,
            slice_mm=voxel_mm,
            description=description,
            patient_id="C-ARM",
            origin_mm=origin,
        )
