"""Click commands: parse, call the library, print. Each imports the library inside its body, to start at once."""

from typing import Any

import click

from markeras import __version__, backend
from markeras.cli.evaluate_series import series as evaluate_series
from markeras.cli.export import export
from markeras.cli.labelled_scans import build_projections, evaluate_segmentation
from markeras.cli.listen import listen
from markeras.cli.reconstruct import reconstruct
from markeras.cli.reduce import reduce
from markeras.cli.segment import check, segment
from markeras.cli.simulate_scan import simulate_scan
from markeras.cli.slice_shards import build_slices, evaluate_slices
from markeras.cli.slices import demo, simulate_series
from markeras.cli.train import train
from markeras.errors import InputError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="markeras")
def main() -> None:
    """Remove metal artifacts from CT series and C-arm scans."""
    backend.prefer_onednn()


@main.group()
def simulate() -> None:
    """Add simulated metal to clean CT."""


@main.group("build-tfrecords")
def build_tfrecords() -> None:
    """Build training shards."""


@main.group()
def evaluate() -> None:
    """Measure a correction or a segmentation against the truth."""


for group, commands in {
    main: (demo, reduce, listen, segment, check, reconstruct, train, export),
    simulate: (simulate_series, simulate_scan),
    build_tfrecords: (build_slices, build_projections),
    evaluate: (evaluate_series, evaluate_slices, evaluate_segmentation),
}.items():
    for command in commands:
        group.add_command(command)
