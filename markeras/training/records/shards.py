"""Write a plan's examples as TFRecord shards, one for each job. An interrupted build resumes."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import tensorflow as tf
from tqdm import tqdm

from markeras.errors import InputError
from markeras.io.atomic import PARTIAL_PREFIX, whole_file
from markeras.training.plan import Job, Plan
from markeras.training.records.manifest import MANIFEST, Manifest
from markeras.training.records.schema import encode

# A job holds up to a gigabyte, and Python's lock lets few run at once.
_MOST_WORKERS = 4


def build_shards(plan: Plan, folder: Path) -> Manifest:
    pending = begin_build(plan, folder)
    done = len(plan.jobs) - len(pending)
    workers = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_WORKERS))
    try:
        written = workers.map(lambda pair: write_shard(pair[0], plan.features, pair[1]), pending)
        for _ in tqdm(written, "Building", total=len(plan.jobs), initial=done, unit="shard", disable=None):
            pass
    finally:
        workers.shutdown(cancel_futures=True)
    return finish_build(plan, folder)


def begin_build(plan: Plan, folder: Path) -> list[tuple[Job, Path]]:
    """Claim `folder` for the plan, and list the shards that it still lacks."""
    manifest = Manifest.of(plan)
    if (folder / MANIFEST).exists():
        if replace(Manifest.read(folder), complete=False, version=manifest.version) != manifest:
            raise InputError(f"{folder}: holds shards from other data or settings; choose another folder")
    elif folder.exists() and any(not path.name.startswith(PARTIAL_PREFIX) for path in folder.iterdir()):
        raise InputError(f"{folder}: is not empty, and holds no shards; choose another folder")
    else:
        manifest.write(folder)
    paths = (folder / shard["name"] for shard in manifest.shards)
    return [(job, path) for job, path in zip(plan.jobs, paths, strict=True) if not path.exists()]


def write_shard(job: Job, features: Mapping[str, str], path: Path) -> None:
    try:
        with whole_file(path, durable=True) as partial, tf.io.TFRecordWriter(str(partial)) as writer:
            for example in job.examples():
                writer.write(encode(example, features))
    except tf.errors.ResourceExhaustedError as error:
        raise OSError(f"{path}: {error.message.splitlines()[0]}") from error


def finish_build(plan: Plan, folder: Path) -> Manifest:
    manifest = replace(Manifest.of(plan), complete=True)
    manifest.write(folder)
    return manifest
