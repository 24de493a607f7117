"""`markeras build-tfrecords slices` and `markeras evaluate slices`, which write and score shards of CT slices."""

from pathlib import Path
from typing import Any

import click

from markeras.cli.building import beam_option, build, data_settings
from markeras.cli.model_type import MODEL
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
    build(source, out, recipe=recipe, kind="slices", settings=settings | data_settings(options), beam=beam)


@click.command("slices")
@click.argument("data", type=_EXISTING)
@click.option("--split", type=click.Choice(["validation", "test"]), default="validation")
@click.option("--method", "methods", multiple=True, help="A shipped method; may be repeated.  [default: all four]")
@click.option("--model", "models", multiple=True, type=MODEL, help="A run or a model file; may be repeated.")
def evaluate_slices(data: Path, split: str, methods: tuple[str, ...], models: tuple[Path, ...]) -> None:
    """Score methods and models on the held-out patients of the shards in DATA."""
    from markeras.scoring import score_slices

    scores = score_slices(data, methods=methods, models=models, split=split)
    click.echo(f"{scores.slices} slices of the {split} split\n\n{scores}")
