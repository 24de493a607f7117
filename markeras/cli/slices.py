"""The commands that simulate, store and score CT slices with metal."""

from pathlib import Path
from typing import Any

import click

from markeras.cli.building import beam_option, build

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
@click.option("--length-mm", type=click.FloatRange(0), default=30.0, help="How far the kind's section runs.")
@click.option("--mask", type=_EXISTING, help="Your own implant: NIfTI, or TIFF or .npy with a page for each slice.")
@click.option("--material", help="The mask's metal.  [default: steel]")
@click.option("--kvp", type=int, default=120)
@click.option("--photons", type=click.FloatRange(1e3, 1e12), default=1e6, help="In each ray through air.")
@click.option("--seed", type=click.IntRange(0), default=0)
def simulate_series(
    source: Path,
    out: Path,
    implant: str | None,
    length_mm: float,
    mask: Path | None,
    material: str | None,
    kvp: int,
    photons: float,
    seed: int,
) -> None:
    """Add metal and its artifacts to the clean series IN. OUT gets that series, and a reference without the metal."""
    if implant and mask:
        raise click.UsageError("give --implant or --mask, not both")
    if material and not mask:
        raise click.UsageError("--material needs --mask: each kind of implant has its own metals")
    from markeras.ct import simulate_series as job
    from markeras.simulation.scanner import Scanner

    scanner, what = Scanner(kvp=kvp, photons=photons), mask or implant or "ovoids"
    options: dict[str, Any] = {"material": material or "steel", "length_mm": length_mm, "seed": seed}
    metal, reference = job.simulate_series(source, out, what, scanner=scanner, **options)
    click.echo(f"With metal: {metal}\nReference: {reference}")


@click.command("slices")
@click.argument("source", metavar="IN", type=_EXISTING)
@click.argument("out", type=_FOLDER)
@click.option("--recipe", type=_EXISTING, help="Take the settings from this recipe's [data] table.")
@click.option("--examples", type=click.IntRange(1), help="How many to train on.  [default: 1024]")
@click.option("--seed", type=click.IntRange(0), help="Fixes the split and every example.  [default: 0]")
@beam_option
def build_slices(source: Path, out: Path, recipe: Path | None, beam: str | None, **options: int | None) -> None:
    """Simulate metal in the clean DICOM or NIfTI slices under IN, and write shards. Run it again to resume."""
    from dataclasses import replace

    from markeras.ct.learning.plan import SliceData, plan_slices
    from markeras.learning import read_recipe

    data = read_recipe(recipe).data if recipe else SliceData()
    if not isinstance(data, SliceData):
        raise click.ClickException(f"{recipe}: does not train on slices")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    build(plan_slices(source.absolute(), replace(data, **given)), out, beam)


@click.command("slices")
@click.argument("data", type=_EXISTING)
@click.option("--split", type=click.Choice(["validation", "test"]), default="validation")
@click.option("--method", "methods", multiple=True, help="A shipped method; may be repeated.  [default: all four]")
@click.option("--model", "models", multiple=True, type=_EXISTING, help="A run or a model file; may be repeated.")
def evaluate_slices(data: Path, split: str, methods: tuple[str, ...], models: tuple[Path, ...]) -> None:
    """Score methods and models on the held-out patients of the shards in DATA."""
    from markeras.ct.correction.corrector import METHODS, Corrector
    from markeras.ct.learning.evaluate import score_slices
    from markeras.ct.learning.scores import score_table
    from markeras.networks.store import find_model

    correctors = {method: Corrector(method) for method in methods or (() if models else METHODS[::-1])}
    correctors |= {str(model): Corrector(find_model(model).task, model) for model in models}
    summaries, count = score_slices(data, split, correctors)
    click.echo(f"{count} slices of the {split} split\n\n{score_table(summaries)}")
