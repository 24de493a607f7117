"""Which bright things are real. The network proposes, and physics has the last word.

A streak lies along rays that cross metal, so it goes when those rays are replaced. A real object is also seen by the
other rays, and stays. docs/method.md describes the rule.
"""

from keras import ops

from markeras.backend import Tensor, compiled
from markeras.constants import HU_RANGE, METAL_HU
from markeras.ct.correction.filters import blur, connected, dilate, double, halve
from markeras.ct.correction.trace import Rays
from markeras.networks.guided_unet import Inputs, Outputs, with_solids

DENSE_HU = 2000.0
# The network is believed without evidence about an object whose chance of being solid peaks above the first. The
# object reaches as far as its chance is above the second: losing implant is worse than keeping a streak's root. For the
# same reason, a pixel beside it that is as bright as metal stays from the third.
_SURE, _ATTACHED, _BESIDE = 0.95, 0.07, 0.03
_LIKELY, _HOPELESS = 0.5, 0.004
# A piece of the mask needs this chance of holding metal somewhere. Streaks and the shadows of other slices reach less.
_SURELY_METAL = 0.9
# What stands this far above the tissue could pass for an object.
_VISIBLE_HU = 400.0
# Where more of the rays through a pixel are replaced, too few are left to test it.
_MOST_SHADOW = 0.55
# A real object leaves all the contrast that the other rays carry. It passes with this fraction of that, and always with
# this many HU, which a streak that adds to its contrast cannot take away.
_SHARE_LEFT, _LEFT_HU = 0.65, (300.0, 1100.0)
# It also stands this many times above what is left in a ring around it, which a scanner's moire does not.
_ABOVE_AROUND = 6.0
# The ring's outer and inner sides, in cells of two pixels.
_RING_CELLS = (7, 3)
# What cannot be tested stays at each peak of its chance above this, or above the second if the next slices have metal.
_UNTESTED, _UNTESTED_BESIDE_METAL = 0.3, 0.03


def guarded(inputs: Inputs, outputs: Outputs) -> tuple[Tensor, Tensor]:
    """The corrected HU, and the pixels that must keep their input values."""
    chance, contrast = ops.sigmoid(outputs.solid), ops.minimum(inputs.artifact, HU_RANGE[1]) - outputs.tissue
    sure = connected(chance > _SURE, chance > _ATTACHED)
    left, shadow = _evidence(inputs, outputs.tissue, *_for_the_test(inputs, chance, contrast, sure))
    proven = _proven(inputs, chance, contrast, left, _ring_mean(ops.abs(left)), shadow) & ~sure
    return _verdict(inputs, outputs, sure | connected(proven, proven | (chance > _ATTACHED)), proven)


def unguarded(inputs: Inputs, outputs: Outputs, guess: Tensor) -> tuple[Tensor, Tensor]:
    """`guarded`, for a network for single slices. It overlooks too many faint objects to be trusted with any."""
    hu, chance = inputs.artifact, ops.sigmoid(outputs.solid)
    bright = (guess > 0) | (hu >= METAL_HU)
    kept = (bright & ~streaks_among(bright, chance)) | ((hu >= DENSE_HU) & (chance > _LIKELY))
    return with_solids(outputs.tissue, hu, chance), kept


def streaks_among(bright: Tensor, chance: Tensor) -> Tensor:
    """The bright pixels that touch a likely implant, and are unlikely to be part of it.

    A separate bright object is never among them, nor is a peak of the chance, which may be a needle inside a streak.
    """
    return connected(bright & (chance > _LIKELY), bright) & (chance < _ATTACHED) & ~_peaks(chance, _HOPELESS)


def _peaks(chance: Tensor, least: Tensor) -> Tensor:
    highest = dilate(chance, 2)
    summits = ops.cast((chance > least) & (chance >= highest), "float32")
    return (dilate(summits, 2) > 0) & (chance > 0.3 * highest)


