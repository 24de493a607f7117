"""What the `build-tfrecords` commands share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from markeras.training.plan import Plan

beam_option = click.option(
    "--beam",
    metavar="OPTIONS",
    help='Build on Apache Beam with these pipeline options, such as "--runner=FlinkRunner", or "" for this machine.',
)


def build(plan: "Plan", out: Path, beam: str | None) -> None:
    from markeras.training.records.beam import build_shards_on_beam
    from markeras.training.records.shards import build_shards

    manifest = build_shards(plan, out) if beam is None else build_shards_on_beam(plan, out, beam)
    for split in dict.fromkeys(shard["split"] for shard in manifest.shards):
        patients = [shard["patient"] for shard in manifest.shards if shard["split"] == split]
        click.echo(f"{split}: {len(patients)} shards from {len(set(patients))} patients")
