"""Where the steps run: on one device, or through `tf.distribute` on several GPUs or workers."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import chain, islice
from statistics import fmean
from typing import Any

import keras

from markeras.backend import is_jax
from markeras.errors import InputError

Scores = dict[str, float]


def mean_scores(rows: Sequence[Scores]) -> Scores:
    return {name: fmean(row[name] for row in rows) for name in (rows[0] if rows else ())}


class OneDevice:
    worker, workers, replicas = 0, 1, 1

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def watched(self) -> AbstractContextManager[None]:
        """Turn the loss of a worker into a plain error."""
        return nullcontext()

    def require_same(self, step: int) -> None:
        """Refuse to go on if the workers are not all at this step."""

    def train(self, network: keras.Model, batches: Iterator[Any], steps: int, tick: Callable[[], Any]) -> Scores:
        """The mean scores over so many steps."""
        scores = []
        for _ in range(steps):
            scores.append(self.train_step(network, batches))
            tick()
        return mean_scores(scores)

    def train_step(self, network: keras.Model, batches: Iterator[Any]) -> Scores:
        return network.train_on_batch(*next(batches), return_dict=True)

    def test_step(self, network: keras.Model, batch: Any) -> Scores:
        return network.test_on_batch(*batch, return_dict=True)


class JaxDevice(OneDevice):
    """The variables stay on the accelerator from step to step. Keras's `train_on_batch` would wait for each."""

    def __init__(self) -> None:
        import jax

        self._compiled = cache(lambda network: jax.jit(network.train_step, donate_argnums=0))

    def train(self, network: keras.Model, batches: Iterator[Any], steps: int, tick: Callable[[], Any]) -> Scores:
        first, rest = next(batches), islice(batches, steps - 1)
        # This builds the metrics' variables, which then keep the means.
        self.test_step(network, first)
        network.reset_metrics()
        own = (network.trainable_variables, network.non_trainable_variables)
        variables = (*own, network.optimizer.variables, network.metrics_variables)
        state = keras.tree.map_structure(lambda variable: variable.value.copy(), variables)
        for batch in chain([first], rest):
            scores, state = self._compiled(network)(state, batch)
            tick()
        keras.tree.map_structure(lambda variable, value: variable.assign(value), variables, state)
        return {name: float(value) for name, value in scores.items()}


class Mirrored(OneDevice):
    """Each replica takes its own part of the batch, and gradients are averaged. Keras's `fit` fails across workers."""

    def __init__(self, strategy: Any) -> None:
        import tensorflow as tf

        self._strategy, self.replicas = strategy, strategy.num_replicas_in_sync
        self._local = len(strategy.extended.worker_devices)
        self.workers = self.replicas // self._local
        ids = strategy.experimental_distribute_values_from_function(lambda context: context.replica_id_in_sync_group)
        self.worker = int(strategy.experimental_local_results(ids)[0]) // self._local

        def run(step: Callable[[Any], Scores], batch: Any) -> Scores:
            scores = strategy.run(step, (batch,))
            return {name: strategy.reduce("MEAN", value, None) for name, value in scores.items()}

        self._graph = cache(lambda step: tf.function(lambda batch: run(step, batch)))

    def scope(self) -> AbstractContextManager[Any]:
        return self._strategy.scope()

    @contextmanager
    def watched(self) -> Iterator[None]:
        import tensorflow as tf

        try:
            yield
        except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
            raise ConnectionError("a worker was lost; start all of them again to resume") from error

    def require_same(self, step: int) -> None:
        own = self._strategy.experimental_distribute_values_from_function(lambda _: keras.ops.full((1,), step, "int32"))
        if len(set(self._strategy.gather(own, 0).numpy().tolist())) > 1:
            raise InputError("the workers found different checkpoints; RUN must be one folder that they all share")

    def train_step(self, network: keras.Model, batches: Iterator[Any]) -> Scores:
        return self._step(network, network.train_step, lambda _: next(batches))

    def test_step(self, network: keras.Model, batch: Any) -> Scores:
        return self._step(network, network.test_step, lambda _: batch)

    def _step(self, network: keras.Model, step: Callable[[Any], Scores], batch_of: Callable[[Any], Any]) -> Scores:
        network.reset_metrics()
        scores = self._graph(step)(self._strategy.experimental_distribute_values_from_function(batch_of))
        return {name: float(value) for name, value in scores.items()}


def find_replicas() -> OneDevice:
    """Workers if TF_CONFIG names them, or else every GPU. Call it before anything else uses TensorFlow."""
    if is_jax():
        return JaxDevice()
    import tensorflow as tf

    if os.environ.get("TF_CONFIG"):
        return Mirrored(tf.distribute.MultiWorkerMirroredStrategy())
    return Mirrored(tf.distribute.MirroredStrategy()) if len(tf.config.list_logical_devices("GPU")) > 1 else OneDevice()
