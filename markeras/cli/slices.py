"""The commands that simulate CT slices with metal."""

from pathlib import Path
from typing import Any

import click

_EXISTING = click.Path(exists=True, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("out", type=_FOLDER, default="demo")
def demo(out: Path) -> None:
    """Scan a pelvis phantom with a brachytherapy applicator, correct it, and draw it before and after."""
    from markeras.ct.demo import run_demo

    result = run_demo(out)
    click.echo(f"Simulated scan: {result.scan}\nCorrected series: {result.corrected}")
    click.echo(f"Error in the body: {result.rmse_before_hu:.0f} HU before, {result.rmse_after_hu:.0f} HU after")
    click.echo(f"Report: {result.report}\nPicture: {result.picture}")


@click.command("series")
@click.argument("source", metavar="IN", type=_EXISTING)
@click.argument("out", type=_FOLDER)
@click.option("--implant", help="A kind, such as tandem, ovoids, ring, needles or hips.  [default: ovoids]")
@click.option(
    "--at",
    "at_mm",
    type=(float, float, float),
    metavar="X Y Z",
    help="Where the kind goes, in mm in DICOM's patient coordinates.  [default: a likely site in the middle slice]",
)
@click.option("--length-mm", type=click.FloatRange(0), help="Cut the kind to this length about its site.")
@click.option(
    "--mask",
    type=_EXISTING,
    help="Your own implant, as fractions from 0 to 1: NIfTI, or TIFF or .npy with a page a slice.",
)
@click.option("--material", help="The mask's metal.  [default: steel]")
@click.option("--kvp", type=int, default=120)
@click.option("--photons", type=click.FloatRange(1e3, 1e12), default=1e6, help="In each ray through air.")
@click.option("--extended", is_flag=True, help="Do not clip the scan at 3071 HU.")
@click.option("--seed", type=click.IntRange(0), default=0)
def simulate_series(
    source: Path, out: Path, implant: str | None, mask: Path | None, material: str | None, **options: Any
) -> None:
    """Add metal and its artifacts to the clean series IN. OUT gets that series, and a reference without the metal."""
    if implant and mask:
        raise click.UsageError("give --implant or --mask, not both")
    if material and not mask:
        raise click.UsageError("--material needs --mask: each kind of implant has its own metals")
    if mask and options["at_mm"]:
        raise click.UsageError("--at places a kind of implant; a --mask is already in its place")
    from markeras.ct import simulate_series as job

    metal, reference = job.simulate_series(
        source, out, mask or implant or "ovoids", material=material or "steel", **options
    )
    click.echo(f"With metal: {metal}\nReference: {reference}")
