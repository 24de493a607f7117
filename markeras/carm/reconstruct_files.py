"""From projections to a volume without metal streaks."""

from pathlib import Path

from markeras.carm.api import find_metal, segmentation_model
from markeras.carm.check.discards import Discarded
from markeras.carm.files.scan_input import ScanInput
from markeras.carm.files.volume_out import write_volume
from markeras.carm.reconstruction.inpainting import reconstruction_grid
from markeras.carm.reconstruction.volume import volume_hu
from markeras.errors import InputError
from markeras.io.nifti import is_nifti
from markeras.io.stacks import read_masks
from markeras.tomography.cone_geometry import VoxelGrid


def reconstruct_scan(
    scan: ScanInput,
    out: Path,
    *,
    masks: Path | None,
    model: Path | None,
    uncorrected: bool,
    voxel_mm: float | None,
    voxels: int | None,
    water_per_mm: float,
) -> tuple[VoxelGrid, list[Discarded]]:
    """Without `masks` the metal is segmented first; what the check then discarded is returned."""
    if out.exists() and (is_nifti(out) or not out.is_dir() or any(out.iterdir())):
        raise FileExistsError(f"{out}: already exists, and is never overwritten")
    if out.suffix.lower() in (".tif", ".tiff", ".mha", ".mhd", ".npy", ".nrrd", ".dcm"):
        raise InputError(f"{out}: expected a name that ends in .nii or .nii.gz, or a folder for DICOM")
    stack, geometry = scan.line_integrals()
    assert geometry is not None
    views, grid = stack.values, reconstruction_grid(geometry, voxel_mm, voxels)
    metal, discarded = read_masks(masks).values if masks else None, []
    if not (masks or uncorrected):
        found = find_metal(views, geometry, segmentation_model(model))
        metal, discarded = found.masks(), found.review.discarded if found.review else []
    hu = volume_hu(views, geometry, grid, metal, water_per_mm)
    description = "C-arm FDK" if uncorrected else "C-arm FDK, MAR by markeras"
    write_volume(out, hu, grid.voxel_mm, grid.affine[:3, 3], description)
    return grid, discarded
