"""`markeras train`."""

from pathlib import Path

import click


@click.command()
@click.argument("recipe", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("run", type=click.Path(file_okay=False, path_type=Path))
def train(recipe: Path, data: Path, run: Path) -> None:
    """Train RECIPE's network into the folder RUN, or resume there.

    DATA is a folder of shards from `build-tfrecords`, or the clean data from which the recipe builds its own.
    """
    from markeras.learning import read_recipe
    from markeras.networks.store import MODEL_NAME
    from markeras.training import loop
    from markeras.training.replicas import find_replicas

    replicas = find_replicas()
    progress = loop.train(read_recipe(recipe), data, run, replicas)
    click.echo(f"Trained for {progress.step} steps. The best model is {run / MODEL_NAME}")
