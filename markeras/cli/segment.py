"""`markeras segment` and `markeras check`."""

from pathlib import Path
from typing import Any

import click

from markeras.cli import carm_options as shared


@click.command()
@click.argument("projections", type=shared.EXISTING)
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@shared.geometry_options(required=False)
@click.option("--no-check", is_flag=True, help="Leave out the consistency check, as for single radiographs.")
@shared.exposure_options
@shared.model_option
@click.option(
    "--threshold",
    type=click.IntRange(1, 99),
    help="The least probability of metal, in percent.  [default: the model's own, at most 10 with a check]",
)
@shared.sliding_option
def segment(projections: Path, out: Path, no_check: bool, **options: Any) -> None:
    """Find the metal in C-arm PROJECTIONS and check it in 3D.

    The folder OUT gets masks.tif with one page a view, the masks from before the check, the 3D metal, a picture and
    a report.
    """
    if not (no_check or options["geometry"]):
        raise click.UsageError("Give --geometry FILE for the consistency check, or --no-check.")
    options["geometry"] = None if no_check else options["geometry"]
    scan = shared.scan_input(projections, options)

    from markeras.carm.segment_files import segment_scan

    shared.echo_report(segment_scan(scan, out, **options), out)


@click.command()
@click.argument("masks", type=shared.EXISTING)
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@shared.geometry_options(required=True)
@click.option(
    "--agreement",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.95,
    help="The fraction of the views that see a voxel that must mark it.",
)
@click.option(
    "--coverage-deg", type=click.FloatRange(0, 360), default=30.0, help="The least angle that must see a voxel."
)
@shared.grid_options
def check(masks: Path, out: Path, geometry: Path, **settings: Any) -> None:
    """Keep what is consistent in 3D in a stack of metal MASKS, and fill its gaps.

    The folder OUT gets masks.tif with one page a view, the 3D metal, a picture and a report.
    """
    from markeras.carm.files.scan_input import ScanInput
    from markeras.carm.segment_files import check_masks

    scan = ScanInput(masks, geometry, layout=shared.layout(settings))
    shared.echo_report(check_masks(scan, out, **settings), out)
