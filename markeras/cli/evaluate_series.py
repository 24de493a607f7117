"""`markeras evaluate series`."""

from pathlib import Path
from typing import Any

import click

from markeras.cli.reduce import ignore_header_faults, printable

_SERIES = click.Path(exists=True, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, path_type=Path)
_PLACE = (str, float, float, float, click.FloatRange(0, min_open=True))
# Apart from 1 and 2, which are bad input and a wrong command line, and from the 3 of `reduce`.
FAILED = 4


@click.command()
@click.argument("corrected", type=_SERIES)
@click.argument("reference", type=_SERIES)
@click.option("--uncorrected", type=_SERIES, help="The series before correction, for its figures and the metal's.")
@click.option("--baseline", type=_SERIES, help="An earlier correction of the same scan, to show what has changed.")
@click.option("--tolerances", type=_FILE, help="A TOML file of your limits on the figures, for a verdict.")
@click.option("--calibration", type=_FILE, help="Your table from HU to stopping power or density, as CSV or text.")
@click.option(
    "--calibration-column",
    "calibration_columns",
    multiple=True,
    metavar="HEADING",
    help="The column to use, if that table has several of HU or of values. Repeat for both.",
)
@click.option("--window", type=(float, float), default=(-1024, 3071), metavar="LOW HIGH", help="HU, for PSNR and SSIM.")
@click.option(
    "--region",
    "regions",
    type=_PLACE,
    multiple=True,
    metavar="NAME X Y Z RADIUS",
    help="A sphere of your own, in mm in CORRECTED's patient coordinates. Repeat for more.",
)
@click.option(
    "--implant",
    "implants",
    type=_PLACE,
    multiple=True,
    metavar="NAME X Y Z DIAMETER",
    help="The centre and the true diameter of a rod or a ball, in mm, to check its size. Repeat for more.",
)
@click.option("--json", "json_path", type=_OUTPUT, help="Also save the figures here.")
@click.option("--record", type=_OUTPUT, help="Also save a printable record with pictures, as HTML.")
def series(window: tuple[float, float], **options: Any) -> None:
    """Compare CORRECTED, by any method, with REFERENCE, a scan of the same object without metal.

    Each is one DICOM series or a NIfTI file. They are aligned rigidly first, or refused.

    With --tolerances, the exit status is 4 if a figure is out of tolerance or could not be measured.
    """
    if not window[0] < window[1]:
        raise click.BadParameter("LOW must be less than HIGH", param_hint="--window")
    for name, option, suffix in (("json_path", "--json", ".json"), ("record", "--record", ".html")):
        if options[name] and options[name].suffix.lower() != suffix:
            raise click.BadParameter(f"the name must end in {suffix}", param_hint=option)

    from markeras.ct.commissioning.api import evaluate_series
    from markeras.ct.commissioning.wording import table

    ignore_header_faults()
    result = evaluate_series(window_hu=window, **options)
    click.echo("\n".join(map(printable, table(result.figures))))
    if result.passed is False:
        raise click.exceptions.Exit(FAILED)
