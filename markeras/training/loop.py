"""The training loop, for every task and both back ends."""

import hashlib
import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np
from tqdm import tqdm

from markeras.errors import InputError
from markeras.networks.store import MODEL_NAME, find_model, named_model, save_model
from markeras.settings import as_table
from markeras.training.checkpoint import CHECKPOINT, Progress, restore_checkpoint, save_checkpoint
from markeras.training.feed import Feed, open_feed
from markeras.training.logs import write_logs
from markeras.training.recipe import Recipe, Training
from markeras.training.replicas import OneDevice
from markeras.training.soap import Soap


def train(recipe: Recipe, data: Path, run: Path, replicas: OneDevice | None = None) -> Progress:
    """Train into the folder `run`, or resume there. `run/model.keras` is the model with the least validation loss."""
    training, replicas = recipe.training, replicas or OneDevice()
    resuming = (run / CHECKPOINT).exists()
    if not resuming and (run / MODEL_NAME).exists():
        raise InputError(f"{run}: holds a model and no checkpoint to resume from; choose another folder")
    keras.utils.set_random_seed(training.seed)
    with replicas.scope():
        network = _compiled_network(recipe)
    if training.start_from and not resuming:
        _load_start(recipe, network)
    feed = open_feed(recipe, data, run, replicas)
    made_by = json.dumps([feed.manifest.settings, feed.manifest.shards], sort_keys=True)
    identity = recipe.as_json() | {"data set": hashlib.sha256(made_by.encode()).hexdigest()}
    progress = restore_checkpoint(run, network, identity) if resuming else Progress(identity)
    replicas.require_same(progress.step)
    # Reading a variable may need every worker, so all of them save, and only the first one's files are kept.
    with TemporaryDirectory() as scratch, replicas.watched():
        out = Path(scratch) if replicas.worker else run
        _continue(recipe, feed, network, progress, replicas, best=run / MODEL_NAME, run=out)
    return progress


def _continue(
    recipe: Recipe, feed: Feed, network: keras.Model, progress: Progress, replicas: OneDevice, *, best: Path, run: Path
) -> None:
    training = recipe.training
    if progress.step >= training.steps:
        return
    validated = any(shard["split"] == "validation" for shard in feed.manifest.shards)
    validation = list(islice(feed.batches("validation", training.seed), training.validation_batches * validated))

    def validate() -> dict[str, float]:
        return _mean([replicas.test_step(network, batch) for batch in validation])

    least = math.inf
    if progress.step and best.exists():
        # Measured again, because the logged loss may be another release's.
        with _weights(network, find_model(best).load()):
            least = validate().get("loss", 0)
    batches = feed.batches("train", training.seed + progress.step + replicas.worker)
    save_checkpoint(run, network, progress)
    with tqdm(desc="Training", total=training.steps, initial=progress.step, unit="step", disable=None) as bar:
        while progress.step < training.steps:
            losses = []
            for _ in range(min(training.validate_every, training.steps - progress.step)):
                losses.append(replicas.train_step(network, batches))
                bar.update()
            progress.step += len(losses)
            scores = validate()
            row = {"step": progress.step, **_mean(losses), **{f"validation_{name}": scores[name] for name in scores}}
            # Without validation patients, the latest model counts as the best.
            least = min(least, loss := scores.get("loss", 0))
            _record(recipe, run, network, progress, row, is_best=loss <= least)
            bar.write(", ".join(f"{name} {value:.6g}" for name, value in row.items()), sys.stderr)


def _record(
    recipe: Recipe, run: Path, network: keras.Model, progress: Progress, row: dict[str, float], *, is_best: bool
) -> None:
    if not all(map(math.isfinite, row.values())):
        raise InputError(f"{recipe.path}: training diverged before step {progress.step}; lower learning_rate")
    if is_best:
        with _precision("float32"):
            plain = recipe.task.build()
        plain.set_weights(network.get_weights())
        save_model(plain, run / MODEL_NAME, recipe.task_name, as_table(recipe.task))
    progress.history.append(row)
    write_logs(run, progress.history)
    save_checkpoint(run, network, progress)


def _compiled_network(recipe: Recipe) -> keras.Model:
    with _precision(recipe.training.precision):
        network = recipe.task.build()
    network.compile(_optimizer(recipe.training), recipe.task.loss, metrics=recipe.task.metrics())
    network.optimizer.build(network.trainable_variables)
    return network


def _optimizer(training: Training) -> keras.Optimizer:
    rate = keras.optimizers.schedules.CosineDecay(
        0.0 if training.warmup_steps else training.learning_rate,
        max((training.schedule_steps or training.steps) - training.warmup_steps, 1),
        alpha=training.final_learning_rate / training.learning_rate,
        warmup_target=training.learning_rate if training.warmup_steps else None,
        warmup_steps=training.warmup_steps,
    )
    kind = Soap if training.optimizer == "soap" else keras.optimizers.Adam
    return kind(rate, weight_decay=training.weight_decay or None, global_clipnorm=training.clip_norm or None)


def _load_start(recipe: Recipe, network: keras.Model) -> None:
    name = recipe.training.start_from
    weights = find_model(named_model(name), recipe.task_name).load().get_weights()
    if [weight.shape for weight in weights] != [tuple(weight.shape) for weight in network.weights]:
        raise InputError(f"{recipe.path}: [network] does not describe the model {name} that start_from names")
    network.set_weights(weights)


def _mean(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([row[name] for row in rows])) for name in (rows[0] if rows else ())}


@contextmanager
def _weights(network: keras.Model, lender: keras.Model) -> Iterator[None]:
    own = network.get_weights()
    network.set_weights(lender.get_weights())
    yield
    network.set_weights(own)


@contextmanager
def _precision(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
