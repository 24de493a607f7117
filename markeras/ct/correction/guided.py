"""The default method: passes of the guided U-Net over square slices, each with better guides than the last.

The first pass works at half size, where it sees far and costs a quarter. Its tissue is a much better prior for NMAR
than thresholds give, and its metal a better mask. The second, also at half size, sees what the first made of the
neighbouring slices. The last works at full size, and sees what the second made of them.
"""

from keras import ops

from markeras.backend import Frozen, Tensor, compiled, is_jax
from markeras.constants import HU_RANGE
from markeras.ct.correction.filters import BINOMIAL_3, blur, double, halve
from markeras.ct.correction.guides import Guides, classical_guides, clipping, refined_guides
from markeras.ct.correction.neighbours import REACH_MM, SEEN_EACH_SIDE, Context, Estimate
from markeras.ct.correction.screen import MARKED
from markeras.networks import guided_unet
from markeras.networks.guided_unet import Inputs, Outputs

SIZE_MULTIPLE = 2 * guided_unet.SIZE_MULTIPLE
# The least chance of metal at which a pixel's rays are replaced: if it is as bright as metal, if it stands this far
# above the prior, and if it differs at all, as where a marker's end leaves only a windmill.
_BRIGHT_CHANCE, (_RAISED_CHANCE, _RAISED_HU), (_FAINT_CHANCE, _FAINT_HU) = 0.05, (0.3, 1000.0), (0.7, 150.0)
_BRIGHT_CHANCE_ALONE = 0.02
_SHARPENING = 1.5
# How fast anatomy changes from slice to slice, for weighing a near slice's doubt against a far one's distance.
_CHANGE_HU_PER_MM = 20.0
_UNTOUCHED_ERROR_HU = 4.0
_MATTER_HU = -800.0
_ROOM = 8
_CERTAIN = 20.0


def plain_estimate(hu: Tensor) -> Estimate:
    """For a slice that needs no correction."""
    tissue = ops.clip(halve(hu), *HU_RANGE)
    return Estimate(tissue, ops.full_like(tissue, _UNTOUCHED_ERROR_HU), ops.zeros_like(tissue))


def pass_inputs(
    hu: Tensor, guess: Tensor, pixel_mm: Tensor, context: Context | None, *, half: bool, series: bool
) -> Inputs:
    """What the network is given in one pass. Without a `context`, the guides come from thresholds.

    A network that is not for `series` gets the guides that it has learned from.
    """
    hu = hu if series else ops.clip(hu, *HU_RANGE)
    clipped = clipping(hu)
    if half:
        hu, clipped, guess, pixel_mm = halve(hu), halve(clipped), halve(guess, ops.maximum), 2 * pixel_mm
    if context is None:
        guides, known = classical_guides(hu, ops.minimum(guess, 1.0)), []
    else:
        prior, chance = context.own.tissue, context.own.metal
        known = [context.own.error, *_pooled(context.others, context.distance_mm)] if series else []
        if not half:
            prior, chance, *known = map(double, (prior, chance, *known))
        metal, prior = _metal_and_prior(hu, guess, prior, chance, half=half, series=series)
        guides = refined_guides(hu, clipped, metal, prior, half=half) if series else classical_guides(hu, metal, prior)
    known = known or [ops.zeros_like(hu)] * (len(Inputs._fields) - len(Guides._fields) - 1)
    return Inputs._make([*guides, *known, ops.broadcast_to(pixel_mm, ops.shape(hu))])


