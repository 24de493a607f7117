"""Options and output that the C-arm commands share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from markeras.cli.model_type import MODEL

if TYPE_CHECKING:
    from markeras.carm.files.scan_input import Layout, ScanInput

EXISTING = click.Path(exists=True, path_type=Path)
POSITIVE = click.FloatRange(0, math.inf, min_open=True, max_open=True)
_LISTED = 5


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _number_or_file(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    try:
        return None if value is None else POSITIVE.convert(float(value), parameter, context)
    except ValueError:
        return EXISTING.convert(str(value), parameter, context)


def geometry_options(*, required: bool) -> Callable[[Any], Any]:
    return _together(
        click.option(
            "--geometry",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            required=required,
            help="RTK's XML, a circular orbit as JSON, or 3x4 matrices or ASTRA's cone_vec as JSON, text or .npy.",
        ),
        click.option("--pixel-mm", type=POSITIVE, help="The detector's pitch, for RTK's XML if the images lack it."),
        click.option("--origin-mm", type=(float, float), metavar="U V", help="The first pixel's place, likewise."),
        click.option("--transpose", is_flag=True, help="Rows and columns are swapped, compared with the geometry."),
        click.option("--flip-left-right", is_flag=True, help="The columns run the other way."),
        click.option("--flip-top-bottom", is_flag=True, help="The rows run the other way."),
        click.option("--reverse-views", is_flag=True, help="The views are in reverse order."),
    )


exposure_options = _together(
    click.option("--flat", type=EXISTING, multiple=True, help="Images of air. It may be repeated."),
    click.option("--dark", type=EXISTING, multiple=True, help="Images without the beam. It may be repeated."),
    click.option(
        "--i0",
        metavar="N|FILE",
        callback=_number_or_file,
        help="The value in air, or a file with one for each view.  [default: each view's brightest part]",
    ),
    click.option("--line-integrals", is_flag=True, help="The values are already -ln(I / I0)."),
    click.option("--trust-polarity", is_flag=True, help="Go on even if the views look inverted."),
)
grid_options = _together(
    click.option("--voxel-mm", type=POSITIVE, help="[default: from the geometry]"),
    click.option("--voxels", type=click.IntRange(1), help="Along each side of the grid.  [default: from the geometry]"),
)
model_option = click.option(
    "--model", type=MODEL, help="A model file, a training run, or a shipped model's name.  [default: the shipped one]"
)
sliding_option = click.option(
    "--sliding-window",
    "sliding",
    is_flag=True,
    help="Stitch overlapping patches as the paper does, which is far slower.",
)


def layout(options: dict[str, Any]) -> "Layout":
    """Take the options that fit the views to their geometry out of `options`."""
    from markeras.carm.files.scan_input import Layout

    return Layout(**{one.name: options.pop(one.name) for one in fields(Layout)})


def scan_input(projections: Path, options: dict[str, Any]) -> "ScanInput":
    """Take the geometry and exposure options out of `options`."""
    flat, dark, i0, line_integrals = (options.pop(name) for name in ("flat", "dark", "i0", "line_integrals"))
    if line_integrals and (flat or dark or i0):
        raise click.UsageError("--line-integrals cannot go with --flat, --dark or --i0.")

    from markeras.carm.files.projections import Exposure
    from markeras.carm.files.scan_input import ScanInput

    exposure = Exposure(flat, dark, i0, line_integrals)
    return ScanInput(projections, options.pop("geometry"), exposure, layout(options), options.pop("trust_polarity"))


def echo_discarded(discarded: Sequence[dict[str, Any]]) -> None:
    for one in discarded[:_LISTED]:
        click.echo(
            "Discarded an object of {mean_pixels} pixels in views {first_view} to {last_view} "
            "(view {view}, row {row}, column {column}): {reason}".format(**one)
        )
    if len(discarded) > _LISTED:
        click.echo(f"Discarded {len(discarded) - _LISTED} smaller objects too")


def echo_motion(largest_mm: float) -> None:
    if largest_mm:
        click.echo(f"The views lie up to {largest_mm:.1f} mm from their geometry, by motion or by its calibration")


def echo_report(report: dict[str, Any], out: Path) -> None:
    echo_discarded(report.get("discarded", ()))
    if report["fault"]:
        raise click.ClickException(f"{report['fault']}. See {out / 'overlay.png'} and {out / 'report.json'}")
    echo_motion(report.get("motion_mm", 0))
    metal = f"{report['metal_pixels'] / math.prod(report['shape']):.2%} of the pixels are metal"
    checked = (
        f"the check discarded {report['discarded_share']:.1%} of the masks" if report["checked"] else "not checked"
    )
    click.echo(f"Wrote {out / 'masks.tif'}: {metal}; {checked}")