def implant(hu: Tensor, outputs: Outputs) -> tuple[Tensor, Tensor]:
    """The implant at its true size, and each pixel's fraction of metal.

    An object too small to fill half of any pixel is outlined at half of its own greatest fraction, if it stands out.
    """
    seeds, outlined, share = _outlined(hu, outputs)
    return connected(seeds, outlined), share


@compiled
def _outlined(hu: Tensor, outputs: Outputs) -> tuple[Tensor, Tensor, Tensor]:
    share, chance = ops.sigmoid(outputs.share), ops.sigmoid(outputs.metal)
    filled = share >= 0.5
    outlined = filled | ((chance > _LIKELY) & (share >= dilate(share, 2) / 2))
    return outlined & (chance > _SURELY_METAL) & (filled | (hu - outputs.tissue > _VISIBLE_HU)), outlined, share


@compiled
def _for_the_test(inputs: Inputs, chance: Tensor, contrast: Tensor, sure: Tensor) -> tuple[Tensor, Tensor]:
    """The metal that is beyond doubt, and whether the guides took away the rays of anything else that stands out."""
    replaced = inputs.metal > 0
    doubted = replaced & (dilate(ops.cast(sure, "float32"), 1) == 0) & (contrast > _VISIBLE_HU)
    return ops.cast(replaced & ~doubted, "float32"), ops.any(doubted)


def _evidence(inputs: Inputs, tissue: Tensor, metal: Tensor, anew: Tensor) -> tuple[Tensor, Tensor]:
    """What stands above the tissue once the rays through `metal` are replaced, and the fraction of rays that are."""

    def measured() -> Tensor:
        rays = Rays(metal)
        return ops.stack([rays.bridged(ops.where(metal > 0, 0.0, inputs.artifact - tissue)), rays.shadow()])

    both = ops.cond(anew, measured, lambda: ops.stack([inputs.nmar - tissue, inputs.shadow]))
    left, shadow = ops.unstack(ops.reshape(both, (2, *ops.shape(tissue))), 2)
    return left, shadow


def _ring_mean(image: Tensor) -> Tensor:
    cells, (outer, inner) = halve(image), _RING_CELLS
    return double((blur(cells, [1.0] * outer) - blur(cells, [1.0] * inner)) / (outer**2 - inner**2))


@compiled
def _proven(inputs: Inputs, chance: Tensor, contrast: Tensor, left: Tensor, around: Tensor, shadow: Tensor) -> Tensor:
    """The pixels that stand out, and that the evidence does not show to be streaks."""
    stays = left >= ops.maximum(ops.clip(_SHARE_LEFT * (1 - shadow) * contrast, *_LEFT_HU), _ABOVE_AROUND * around)
    least = ops.where(inputs.nearby_metal > _LIKELY, _UNTESTED_BESIDE_METAL, _UNTESTED)
    return (contrast > _VISIBLE_HU) & ops.where(shadow < _MOST_SHADOW, stays, _peaks(chance, least))


@compiled
def _verdict(inputs: Inputs, outputs: Outputs, real: Tensor, proven: Tensor) -> tuple[Tensor, Tensor]:
    hu, tissue, chance = inputs.artifact, outputs.tissue, ops.sigmoid(outputs.solid)
    beside = dilate(ops.cast(real, "float32"), 1) > 0
    kept = proven | (beside & (hu >= METAL_HU) & (chance > _BESIDE)) | (real & (hu >= DENSE_HU) & (chance > _LIKELY))
    kept |= ops.minimum(hu, tissue) >= DENSE_HU
    # Half of a streak's tip would still look like a seed, and a faint chance would bring back part of its root.
    streak = ~beside & (hu - tissue > _VISIBLE_HU)
    return with_solids(tissue, hu, ops.where(streak, 0.0, ops.clip(2 * chance - 0.5, 0.0, 1.0))), kept
