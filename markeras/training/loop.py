"""The training loop, for every task and both back ends."""

import hashlib
import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
from tqdm import tqdm

from markeras.backend import jax_has_a_gpu
from markeras.errors import InputError
from markeras.networks.store import MODEL_NAME, ModelFile, find_model, save_model
from markeras.settings import as_table
from markeras.training.checkpoint import (
    CHECKPOINT,
    Progress,
    read_checkpoint,
    require_unchanged,
    restore,
    save_checkpoint,
)
from markeras.training.feed import Batch, Feed, feed_opener
from markeras.training.logs import write_logs
from markeras.training.recipe import Recipe, Training
from markeras.training.replicas import OneDevice, mean_scores
from markeras.training.soap import Soap
from markeras.training.stages import remaining_stages

_DATA_SET = "data set"
_CPU_INFO = Path("/proc/cpuinfo")


def train(recipe: Recipe, data: Path, run: Path, replicas: OneDevice | None = None) -> Progress:
    """Train into the folder `run`, or resume there. `run/model.keras` is the model with the least validation loss."""
    replicas = replicas or OneDevice()
    recipe, network, progress = _begin(recipe, run, replicas)
    with feed_opener(data, run, replicas) as open_feed:
        for stage in remaining_stages(recipe, data, run, progress.step, partial(_save, recipe, network)):
            feed = open_feed(stage.recipe, stage.later)
            made_by = json.dumps([feed.manifest.settings, feed.manifest.shards], sort_keys=True)
            data_set = {_data_set_name(stage.number): hashlib.sha256(made_by.encode()).hexdigest()}
            require_unchanged(
                run, {name: progress.identity.setdefault(name, sha) for name, sha in data_set.items()}, data_set
            )
            replicas.require_same(progress.step)
            # Reading a variable may need every worker, so all of them save, and only the first one's files are kept.
            with TemporaryDirectory() as scratch, replicas.watched():
                out = Path(scratch) if replicas.worker else run
                _continue(recipe, stage.end, feed, network, progress, replicas, best=run / MODEL_NAME, run=out)
    return progress


def _data_set_name(stage: int) -> str:
    return f"{_DATA_SET} in stage {stage}" if stage else _DATA_SET


def _begin(recipe: Recipe, run: Path, replicas: OneDevice) -> tuple[Recipe, keras.Model, Progress]:
    """The recipe with its network settled, and that network with the weights to go on from."""
    progress, arrays, start = None, None, None
    if (run / CHECKPOINT).exists():
        progress, arrays = read_checkpoint(run)
        # The model that it started from may have been replaced since.
        recipe = recipe.with_network(progress.identity["network"])
        stored = {name: value for name, value in progress.identity.items() if not name.startswith(_DATA_SET)}
        if recipe.training.precision == "auto" and stored["training"]["precision"] != "mixed_float16":
            # The variables are the same in both of the precisions that it chooses between.
            stored["training"]["precision"] = "auto"
        require_unchanged(run, stored, recipe.as_json())
    elif (run / MODEL_NAME).exists():
        raise InputError(f"{run}: holds a model and no checkpoint to resume from; choose another folder")
    else:
        recipe, start = recipe.with_start(), recipe.start()
    keras.utils.set_random_seed(recipe.training.seed)
    with replicas.scope():
        network = _compiled_network(recipe)
    if arrays:
        restore(network, arrays)
    elif start:
        _load_start(recipe, network, start)
    return recipe, network, progress or Progress(recipe.as_json())


def _continue(
    recipe: Recipe,
    end: int,
    feed: Feed,
    network: keras.Model,
    progress: Progress,
    replicas: OneDevice,
    *,
    best: Path,
    run: Path,
) -> None:
    training = recipe.training
    validated = any(shard["split"] == "validation" for shard in feed.manifest.shards)
    validation = list(islice(feed.batches("validation", training.seed), training.validation_batches * validated))
    batches = feed.batches("train", training.seed + progress.step + replicas.worker)

    def score(some: Iterable[Batch]) -> dict[str, float]:
        return mean_scores([replicas.test_step(network, batch) for batch in some])

    least = math.inf
    if best.exists():
        # Measured again, because the logged loss may be another release's, or another stage's.
        with _weights(network, find_model(best).load()):
            least = score(validation).get("loss", 0)

    def record(losses: dict[str, float]) -> None:
        nonlocal least
        with _averaged(network):
            scores = score(validation)
        row = {"step": progress.step, **losses, **{f"validation_{name}": scores[name] for name in scores}}
        # Without validation patients, the latest model counts as the best.
        least = min(least, loss := scores.get("loss", 0))
        _record(recipe, run, network, progress, row, is_best=loss <= least)
        tqdm.write(", ".join(f"{name} {value:.6g}" for name, value in row.items()), sys.stderr)

    save_checkpoint(run, network, progress)
    if training.start_from and validation and not progress.history:
        # The model that it starts from is the best until another beats it.
        record(score(islice(batches, len(validation))))
    with tqdm(desc="Training", total=training.steps, initial=progress.step, unit="step", disable=None) as bar:
        while progress.step < end:
            stops = (progress.step + training.validate_every, end, *training.keep_at)
            count = min(stop for stop in stops if stop > progress.step) - progress.step
            losses = replicas.train(network, batches, count, bar.update)
            progress.step += count
            record(losses)