def run_network(network: Frozen, inputs: Inputs, *, skip_air: bool) -> Outputs:
    """The network is most of the work, so it can skip the margins in which the last pass found only air."""
    series = guided_unet.sees_series(network)
    features = _encode(inputs, series=series)
    size, plain = ops.shape(inputs.nmar)[0], guided_unet.plain_maps(series=series)
    cells = (1, size // 2, size // 2, len(plain))
    if not skip_air:
        return _decode(ops.reshape(network(ops.moveaxis(features, 0, -1)), cells), inputs)
    (top, bottom), (left, right) = (_span(marked, size) for marked in _matter(inputs.prior, inputs.metal))
    if is_jax():
        # A compiled function cannot cut to a size that varies, so it works the margins out and drops them.
        pixel = ops.arange(0, size, 2)
        inside = ((pixel >= top) & (pixel < bottom))[:, None, None] & ((pixel >= left) & (pixel < right))[:, None]
        return _decode(ops.where(inside, network(ops.moveaxis(features, 0, -1)), plain), inputs)
    maps = network(ops.moveaxis(features[:, :, top:bottom, left:right], 0, -1))
    margins = [(0, 0), (top // 2, (size - bottom) // 2), (left // 2, (size - right) // 2), (0, 0)]
    return _decode(ops.reshape(ops.pad(maps - plain, margins), cells) + plain, inputs)


def overruled(outputs: Outputs, guess: Tensor) -> Outputs:
    """What the user has marked is metal, whatever the network says."""
    odds = {name: getattr(outputs, name) for name in ("solid", "metal", "share")}
    return outputs._replace(**{name: ops.where(guess == MARKED, _CERTAIN, own) for name, own in odds.items()})


def estimate(network: Frozen, hu: Tensor, guess: Tensor, pixel_mm: Tensor, context: Context | None) -> Estimate:
    """One pass at half size."""
    inputs = pass_inputs(hu, guess, pixel_mm, context, half=True, series=guided_unet.sees_series(network))
    return estimate_from(network, inputs, guess, first=context is None)


def estimate_from(network: Frozen, inputs: Inputs, guess: Tensor, *, first: bool) -> Estimate:
    outputs = overruled(run_network(network, inputs, skip_air=not first), halve(guess, ops.maximum))
    return Estimate(outputs.tissue, ops.exp(outputs.log_error), ops.sigmoid(outputs.metal))


@compiled
def _pooled(others: Estimate, distance_mm: Tensor) -> list[Tensor]:
    """The `Inputs` from the tissue below to the neighbours' metal."""
    distance_mm = distance_mm[:, None, None]
    present = ops.cast(distance_mm > 0, "float32")
    weights = present / ops.square(ops.square(others.error) + ops.square(_CHANGE_HU_PER_MM * distance_mm))
    known = []
    for side in (slice(SEEN_EACH_SIDE), slice(SEEN_EACH_SIDE, None)):
        shares = weights[side] / (ops.sum(weights[side], 0) + 1e-30)
        known += [ops.sum(shares * values[side], 0) for values in (others.tissue, others.error, distance_mm)]
    return [*known, ops.max(present * others.metal * (1 - distance_mm / (1.5 * REACH_MM)), 0)]


@compiled
def _metal_and_prior(
    hu: Tensor, guess: Tensor, prior: Tensor, chance: Tensor, *, half: bool, series: bool
) -> tuple[Tensor, Tensor]:
    metal = (guess == MARKED) | ((chance > _RAISED_CHANCE) & (hu - prior > _RAISED_HU))
    if series:
        metal |= ((chance > _BRIGHT_CHANCE) & (guess > 0)) | (
            (chance > _FAINT_CHANCE) & (ops.abs(hu - prior) > _FAINT_HU)
        )
    else:
        metal |= (chance > _BRIGHT_CHANCE_ALONE) & (guess > 0)
    if not half:
        # Binning and enlarging blurred the edges of bone and gas, which would come back as streaks.
        prior = ops.clip(prior + _SHARPENING * (prior - blur(prior, BINOMIAL_3)), *HU_RANGE)
    return ops.cast(metal, "float32"), prior


@compiled
def _matter(prior: Tensor, metal: Tensor) -> list[Tensor]:
    return [ops.any((prior > _MATTER_HU) | (metal > 0), axis) for axis in (1, 0)]


def _span(marked: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Where the marked lines start and end, with room around them, in whole cells of the network's coarsest level."""
    cell, index = guided_unet.SIZE_MULTIPLE, ops.arange(size, dtype="int32")
    first, last = ops.min(ops.where(marked, index, size // 2)), ops.max(ops.where(marked, index, size // 2))
    return ops.maximum((first - _ROOM) // cell * cell, 0), ops.minimum(((last + _ROOM) // cell + 1) * cell, size)


@compiled
def _encode(inputs: Inputs, *, series: bool) -> Tensor:
    return guided_unet.encode(inputs, series=series)[:, None]


@compiled
def _decode(maps: Tensor, inputs: Inputs) -> Outputs:
    tissue, *rest = (image[0] for image in guided_unet.decode(maps, Inputs(*(image[None] for image in inputs))))
    return Outputs(ops.clip(tissue, *HU_RANGE), *rest)
