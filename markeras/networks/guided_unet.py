"""The default network: a residual U-Net that blends a slice with its guides and its neighbours, pixel by pixel.

It works from half resolution down. Its input and output scalings are part of the model format. A network for single
slices, as release 0.2.0 made them, has only the first of the features and of the maps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from markeras.backend import Frozen, Tensor
from markeras.constants import AIR_HU, HU_RANGE
from markeras.networks.residual_unet import build_residual_unet, unfolded

LEVELS = 4
SIZE_MULTIPLE = 2**LEVELS
_FEATURES = {False: 8, True: 18}
# The maps that `decode` takes to the prior as it is, to no metal, and to an error of a few HU.
_PLAIN = (-20, -20, 20, 0, -10, -20, -20, -10, -10, -1.5)
_MAPS = {False: 5, True: len(_PLAIN)}


class Inputs(NamedTuple):
    """Images of one shape: a slice, and all that is known of it. Errors are expected ones, in HU."""

    artifact: Tensor  # HU, on the scanner's own scale
    li: Tensor  # HU without the metal, as the next
    nmar: Tensor
    prior: Tensor
    metal: Tensor  # 1 in the pixels whose rays were replaced
    shadow: Tensor  # the fraction of the rays through each pixel that were replaced
    prior_error: Tensor  # 0 for a prior from thresholds
    below: Tensor  # the tissue of the slices towards the feet
    below_error: Tensor
    below_mm: Tensor  # how far away they are, or 0 if there are none
    above: Tensor
    above_error: Tensor
    above_mm: Tensor
    nearby_metal: Tensor  # the probability of metal in those slices, fading with their distance
    pixel_mm: Tensor


class Outputs(NamedTuple):
    """The tissue's HU, under the metal too, three log odds, and the logarithm of the tissue's expected error."""

    tissue: Tensor
    solid: Tensor  # that the pixel's brightness is real: metal and its bloom, enamel or contrast, and no streak
    metal: Tensor  # that it holds any metal
    share: Tensor  # of it that is metal
    log_error: Tensor


def build_guided_unet(widths: Sequence[int], blocks: Sequence[int], *, series: bool) -> keras.Model:
    return build_residual_unet(_FEATURES[series], _MAPS[series], widths, blocks, name="guided_unet")


def grown_for_series(weights: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The weights of a network for single slices, as those of one for series that has yet to learn the difference.

    It ignores the new features, blends in little of the neighbours, and takes whatever is solid for metal.
    """
    first, *middle, kernel, bias = weights
    first = np.pad(first, [(0, 0), (0, 0), (0, _FEATURES[True] - _FEATURES[False]), (0, 0)])

    def with_new_maps(values: np.ndarray, neighbours: float) -> np.ndarray:
        maps = values.reshape(*values.shape[:-1], 4, _MAPS[False])
        solid = maps[..., -1:]
        side = np.full_like(solid, neighbours)
        grown = np.concatenate([maps, side, side, solid, solid, np.zeros_like(solid)], -1)
        return grown.reshape(*values.shape[:-1], -1)

    return [first, *middle, with_new_maps(kernel, 0), with_new_maps(bias, -2)]


def sees_series(network: Frozen) -> bool:
    return network.input_shape[-1] == _FEATURES[True]


def plain_maps(*, series: bool) -> np.ndarray:
    return np.tile(np.array(_PLAIN[: _MAPS[series]], np.float32), 4)


def encode(given: Inputs, *, series: bool) -> Tensor:
    """The network's input, with its features along the first axis. They must go last, which is quicker in one move."""
    artifact, nmar = ops.clip(given.artifact, *HU_RANGE), given.nmar
    features = [
        _compress(nmar, 200) / 2,
        _compress(artifact - nmar, 40) / 3,
        _compress(given.li - nmar, 30) / 2,
        _compress(given.prior - nmar, 30) / 2,
        artifact / 1500,
        ops.cast(artifact <= AIR_HU, "float32") / 2,
        given.metal,
        2 * ops.sqrt(given.shadow) - 0.5,
    ]
    if series:
        features += [
            ops.sqrt(ops.relu(given.artifact / HU_RANGE[1] - 1)),
            _compress(given.prior_error, 20) / 2,
            given.nearby_metal,
            ops.log(given.pixel_mm),
        ]
        for tissue, error, distance_mm in _sides(given):
            side = (_compress(tissue - given.prior, 30) / 2, _compress(error, 20) / 2, 3 / (2 + distance_mm))
            features += [ops.where(distance_mm > 0, feature, 0.0) for feature in side]
    return ops.stack(features)


def decode(maps: Tensor, given: Inputs) -> Outputs:
    """For a batch. A network for single slices knows no more of the metal than that it is solid, and no error."""
    full = unfolded(maps)
    images = [ops.clip(given.artifact, *HU_RANGE), given.li, given.prior]
    odds = [ops.exp(ops.clip(logit - 1, -20.0, 20.0)) for logit in full[:3]]
    solid = 2 * full[4] - 6
    rest = [solid, solid, ops.zeros_like(solid)]
    if len(full) == _MAPS[True]:
        for logit, (tissue, _, distance_mm) in zip(full[5:7], _sides(given), strict=True):
            images.append(tissue)
            odds.append(ops.where(distance_mm > 0, ops.exp(ops.clip(logit - 2, -20.0, 20.0)), 0.0))
        rest = [2 * full[7] - 6, 2 * full[8] - 6, ops.clip(full[9] + 3, 0.0, 7.5)]
    blend = sum(weight * (image - given.nmar) for weight, image in zip(odds, images, strict=True))
    return Outputs(given.nmar + blend / (1 + sum(odds)) + 50 * full[3], solid, *rest)


def with_solids(tissue: Tensor, artifact: Tensor, solid: Tensor) -> Tensor:
    """The tissue, brightened to the input by each pixel's probability `solid`, so that the metal keeps its bloom."""
    return tissue + solid * ops.relu(ops.minimum(artifact, HU_RANGE[1]) - tissue)


def _sides(given: Inputs) -> tuple[tuple[Tensor, Tensor, Tensor], ...]:
    return (given.below, given.below_error, given.below_mm), (given.above, given.above_error, given.above_mm)


def _compress(hu: Tensor, knee_hu: float) -> Tensor:
    """Linear up to the knee and a square root beyond it, so that faint streaks count beside strong ones."""
    return hu * ops.rsqrt(knee_hu * (knee_hu + ops.abs(hu)))
