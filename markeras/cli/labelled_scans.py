"""`markeras build-tfrecords projections` and `markeras evaluate segmentation`, which both read labelled scans."""

from pathlib import Path

import click

from markeras.cli.building import beam_option, build, data_settings
from markeras.cli.carm_options import sliding_option
from markeras.cli.model_type import MODEL

_SCANS = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("projections")
@click.argument("scans", type=_SCANS)
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--views-per-scan", type=click.IntRange(1), default=50)
@click.option("--validation", type=click.FloatRange(0, 0.9), default=0.1, help="The fraction of patients to hold out.")
@click.option("--seed", type=click.IntRange(0), default=0)
@beam_option
def build_projections(scans: Path, out: Path, beam: str | None, **options: float) -> None:
    """Build shards from the C-arm SCANS under a folder, or resume.

    A scan is a folder with `projections`, and either `masks` or the same scan `without-metal`. Look at the labels of
    measured scans in OUT/overlays.
    """
    build(scans, out, kind="projections", settings=data_settings(options), beam=beam)


@click.command("segmentation")
@click.argument("scans", type=_SCANS)
@click.option("--model", "models", type=MODEL, multiple=True, help="Repeat it to compare.  [default: the shipped one]")
@sliding_option
def evaluate_segmentation(scans: Path, models: tuple[Path, ...], sliding: bool) -> None:
    """Print AUC, IoU, Dice, precision and recall on the labelled C-arm SCANS under a folder."""
    from markeras.scoring import score_segmentation

    click.echo(score_segmentation(scans, models=models, sliding=sliding))
