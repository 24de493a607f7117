"""Batches for the loop: from TFRecord shards through tf.data, or under JAX from examples on the accelerator."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import keras
from tqdm import tqdm

from markeras.backend import Tensor
from markeras.errors import InputError
from markeras.training.checkpoint import CHECKPOINT
from markeras.training.recipe import Recipe
from markeras.training.records.manifest import FORMAT_VERSION, Manifest
from markeras.training.replicas import OneDevice

Batch: TypeAlias = tuple[Tensor, Tensor]
RECORDS = "records"


class Feed(Protocol):
    @property
    def manifest(self) -> Manifest: ...

    def batches(self, split: str, seed: int) -> Iterator[Batch]: ...


def open_feed(recipe: Recipe, data: Path, run: Path, replicas: OneDevice) -> Feed:
    """`data` holds shards, or the raw data from which the recipe makes its examples."""
    manifest = Manifest.gather(data)
    if keras.backend.backend() != "tensorflow":
        if manifest:
            raise InputError(f"{data}: shards need TensorFlow; under JAX, give the data that they were built from")
        return _HeldFeed(recipe, data)
    if manifest:
        return _ShardFeed(recipe, data, manifest, replicas)
    own = Manifest.gather(run / RECORDS)
    if own and own.complete and own.version < FORMAT_VERSION and (run / CHECKPOINT).exists():
        # An earlier release's simulator made these, and the run goes on with them.
        return _ShardFeed(recipe, run / RECORDS, own, replicas)
    if replicas.workers > 1:
        raise InputError(f"{data}: several workers need shards; run `markeras build-tfrecords` first")
    from markeras.training.records.shards import build_shards

    manifest = build_shards(recipe.task.plan(data, recipe.data), run / RECORDS)
    return _ShardFeed(recipe, run / RECORDS, manifest, replicas)


def _sampling(recipe: Recipe, seed: int, replicas: int = 1) -> dict[str, Any]:
    training = recipe.training
    if training.batch_size % replicas:
        raise InputError(f"{recipe.path}: batch_size {training.batch_size} does not divide among {replicas} devices")
    batch_size = training.batch_size // replicas
    return {"size": training.patch_size, "batch_size": batch_size, "seed": seed, "focus": recipe.task.focus()}


class _ShardFeed:
    def __init__(self, recipe: Recipe, folder: Path, manifest: Manifest, replicas: OneDevice) -> None:
        self._recipe, self._folder, self._replicas, self.manifest = recipe, folder, replicas, manifest
        if self.manifest.kind != recipe.task.kind:
            raise InputError(f"{folder}: holds {self.manifest.kind}; the recipe trains on {recipe.task.kind}")

    def batches(self, split: str, seed: int) -> Iterator[Batch]:
        import tensorflow as tf

        from markeras.training.records.stream import stream_patches

        task, replicas, paths = self._recipe.task, self._replicas, self.manifest.paths(self._folder, split)
        if split == "train":
            if len(paths) < replicas.workers:
                raise InputError(f"{self._folder}: has {len(paths)} training shards for {replicas.workers} workers")
            paths = paths[replicas.worker :: replicas.workers]
            if replicas.workers > 1:
                tqdm.write(f"Worker {replicas.worker} reads {len(paths)} shards, from {paths[0].name}", sys.stderr)
        patches = stream_patches(
            paths,
            {name: self.manifest.features[name] for name in task.features if name in self.manifest.features},
            patches_per_example=self._recipe.training.patches_per_example,
            **_sampling(self._recipe, seed, replicas.replicas),
        )
        try:
            yield from patches.map(lambda batch: task.prepare(batch, split == "train")).prefetch(2)
        except tf.errors.DataLossError as error:
            raise InputError(f"{self._folder}: a shard is damaged; build them again") from error


class _HeldFeed:
    def __init__(self, recipe: Recipe, source: Path) -> None:
        self._recipe, self._plan = recipe, recipe.task.plan(source, recipe.data)
        self.manifest = Manifest.of(self._plan)

    def batches(self, split: str, seed: int) -> Iterator[Batch]:
        from markeras.training.records.memory import held_patches, hold_examples

        task = self._recipe.task
        examples = hold_examples([job for job in self._plan.jobs if job.split == split], task.features)
        for patches in held_patches(examples, **_sampling(self._recipe, seed)):
            yield task.prepare(patches, split == "train")
