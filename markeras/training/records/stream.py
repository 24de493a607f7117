"""tf.data streams that interleave shards."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import tensorflow as tf

from markeras.training.records.patches import DRAWS, Focus, crop_patches
from markeras.training.records.schema import decode

# A shard holds a few scans of one patient. With few open, the weights drift towards whichever are being read.
_OPEN_SHARDS = 128
_MIXED_EXAMPLES = 48


def read_examples(paths: Sequence[Path], features: Mapping[str, str]) -> tf.data.Dataset:
    """Each whole example once, in order."""
    return tf.data.TFRecordDataset(list(map(str, paths))).map(lambda record: decode(record, features))


def stream_patches(
    paths: Sequence[Path],
    features: Mapping[str, str],
    *,
    size: int,
    batch_size: int,
    patches_per_example: int,
    seed: int,
    focus: Focus | None = None,
) -> tf.data.Dataset:
    """Endless batches of random patches, as {name: float32[batch_size, size, size]}. The seed fixes them."""
    shards = tf.data.Dataset.from_tensor_slices(list(map(str, paths))).shuffle(len(paths), seed).repeat()
    records = shards.interleave(tf.data.TFRecordDataset, min(_OPEN_SHARDS, len(paths)))

    def crop(index: tf.Tensor, record: tf.Tensor) -> tf.Tensor:
        draws = tf.random.stateless_uniform((patches_per_example, DRAWS), tf.stack([tf.cast(seed, tf.int64), index]))
        example = decode(record, features)
        return crop_patches({name: example[name] for name in features}, draws, size=size, focus=focus)

    patches = records.enumerate().map(crop, tf.data.AUTOTUNE).unbatch()
    batches = patches.shuffle(_MIXED_EXAMPLES * patches_per_example, seed).batch(batch_size, drop_remainder=True)
    return batches.map(lambda batch: dict(zip(features, tf.unstack(batch, len(features), -1), strict=True)))
