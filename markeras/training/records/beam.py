"""Build shards on Apache Beam. Each worker runs the local path's own jobs, so the shards are the same."""

import shlex
from pathlib import Path

from markeras.errors import InputError
from markeras.training.plan import Plan
from markeras.training.records.manifest import Manifest
from markeras.training.records.shards import begin_build, finish_build, write_shard


def build_shards_on_beam(plan: Plan, folder: Path, pipeline_options: str) -> Manifest:
    """The workers need markeras, and the input and `folder` at the same paths. An interrupted build resumes."""
    try:
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
    except ModuleNotFoundError as error:
        raise InputError("--beam needs Apache Beam: install markeras with its extra, markeras[beam]") from error

    pending = begin_build(plan, folder.absolute())
    # Beam's own default would download a program.
    options = PipelineOptions(["--runner=FnApiRunner", *shlex.split(pipeline_options)])
    with beam.Pipeline(options=options) as pipeline:
        _ = pipeline | beam.Create([(job, plan.features, path) for job, path in pending]) | beam.MapTuple(write_shard)
    if lost := begin_build(plan, folder):
        raise InputError(f"{lost[0][1]}: the workers did not write it here; they need {folder} on a shared file system")
    return finish_build(plan, folder)
