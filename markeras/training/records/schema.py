"""One example as a `tf.train.Example`: its `shape`, each image as raw little-endian bytes, each number as a float."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from markeras.training.plan import NUMBER, Example


def encode(example: Example, features: Mapping[str, str]) -> bytes:
    message = tf.train.Example()
    fields = message.features.feature
    (shape,) = {example[name].shape for name, dtype in features.items() if dtype != NUMBER}
    fields["shape"].int64_list.value.extend(shape)
    for name, dtype in features.items():
        if dtype == NUMBER:
            fields[name].float_list.value.append(float(example[name]))
        else:
            stored = example[name].astype(np.dtype(dtype).newbyteorder("<"), casting="same_kind")
            fields[name].bytes_list.value.append(stored.tobytes())
    return message.SerializeToString(deterministic=True)


def decode(record: tf.Tensor, features: Mapping[str, str]) -> dict[str, tf.Tensor]:
    """The named features of a record, in their stored types."""
    spec = {
        name: tf.io.FixedLenFeature([], "float32" if dtype == NUMBER else "string") for name, dtype in features.items()
    }
    parsed = tf.io.parse_single_example(record, spec | {"shape": tf.io.FixedLenFeature([2], tf.int64)})
    return {
        name: parsed[name] if dtype == NUMBER else tf.reshape(tf.io.decode_raw(parsed[name], dtype), parsed["shape"])
        for name, dtype in features.items()
    }
