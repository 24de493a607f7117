"""`markeras train`."""

from pathlib import Path
from typing import Any

import click

from markeras.cli.recipe_options import set_option


@click.command()
@click.argument("recipe", type=click.Path())
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("run", type=click.Path(file_okay=False, path_type=Path))
@set_option
def train(recipe: str, data: Path, run: Path, settings: dict[str, Any]) -> None:
    """Train RECIPE's network into the folder RUN, or resume there.

    RECIPE is a TOML file, or the name of a shipped recipe, such as fine-tune or paper/residual-50.
    DATA is a folder of shards from `build-tfrecords`, or the clean data from which the recipe builds its own.
    """
    from markeras import learning

    trained = learning.train(recipe, data, run, settings=settings)
    click.echo(f"Trained for {trained.steps} steps. The best model is {trained.model}")
    first, *later = trained.history
    if first["step"] == 0 and all(row["validation_loss"] > first["validation_loss"] for row in later):
        click.echo("It is the model that the run began with: training did not lower the validation loss.")
