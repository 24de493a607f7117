"""A scan's masks at one bit a pixel. The check holds several stacks at once, which as bytes would take gigabytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from markeras.backend import Tensor

# The eight pixels that each byte stands for, and the factor that gathers eight such pixels into a word's highest byte.
_PIXELS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").view(np.int64)[:, 0]
_GATHER = 0x0102040810204080


@dataclass(frozen=True, eq=False)
class PackedMasks:
    """Indexing gives one view's boolean mask, and `np.asarray` all of them. `bits` is (views, bytes)."""

    bits: np.ndarray
    view_shape: tuple[int, int]

    @classmethod
    def of(cls, masks: Iterable[np.ndarray]) -> "PackedMasks":
        if isinstance(masks, PackedMasks):
            return masks
        shapes, bits = zip(*((mask.shape, np.packbits(mask, bitorder="little")) for mask in masks), strict=True)
        return cls(np.stack(bits), shapes[0])

    @property
    def shape(self) -> tuple[int, int, int]:
        return (len(self), *self.view_shape)

    def areas(self) -> np.ndarray:
        return np.bitwise_count(self.bits).sum(axis=1, dtype=np.int64)

    def count(self) -> int:
        return int(self.areas().sum())

    def every(self, step: int) -> "PackedMasks":
        return replace(self, bits=self.bits[::step])

    def at(self, view: int, pixels: np.ndarray) -> np.ndarray:
        """One view's mask at these flat indices."""
        return (self.bits[view].take(pixels >> 3) >> (pixels & 7).astype(np.uint8) & 1).view(bool)

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, view: int) -> np.ndarray:
        rows, columns = self.view_shape
        return np.unpackbits(self.bits[view], count=rows * columns, bitorder="little").view(bool).reshape(rows, columns)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.fromiter(self, (dtype or bool, self.view_shape), len(self))

    def __and__(self, other: "PackedMasks") -> "PackedMasks":
        return replace(self, bits=self.bits & other.bits)

    def __or__(self, other: "PackedMasks") -> "PackedMasks":
        return replace(self, bits=self.bits | other.bits)

    def __sub__(self, other: "PackedMasks") -> "PackedMasks":
        return replace(self, bits=self.bits & ~other.bits)


def packed(mask: Tensor) -> Tensor:
    """One view's row of `PackedMasks.bits`, in a graph."""
    pixels = tf.cast(tf.reshape(mask, (-1,)), tf.uint8)
    words = tf.bitcast(tf.reshape(tf.pad(pixels, [[0, -tf.size(pixels) % 8]]), (-1, 8)), tf.uint64)
    return tf.cast(tf.bitwise.right_shift(words * _GATHER, 56), tf.uint8)


def unpacked(bits: Tensor, shape: Tensor) -> Tensor:
    """The inverse of `packed`, for a view of this `shape`."""
    pixels = tf.reshape(tf.bitcast(tf.gather(_PIXELS, tf.cast(bits, tf.int32)), tf.uint8), (-1,))
    return tf.cast(tf.reshape(pixels[: shape[0] * shape[1]], (shape[0], shape[1])), tf.bool)
