"""`markeras reduce`."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from markeras.cli.model_type import MODEL

SOME_LEFT_OUT = 3
_GAPS_SHOWN = 5


def correction_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--allow-corrected",
            is_flag=True,
            help="Also take series that markeras or the scanner's own MAR has already corrected.",
        ),
        click.option(
            "--model",
            type=MODEL,
            help="Your own weights, in place of the shipped ones.",
        ),
        click.option(
            "--method",
            type=click.Choice(["unet", "rl-arcnn", "nmar", "li"]),
            default="unet",
            help="Two networks, and two classical methods.",
        ),
    ):
        command = option(command)
    return command


def printable(line: str) -> str:
    """File names and DICOM text may hold line breaks and terminal escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


def ignore_header_faults() -> None:
    """pydicom warns of every value that breaks the standard. Those that matter get our own message."""
    warnings.filterwarnings("ignore", module="pydicom")


@click.command()
@click.argument("source", metavar="IN", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@correction_options
@click.option(
    "--save-mask",
    is_flag=True,
    help="Also save each series' metal mask, and its expected error if the model gives one, in OUT/markeras-evidence.",
)
@click.option(
    "--metal",
    metavar="FILE|NAME",
    multiple=True,
    help="A mask file, or a contour in IN, to treat as metal however faint it is. May be repeated.",
)
@click.option(
    "--protect",
    metavar="FILE|NAME",
    multiple=True,
    help="A mask file, or a contour in IN, whose values must not change. May be repeated.",
)
def reduce(source: Path, out: Path, **options: Any) -> None:
    """Correct every CT series in IN, a folder tree or a DICOM, NIfTI, NRRD or MetaImage file.

    OUT gets a new series for each, and a report. Running again finishes an interrupted job.
    The exit status is 3 if some CT was left out, and 1 if all of it was.
    """
    from markeras.ct.reduce_files import Written
    from markeras.ct.series_api import reduce_folder

    def say(event: Written | str) -> None:
        if isinstance(event, str):
            click.echo(printable(f"Left out: {event}"), err=True)
            return
        changed, count = event.record["slices_changed"], len(event.record["slices"])
        state = (
            f"{changed} of {count} slices changed"
            if changed or event.record["slices_with_metal"]
            else "no metal, copied"
        )
        click.echo(printable(f"{event.path}: {state}{' by an earlier run' if event.earlier else ''}"))
        if gaps := event.record["gaps"]:
            more = f", and in {len(gaps) - _GAPS_SHOWN} more places" if len(gaps) > _GAPS_SHOWN else ""
            click.echo(printable(f"{event.path}: slices are missing {', '.join(gaps[:_GAPS_SHOWN])}{more}"), err=True)

    ignore_header_faults()
    result = reduce_folder(source, out, notify=say, **options)
    if result.not_ct:
        click.echo(f"Other files passed over: {len(result.not_ct)}, listed in the report")
    click.echo(printable(f"Report: {result.report}"))
    if result.refused:
        raise SystemExit(SOME_LEFT_OUT if result.written else 1)
