"""From projections to a volume without metal streaks."""

from pathlib import Path

from markeras.carm.api import metal_to_remove
from markeras.carm.check.review import Review
from markeras.carm.files.output import sole_writer
from markeras.carm.files.scan_input import ScanInput
from markeras.carm.files.volume_out import write_volume
from markeras.carm.reconstruction.hardening import KVP_RANGE
from markeras.carm.reconstruction.inpainting import reconstruction_grid
from markeras.carm.reconstruction.volume import volume_hu
from markeras.errors import InputError
from markeras.io.nifti import is_nifti
from markeras.io.stacks import SUFFIXES, read_masks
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
    kvp: float | None = None,
) -> tuple[VoxelGrid, Review | None]:
    """Without `masks` the metal is segmented first. Also returns the check's review, unless it is `uncorrected`."""
    if out.suffix.lower() in SUFFIXES:
        raise InputError(f"{out}: expected a name that ends in .nii or .nii.gz, or a folder for DICOM")
    with sole_writer(out):
        if out.exists() and (is_nifti(out) or not out.is_dir() or any(out.iterdir())):
            raise FileExistsError(f"{out}: already exists, and is never overwritten")
        stack, geometry = scan.line_integrals(exact=True)
        assert geometry is not None
        views, grid = stack.values, reconstruction_grid(geometry, voxel_mm, voxels)
        verdict = None
        if not uncorrected:
            verdict = metal_to_remove(views, geometry, read_masks(masks).values if masks else None, model)
        # Line integrals may have been corrected already, so only an option says that they were not.
        if kvp is None and not scan.exposure.line_integrals and KVP_RANGE[0] <= stack.kvp <= KVP_RANGE[1]:
            kvp = stack.kvp
        hu = volume_hu(views, geometry, grid, verdict.accepted() if verdict else None, water_per_mm, kvp)
        # `reduce` knows a corrected volume by these words.
        description = "C-arm FDK" if uncorrected else "C-arm FDK, MAR by markeras"
        write_volume(out, hu, grid.voxel_mm, grid.affine[:3, 3], description)
    return grid, verdict
