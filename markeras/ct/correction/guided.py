"""The default method: the guided U-Net, twice.

A first pass at half size sees far and costs a quarter. Its tissue is a much better prior for NMAR than thresholds
give, and its implant a better mask. The second pass works at full size from the guides that they make.
"""

import keras
from keras import ops

from markeras.backend import Tensor, compiled
from markeras.constants import HU_RANGE
from markeras.ct.correction.filters import BINOMIAL_3, blur, double, halve
from markeras.ct.correction.guides import Guides, make_guides
from markeras.ct.correction.keeping import kept_pixels
from markeras.networks import guided_unet

SIZE_MULTIPLE = 2 * guided_unet.SIZE_MULTIPLE
_METAL_CONTRAST_HU = 1000.0
_SHARPENING = 1.5
_MATTER_HU = -800.0
_ROOM = 8


def coarse_guides(hu: Tensor, guess: Tensor) -> Guides:
    return make_guides(halve(hu), halve(guess, ops.maximum))


def refined_guides(network: keras.Model, hu: Tensor, guess: Tensor) -> Guides:
    coarse = coarse_guides(hu, guess)
    return make_guides(hu, *_metal_and_prior(_maps(network, coarse), coarse, hu, guess))


def correct_guided(network: keras.Model, hu: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
    """The corrected HU, and the pixels that must keep their input values."""
    guides = refined_guides(network, hu, guess)
    return _finish(_maps_of_matter(network, guides), guides, guess)


def _maps(network: keras.Model, guides: Guides) -> Tensor:
    return network(_encode(guides), training=False)


def _maps_of_matter(network: keras.Model, guides: Guides) -> Tensor:
    """The network is most of the work, so it skips the margins in which the first pass found only air."""
    size = ops.shape(guides.nmar)[0]
    (top, bottom), (left, right) = (_span(_matter(guides, axis=axis), size) for axis in (1, 0))
    maps = network(_encode(guides)[:, top:bottom, left:right], training=False)
    margins = [(0, 0), (top // 2, (size - bottom) // 2), (left // 2, (size - right) // 2), (0, 0)]
    return ops.pad(maps - guided_unet.PLAIN_PRIOR, margins) + guided_unet.PLAIN_PRIOR


@compiled
def _matter(guides: Guides, *, axis: int) -> Tensor:
    return ops.any((guides.prior > _MATTER_HU) | (guides.metal > 0), axis)


def _span(marked: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Where the marked lines start and end, with room around them, in whole cells of the network's coarsest level."""
    cell, index = guided_unet.SIZE_MULTIPLE, ops.arange(size, dtype="int32")
    first, last = ops.min(ops.where(marked, index, size // 2)), ops.max(ops.where(marked, index, size // 2))
    return ops.maximum((first - _ROOM) // cell * cell, 0), ops.minimum(((last + _ROOM) // cell + 1) * cell, size)


@compiled
def _encode(guides: Guides) -> Tensor:
    return guided_unet.encode(*(image[None] for image in guides))


def _decode(maps: Tensor, guides: Guides) -> tuple[Tensor, Tensor]:
    tissue, log_odds = guided_unet.decode(maps, *(image[None] for image in guides[:4]))
    return ops.clip(tissue[0], *HU_RANGE), ops.sigmoid(log_odds[0])


@compiled
def _metal_and_prior(maps: Tensor, coarse: Guides, hu: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
    prior, implant = map(double, _decode(maps, coarse))
    metal = ((implant > 0.3) & (hu - prior > _METAL_CONTRAST_HU)) | ((implant > 0.02) & (guess > 0))
    # Binning and enlarging blurred the edges of bone and gas, which would come back as streaks.
    return ops.cast(metal, "float32"), ops.clip(prior + _SHARPENING * (prior - blur(prior, BINOMIAL_3)), *HU_RANGE)


@compiled
def _finish(maps: Tensor, guides: Guides, guess: Tensor) -> tuple[Tensor, Tensor]:
    tissue, implant = _decode(maps, guides)
    return guided_unet.with_implant(tissue, guides.artifact, implant), kept_pixels(guides.artifact, guess, implant)
