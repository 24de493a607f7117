"""`markeras evaluate series`."""

from pathlib import Path

import click

from markeras.cli.reduce import ignore_header_faults

_SERIES = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("corrected", type=_SERIES)
@click.argument("reference", type=_SERIES)
@click.option("--uncorrected", type=_SERIES, help="The series before correction, for its figures and the metal's.")
@click.option("--window", type=(float, float), default=(-1024, 3071), metavar="LOW HIGH", help="HU, for PSNR and SSIM.")
@click.option(
    "--region",
    "regions",
    type=(str, float, float, float, click.FloatRange(0, min_open=True)),
    multiple=True,
    metavar="NAME X Y Z RADIUS",
    help="A sphere of your own, in mm in CORRECTED's patient coordinates. Repeat for more.",
)
@click.option(
    "--json", "json_path", type=click.Path(dir_okay=False, path_type=Path), help="Also save the figures here."
)
def series(
    corrected: Path,
    reference: Path,
    uncorrected: Path | None,
    window: tuple[float, float],
    regions: tuple[tuple[str, float, float, float, float], ...],
    json_path: Path | None,
) -> None:
    """Compare CORRECTED, by any method, with REFERENCE, a scan of the same object without metal.

    Each is one DICOM series or a NIfTI file. They are aligned rigidly first, or refused.
    """
    if not window[0] < window[1]:
        raise click.BadParameter("LOW must be less than HIGH", param_hint="--window")
    if json_path and json_path.suffix.lower() != ".json":
        raise click.BadParameter("the name must end in .json", param_hint="--json")

    from markeras.ct.commissioning.compare_series import compare_series, table, write_json
    from markeras.ct.commissioning.figures import Sphere

    ignore_header_faults()
    spheres = [Sphere(name, (x, y, z), radius) for name, x, y, z, radius in regions]
    result = compare_series(corrected, reference, uncorrected, window_hu=window, spheres=spheres)
    click.echo("\n".join(table(result)))
    if json_path:
        write_json(result, json_path)
