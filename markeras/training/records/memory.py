"""Examples that stay on the accelerator, for hosts that have JAX and no TensorFlow. Worker processes make them."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any, NamedTuple, TypeGuard

import jax
import numpy as np
from jax import numpy as jnp
from tqdm import tqdm

from markeras.backend import Tensor, jax_has_a_gpu
from markeras.training.plan import CHUNK, Example, Job, SplitJob
from markeras.training.records.patches import DRAWS, Focus, Images, crop_patches

# One core drives the accelerator.
WORKERS = max((os.cpu_count() or 1) - 1, 1)
type _Begun = tuple[list[Example], Any]


class Held(NamedTuple):
    """Padded images [examples, rows, columns], and the rows and the columns that each real example fills."""

    images: Images
    filled: np.ndarray


class Makers:
    """The processes. They can begin the examples of later stages while the accelerator trains."""

    def __init__(self) -> None:
        # They inherit this, and each has one core.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        self._pool = ProcessPoolExecutor(WORKERS, get_context("spawn"), _share_the_accelerator)
        self._begun: dict[Hashable, Future[_Begun]] = {}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def begin(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if _is_split(job) and job.beginning not in self._begun:
                self._begun[job.beginning] = self._pool.submit(job.begin)

    def hold(self, jobs: Sequence[Job], names: Sequence[str], *, wanted_again: bool = False) -> Held:
        self.begin(jobs)
        begun = self._begun.get if wanted_again else self._begun.pop
        futures: list[Any] = [
            begun(job.beginning) if _is_split(job) else self._pool.submit(_whole, job) for job in jobs
        ]
        parts = [future.result() for future in tqdm(futures, "Simulating", unit="job", leave=False, disable=None)]
        filled = np.array([max(image.shape for image in one.values()) for examples, _ in parts for one in examples])
        (rows, columns), first = filled.max(0).tolist(), 0
        images: Images = {}
        for job, (examples, rest) in zip(jobs, parts, strict=True):
            for start in range(0, len(examples), CHUNK):
                some = examples[start : start + CHUNK]
                chunk = {name: _stacked(some, name, rows, columns) for name in names if name in some[0]}
                if _is_split(job):
                    chunk |= job.finish(rest, tuple(name for name in names if name not in chunk), (rows, columns))
                # A chunk is written whole, and the next one covers what it has to spare.
                room = (len(filled) + CHUNK, rows, columns)
                images = images or {name: jnp.zeros(room, chunk[name].dtype) for name in chunk}
                images, first = _written(images, chunk, first), first + len(some)
        return Held(images, filled)


def _is_split(job: Job) -> TypeGuard[SplitJob]:
    # On a CPU the batches gain nothing, and their compiled FFTs can deadlock.
    return isinstance(job, SplitJob) and jax_has_a_gpu()


def _share_the_accelerator() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def _whole(job: Job) -> _Begun:
    return list(job.examples()), None


def _stacked(examples: Sequence[Example], name: str, rows: int, columns: int) -> np.ndarray:
    stack = np.zeros((CHUNK, rows, columns), examples[0][name].dtype)
    for place, example in zip(stack, examples, strict=False):
        # A number fills its place.
        place[tuple(map(slice, example[name].shape))] = example[name]
    return stack


@partial(jax.jit, donate_argnums=0)
def _written(images: Images, chunk: Images, first: int) -> Images:
    return {name: jax.lax.dynamic_update_slice_in_dim(images[name], chunk[name], first, 0) for name in images}


def held_batches(
    held: Held, prepare: Callable[[Images], Any], *, size: int, batch_size: int, seed: int, focus: Focus | None = None
) -> Iterator[Any]:
    """Endless batches like those of `stream_patches`, each as `prepare` leaves it."""

    def patch(example: Images, draws: Tensor, filled: Tensor) -> Images:
        pixels = crop_patches(example, draws[None], size=size, focus=focus, filled=filled)[0]
        return dict(zip(example, jnp.unstack(pixels, axis=-1), strict=True))

    @jax.jit
    def batch(images: Images, filled: Tensor, key: Tensor) -> tuple[Any, Tensor]:
        key, choosing, placing = jax.random.split(key, 3)
        chosen = jax.random.randint(choosing, (batch_size,), 0, len(filled))
        examples = {name: image[chosen] for name, image in images.items()}
        return prepare(jax.vmap(patch)(examples, jax.random.uniform(placing, (batch_size, DRAWS)), filled[chosen])), key

    filled, key = jnp.asarray(held.filled), jax.random.key(seed)
    while True:
        prepared, key = batch(held.images, filled, key)
        yield prepared
