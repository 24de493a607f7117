"""`markeras reconstruct`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from markeras.cli import carm_options as shared


@click.command()
@click.argument("projections", type=shared.EXISTING)
@click.argument("out", type=click.Path(path_type=Path))
@shared.geometry_options(required=True)
@shared.exposure_options
@click.option("--masks", type=shared.EXISTING, help="The metal in each view.  [default: segment it]")
@shared.model_option
@click.option("--uncorrected", is_flag=True, help="Leave the metal's streaks, to compare with.")
@shared.grid_options
@click.option("--water-per-mm", type=shared.POSITIVE, default=0.02, help="The attenuation that reads 0 HU.")
@click.option("--kvp", type=shared.POSITIVE, help="The tube voltage, to correct beam hardening.  [default: from DICOM]")
def reconstruct(projections: Path, out: Path, **options: Any) -> None:
    """Reconstruct C-arm PROJECTIONS without metal streaks.

    OUT is a NIfTI file if its name ends in .nii or .nii.gz, and otherwise a folder for a DICOM series.
    """
    if sum(bool(options[name]) for name in ("masks", "model", "uncorrected")) > 1:
        raise click.UsageError("Give only one of --masks, --model and --uncorrected.")
    scan = shared.scan_input(projections, options)

    from markeras.carm.reconstruct_files import reconstruct_scan

    grid, verdict = reconstruct_scan(scan, out, **options)
    shared.echo_motion(verdict.motion.largest_mm if verdict and verdict.motion else 0)
    if verdict and verdict.discarded:
        shared.echo_discarded([asdict(one) for one in verdict.discarded])
        click.echo("What was discarded stays in the views, so it is in the volume with its streaks")
    click.echo(f"Wrote {out}: {grid.shape[0]} voxels a side, of {grid.voxel_mm:g} mm")
