"""`markeras build-tfrecords slices` and `markeras evaluate slices`, which write and score shards of CT slices."""

from pathlib import Path
from typing import Any

import click

from markeras.cli.building import beam_option, build
from markeras.cli.recipe_options import set_option

_EXISTING = click.Path(exists=True, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("slices")
@click.argument("source", metavar="IN", type=_EXISTING)
@click.argument("out", type=_FOLDER)
@click.option("--recipe", type=click.Path(), help="Take the [data] table of this file, or of a shipped recipe by name.")
@set_option
@click.option("--examples", type=click.IntRange(1), help="How many to train on.  [default: 1024]")
@click.option("--seed", type=click.IntRange(0), help="Fixes the split and every example.  [default: 0]")
@beam_option
def build_slices(
    source: Path, out: Path, recipe: str | None, settings: dict[str, Any], beam: str | None, **options: int | None
) -> None:
    """Simulate metal in the clean DICOM or NIfTI slices under IN, and write shards. Run it again to resume."""
    from dataclasses import replace

    from markeras.ct.learning.plan import SliceData, plan_slices
    from markeras.learning import read_recipe
    from markeras.training.recipe import parse_data

    data = read_recipe(recipe, settings).data if recipe else parse_data(SliceData, settings)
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
