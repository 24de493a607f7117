"""The default network: a residual U-Net that blends a slice with its LI and NMAR corrections, pixel by pixel.

It works from half resolution down. Its input and output scalings are part of the model format.
"""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers, ops

from markeras.backend import Tensor
from markeras.constants import AIR_HU

LEVELS = 4
SIZE_MULTIPLE = 2**LEVELS
_FEATURES = 8
_MAPS = 5
# The output that `decode` takes to the prior as it is, and to no implant.
PLAIN_PRIOR = np.tile(np.array([-20, -20, 20, 0, -10], np.float32), 4)


def build_guided_unet(widths: Sequence[int], blocks: Sequence[int]) -> keras.Model:
    """`blocks` counts each level's residual blocks, on the way down and again on the way up."""
    features = keras.Input((None, None, _FEATURES))
    x = layers.Conv2D(widths[0], 4, 2, "same")(features)
    skips = []
    for level, (width, count) in enumerate(zip(widths, blocks, strict=True)):
        x = _residual_blocks(layers.Conv2D(width, 2, 2)(x) if level else x, count)
        skips.append(x)
    x = _residual_blocks(skips.pop(), blocks[-1])
    for skip, count in zip(skips[::-1], blocks[-2::-1], strict=True):
        x = _residual_blocks(layers.Add()([skip, layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x)]), count)
    maps = layers.Conv2D(4 * _MAPS, 3, padding="same")(x)
    return keras.Model(features, layers.Activation("linear", dtype="float32")(maps), name="guided_unet")


def encode(artifact: Tensor, li: Tensor, nmar: Tensor, prior: Tensor, metal: Tensor, shadow: Tensor) -> Tensor:
    """The network's input, for batches of images."""
    return ops.stack(
        [
            _compress(nmar, 200) / 2,
            _compress(artifact - nmar, 40) / 3,
            _compress(li - nmar, 30) / 2,
            _compress(prior - nmar, 30) / 2,
            artifact / 1500,
            ops.cast(artifact <= AIR_HU, "float32") / 2,
            metal,
            2 * ops.sqrt(shadow) - 0.5,
        ],
        -1,
    )


def decode(maps: Tensor, artifact: Tensor, li: Tensor, nmar: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """The tissue's HU, under the metal too, and the log odds that each pixel belongs to the implant."""
    batch, rows, columns = ops.shape(artifact)
    phases = ops.reshape(maps, (batch, rows // 2, columns // 2, 2, 2, _MAPS))
    full = ops.reshape(ops.transpose(phases, (5, 0, 1, 3, 2, 4)), (_MAPS, batch, rows, columns))
    *logits, residual, implant = ops.unstack(full, _MAPS)
    odds = [ops.exp(ops.clip(logit - 1, -20.0, 20.0)) for logit in logits]
    blend = sum(weight * (image - nmar) for weight, image in zip(odds, (artifact, li, prior), strict=True))
    return nmar + blend / (1 + sum(odds)) + 50 * residual, 2 * implant - 6


def with_implant(tissue: Tensor, artifact: Tensor, implant: Tensor) -> Tensor:
    """The tissue, brightened to the input by each pixel's share `implant`, so that the metal keeps its bloom."""
    return tissue + implant * ops.relu(artifact - tissue)


def _compress(hu: Tensor, knee_hu: float) -> Tensor:
    """Linear up to the knee and a square root beyond it, so that faint streaks count beside strong ones."""
    return hu * ops.rsqrt(knee_hu * (knee_hu + ops.abs(hu)))


def _residual_blocks(x: Tensor, count: int) -> Tensor:
    for _ in range(count):
        hidden = layers.Conv2D(x.shape[-1], 3, padding="same", activation="relu")(x)
        x = layers.Add()([x, layers.Conv2D(x.shape[-1], 3, padding="same", use_bias=False)(hidden)])
    return x
