"""The body that both default networks share: a residual U-Net that works from half resolution down."""

from collections.abc import Sequence

import keras
from keras import layers, ops

from markeras.backend import Tensor


def build_residual_unet(
    features: int, maps: int, widths: Sequence[int], blocks: Sequence[int], *, name: str
) -> keras.Model:
    """`blocks` counts each level's residual blocks, on the way down and again on the way up.

    Each cell of its output holds the `maps` of four pixels, which `unfolded` lays out.
    """
    inputs = keras.Input((None, None, features))
    x = layers.Conv2D(widths[0], 4, 2, "same")(inputs)
    skips = []
    for level, (width, count) in enumerate(zip(widths, blocks, strict=True)):
        x = _residual_blocks(layers.Conv2D(width, 2, 2)(x) if level else x, count)
        skips.append(x)
    x = _residual_blocks(skips.pop(), blocks[-1])
    for skip, count in zip(skips[::-1], blocks[-2::-1], strict=True):
        x = _residual_blocks(layers.Add()([skip, layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x)]), count)
    cells = layers.Conv2D(4 * maps, 3, padding="same")(x)
    return keras.Model(inputs, layers.Activation("linear", dtype="float32")(cells), name=name)


def unfolded(cells: Tensor) -> list[Tensor]:
    """Each map of the network's output, as [batch, rows, columns] at full size."""
    (batch, rows, columns), count = ops.shape(cells)[:3], cells.shape[-1] // 4
    phases = ops.transpose(ops.reshape(cells, (batch, rows, columns, 2, 2, count)), (5, 0, 1, 3, 2, 4))
    return ops.unstack(ops.reshape(phases, (count, batch, 2 * rows, 2 * columns)), count)


def _residual_blocks(x: Tensor, count: int) -> Tensor:
    for _ in range(count):
        hidden = layers.Conv2D(x.shape[-1], 3, padding="same", activation="relu")(x)
        x = layers.Add()([x, layers.Conv2D(x.shape[-1], 3, padding="same", use_bias=False)(hidden)])
    return x
