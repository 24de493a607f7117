"""Batches for the loop: from TFRecord shards through tf.data, or under JAX from examples on the accelerator."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tqdm import tqdm

from markeras.backend import Tensor, a_batch_of_one_is_slow, is_jax
from markeras.errors import InputError
from markeras.training.checkpoint import CHECKPOINT
from markeras.training.plan import Job, Plan
from markeras.training.recipe import Recipe
from markeras.training.records.manifest import FORMAT_VERSION, Manifest
from markeras.training.replicas import OneDevice

if TYPE_CHECKING:
    from markeras.training.records.memory import Makers

_STAGES_AHEAD = 3
type Batch = tuple[Tensor, Tensor]
RECORDS = "records"


class Feed(Protocol):
    @property
    def manifest(self) -> Manifest: ...

    def batches(self, split: str, seed: int) -> Iterator[Batch]: ...


@contextmanager
def feed_opener(data: Path, run: Path, replicas: OneDevice) -> Iterator[Callable[[Recipe, Iterable[Recipe]], Feed]]:
    """Opens the feed for a stage's recipe, given also those of the next stages, on which it may begin.

    `data` holds shards, or the raw data from which the recipe makes its examples.
    """
    if not is_jax():
        yield lambda recipe, _: _shard_feed(recipe, data, run, replicas)
        return
    if Manifest.gather(data):
        raise InputError(f"{data}: shards need TensorFlow; under JAX, give the data that they were built from")
    from markeras.training.records.memory import Makers

    with closing(Makers()) as makers:
        yield partial(_HeldFeed, data, makers)


def _shard_feed(recipe: Recipe, data: Path, run: Path, replicas: OneDevice) -> Feed:
    manifest = Manifest.gather(data)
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
        batches = patches.map(lambda batch: task.prepare(batch, split == "train"))
        if self._recipe.training.batch_size == replicas.replicas and a_batch_of_one_is_slow():
            # Two copies give the same loss and the same gradients.
            batches = batches.map(lambda *pair: tuple(tf.concat([one, one], 0) for one in pair))
        try:
            yield from batches.prefetch(2)
        except tf.errors.DataLossError as error:
            raise InputError(f"{self._folder}: a shard is damaged; build them again") from error


class _HeldFeed:
    def __init__(self, source: Path, makers: "Makers", recipe: Recipe, later: Iterable[Recipe]) -> None:
        self._recipe, self._makers, self._plan = recipe, makers, recipe.task.plan(source, recipe.data)
        self.manifest = Manifest.of(self._plan)
        # Validation comes first, and the test patients are not needed.
        for plan in chain([self._plan], (one.task.plan(source, one.data) for one in islice(later, _STAGES_AHEAD))):
            makers.begin(_jobs(plan, "validation") + _jobs(plan, "train"))

    def batches(self, split: str, seed: int) -> Iterator[Batch]:
        from markeras.training.records.memory import held_batches

        task = self._recipe.task
        held = self._makers.hold(_jobs(self._plan, split), task.features, wanted_again=split != "train")
        yield from held_batches(held, partial(task.prepare, training=split == "train"), **_sampling(self._recipe, seed))


def _jobs(plan: Plan, split: str) -> list[Job]:
    return [job for job in plan.jobs if job.split == split]
