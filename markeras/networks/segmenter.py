"""The networks that find metal in X-ray projections: the U-Net of Gottschalk et al. (2021), and a wider one."""

from collections.abc import Sequence

import keras
from keras import layers, ops

from markeras.backend import Frozen, Tensor
from markeras.networks.residual_unet import build_residual_unet, unfolded

TASK = "segmentation"
SHIPPED_NAME = "segment-wide"
# The least probability of metal, in percent, for a model that does not state its own.
PAPERS_THRESHOLD = 5
_FEATURES = 3


def features(line_integrals: Tensor) -> Tensor:
    """The network's input for a batch of views whose brightest part is near 0: each view, and its two slopes.

    An edge of thin titanium is a hundred times weaker than one of thick steel, so the slopes are compressed.
    """
    padded = ops.pad(line_integrals, ((0, 0), (1, 1), (1, 1)), "symmetric")
    slopes = (padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1], padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2])
    return ops.stack([line_integrals / 2 - 1, *(2 * s * ops.rsqrt(0.02 + ops.abs(s)) for s in slopes)], axis=-1)


def build_wide_segmenter(widths: Sequence[int]) -> keras.Model:
    """It spends its work at half resolution and below, so it is both wider and sees further than the paper's."""
    return build_residual_unet(_FEATURES, 1, widths, [1] * len(widths), name="wide_segmenter")


def is_wide(network: Frozen) -> bool:
    return network.output_shape[-1] > 1


def size_multiple(network: Frozen) -> int:
    return 2 ** (sum(isinstance(layer, layers.Conv2DTranspose) for layer in network.layers) + is_wide(network))


def logits(output: Tensor) -> Tensor:
    """[batch, rows, columns], from the output of either network."""
    # The wide one starts from a chance of metal of 5%.
    return output[..., 0] if output.shape[-1] == 1 else unfolded(output)[0] - 3


def build_segmenter(*, levels: int = 4, filters: int = 8) -> keras.Model:
    """The paper's, for sizes that are multiples of 2 ** levels."""

    def block(x: Tensor, width: int) -> Tensor:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        return x

    inputs = x = keras.Input((None, None, _FEATURES))
    skips = []
    for level in range(levels):
        skips.append(block(x, filters << level))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, filters << levels)
    for level in reversed(range(levels)):
        x = layers.Conv2DTranspose(filters << level, 2, strides=2)(x)
        x = block(layers.Concatenate()([x, skips[level]]), filters << level)
    return keras.Model(inputs, layers.Conv2D(1, 1, dtype="float32")(x), name="segmenter")