def _record(
    recipe: Recipe, run: Path, network: keras.Model, progress: Progress, row: dict[str, float], *, is_best: bool
) -> None:
    if not all(map(math.isfinite, row.values())):
        raise InputError(f"{recipe.path}: training diverged before step {progress.step}; lower learning_rate")
    if is_best:
        _save(recipe, network, run / MODEL_NAME)
    if progress.step in recipe.training.keep_at:
        _save(recipe, network, run / f"step-{progress.step}.keras")
    progress.history.append(row)
    write_logs(run, progress.history)
    save_checkpoint(run, network, progress)


def _save(recipe: Recipe, network: keras.Model, path: Path) -> None:
    with _precision("float32"):
        plain = recipe.task.build()
    with _averaged(network):
        plain.set_weights(network.get_weights())
    save_model(plain, path, recipe.task_name, as_table(recipe.task), recipe.as_json())


def _compiled_network(recipe: Recipe) -> keras.Model:
    with _precision(_policy(recipe.training)):
        network = recipe.task.build()
    network.compile(_optimizer(recipe.training), recipe.task.loss, metrics=recipe.task.metrics())
    network.optimizer.build(network.trainable_variables)
    return network


def _policy(training: Training) -> str:
    if training.precision != "auto":
        return training.precision
    if jax_has_a_gpu():
        return "mixed_bfloat16"
    # bfloat16 is twice as fast on a CPU that has instructions for it, and far slower on others. Only Linux lists them.
    flags = _CPU_INFO.read_text().split() if _CPU_INFO.exists() else []
    return "mixed_bfloat16" if {"avx512_bf16", "amx_bf16"}.intersection(flags) else "float32"


def _optimizer(training: Training) -> keras.Optimizer:
    rate = keras.optimizers.schedules.CosineDecay(
        0.0 if training.warmup_steps else training.learning_rate,
        max((training.schedule_steps or training.steps) - training.warmup_steps, 1),
        alpha=training.final_learning_rate / training.learning_rate,
        warmup_target=training.learning_rate if training.warmup_steps else None,
        warmup_steps=training.warmup_steps,
    )
    kind = Soap if training.optimizer == "soap" else keras.optimizers.Adam
    return kind(
        rate,
        weight_decay=training.weight_decay or None,
        global_clipnorm=training.clip_norm or None,
        use_ema=training.average_steps > 0,
        ema_momentum=1 - 1 / max(training.average_steps, 1),
    )


def _load_start(recipe: Recipe, network: keras.Model, start: ModelFile) -> None:
    name, weights = recipe.training.start_from, recipe.task.starting_weights(start)
    if [weight.shape for weight in weights] != [tuple(weight.shape) for weight in network.weights]:
        raise InputError(f"{recipe.path}: [network] does not describe the model {name} that start_from names")
    network.set_weights(weights)


@contextmanager
def _weights(network: keras.Model, lender: keras.Model) -> Iterator[None]:
    own = network.get_weights()
    network.set_weights(lender.get_weights())
    yield
    network.set_weights(own)


@contextmanager
def _averaged(network: keras.Model) -> Iterator[None]:
    """The weights' running mean, if the recipe keeps one, which is free of the last steps' jitter."""
    with _weights(network, network):
        if network.optimizer.iterations.numpy():
            network.optimizer.finalize_variable_values(network.trainable_variables)
            # Under JAX the weights would share their memory with the means, and scoring would use it up.
            network.set_weights(network.get_weights())
        yield


@contextmanager
def _precision(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
