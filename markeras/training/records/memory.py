"""Patches from examples that stay on the accelerator, for hosts that have JAX and no TensorFlow."""

from collections.abc import Iterator, Sequence

import numpy as np
from keras import ops
from tqdm import tqdm

from markeras.backend import compiled
from markeras.training.plan import Job
from markeras.training.records.patches import DRAWS, Focus, Images, crop_patches

_crop = compiled(crop_patches)
_EXAMPLES_PER_BATCH = 16


def hold_examples(jobs: Sequence[Job], names: Sequence[str]) -> list[Images]:
    return [
        {name: ops.convert_to_tensor(example[name]) for name in names}
        for job in tqdm(jobs, "Simulating", unit="job", disable=None)
        for example in job.examples()
    ]


def held_patches(
    examples: Sequence[Images], *, size: int, batch_size: int, seed: int, focus: Focus | None = None
) -> Iterator[Images]:
    """Endless batches like those of `stream_patches`."""
    rng = np.random.default_rng(seed)
    count = min(batch_size, _EXAMPLES_PER_BATCH)
    # JAX hands a dictionary to a compiled function in order of key.
    names = sorted(examples[0])
    while True:
        draws = rng.random((count, -(-batch_size // count), DRAWS), np.float32)
        chosen = rng.integers(len(examples), size=count)
        patches = [_crop(examples[i], draw, size=size, focus=focus) for i, draw in zip(chosen, draws, strict=True)]
        yield dict(zip(names, ops.unstack(ops.concatenate(patches)[:batch_size], axis=-1), strict=True))
