"""`markeras export`."""

from pathlib import Path

import click

from markeras.cli.model_type import MODEL


@click.command()
@click.argument(
    "repository", metavar="[FOLDER]", type=click.Path(file_okay=False, path_type=Path), default="savedmodels"
)
@click.option(
    "--model",
    "models",
    multiple=True,
    type=MODEL,
    help="A run or a model file, to become the next version of its kind; may be repeated.  [default: the shipped ones]",
)
def export(repository: Path, models: tuple[Path, ...]) -> None:
    """Write SavedModels for TensorFlow Serving, and the server's configuration, into FOLDER (savedmodels)."""
    from markeras.serving.export import export_models

    for folder, new in export_models(repository, models):
        click.echo(f"{folder}: {'written' if new else 'up to date'}")
