"""What the `build-tfrecords` commands share."""

from pathlib import Path
from typing import Any

import click

beam_option = click.option(
    "--beam",
    metavar="OPTIONS",
    help='Build on Apache Beam with these pipeline options, such as "--runner=FlinkRunner", or "" for this machine.',
)


def data_settings(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as the settings of a [data] table."""
    return {f"data.{name}": value for name, value in options.items() if value is not None}


def build(source: Path, out: Path, **arguments: Any) -> None:
    from markeras.learning import build_shards

    manifest = build_shards(source, out, **arguments)
    for split in dict.fromkeys(shard["split"] for shard in manifest.shards):
        patients = [shard["patient"] for shard in manifest.shards if shard["split"] == split]
        click.echo(f"{split}: {len(patients)} shards from {len(set(patients))} patients")
