"""The classical corrections, LI and NMAR, on a reprojection of the image. They also guide the network."""

from typing import NamedTuple

from keras import ops

from markeras.backend import Tensor
from markeras.constants import AIR_HU, BODY_HU, BONE_HU, HU_RANGE, METAL_HU
from markeras.ct.correction.filters import BINOMIAL_5, blur, dilate, double, halve
from markeras.ct.correction.trace import Rays

_GAS_HU = -800.0
# Streaks estimated from a clipped image fall short of their tips.
_TIP_GAIN = 2.0
# Five pixels of water on every ray keep NMAR's quotient steady where rays graze the body.
_LEAST_INTEGRAL = 5000.0
# The tips are solved for in a square of this side around them, by gradient descent with momentum.
_TIP_WINDOW, _TIP_RATE, _TIP_MOMENTUM = 128, 1.3, 0.7
_TIP_STEPS = {True: 3, False: 7}  # at half size, and at full size
_FEW_TIPS = 6


class Guides(NamedTuple):
    """A square slice and its corrections, as the first of `guided_unet.Inputs`."""

    artifact: Tensor
    li: Tensor
    nmar: Tensor
    prior: Tensor
    metal: Tensor
    shadow: Tensor


def classical_guides(hu: Tensor, metal: Tensor, prior: Tensor | None = None) -> Guides:
    """Correct a slice by LI (Kalender, 1987) and by NMAR (Meyer, 2010).

    NMAR's `prior` is by default the LI image, reduced to air, water and bone. One that is given is close to the truth,
    and is subtracted instead of divided by, which saves a projection.
    """
    rays, normalise = Rays(metal), prior is None
    # Every ray through the metal is replaced, so its own pixels would add nothing but ringing.
    hollow = ops.where(metal > 0, 0.0 if prior is None else prior, hu)
    li = rays.bridged(hollow - AIR_HU) + AIR_HU
    prior = _three_tissues(li, metal) if prior is None else prior
    # Clipping cut the tips off the streaks, so they no longer cancel along the other rays. LI estimates the tips.
    restored = hollow + _allowed(_TIP_GAIN * (prior - li), _where_tips_lie(clipping(hu), metal, prior))
    if normalise:
        expected = ops.maximum(rays.transform.project(prior - AIR_HU), 0.0) + _LEAST_INTEGRAL
        nmar = rays.bridged(restored - AIR_HU, expected, _LEAST_INTEGRAL) + AIR_HU
    else:
        nmar = rays.bridged(restored - prior) + prior
    return Guides(hu, ops.clip(li, *HU_RANGE), ops.clip(nmar, *HU_RANGE), prior, metal, rays.shadow())


def refined_guides(hu: Tensor, clipped: Tensor, metal: Tensor, prior: Tensor, *, half: bool) -> Guides:
    """NMAR from a prior that is close to the truth, with the clipped tips of the streaks solved for.

    LI differs from it by what the prior alone has supplied, which lets the network take back a streak that it believed.
    The prior was made at `half` size, so that difference is found there.
    """
    rays, side = Rays(metal), _where_tips_lie(clipped, metal, prior)
    left = rays.bridged(ops.where(metal > 0, 0.0, hu - prior))
    many = ops.sum(ops.where(prior > BODY_HU, ops.abs(side), 0.0)) > _FEW_TIPS
    restored = ops.cond(many, lambda: left + rays.bridged(_tips(left, side, metal, _TIP_STEPS[half])), lambda: left)
    nmar = prior + ops.reshape(restored, ops.shape(hu))
    small_rays, density = (rays, prior - AIR_HU) if half else (Rays(halve(metal)), halve(prior) - AIR_HU)
    supplied = density - small_rays.bridged(density)
    li = nmar - (supplied if half else double(supplied))
    return Guides(hu, ops.clip(li, *HU_RANGE), ops.clip(nmar, *HU_RANGE), prior, metal, rays.shadow())


def clipping(hu: Tensor) -> Tensor:
    """-1 where the scanner's scale may have cut a pixel off below, 1 where above, and elsewhere 0."""
    below = (hu <= AIR_HU) & (hu <= ops.min(hu) + (AIR_HU - HU_RANGE[0]))
    return ops.cast((hu >= METAL_HU) & (hu >= ops.max(hu)), "float32") - ops.cast(below, "float32")


def _where_tips_lie(clipped: Tensor, metal: Tensor, prior: Tensor) -> Tensor:
    return ops.where((metal > 0) | ((clipped < 0) & (prior <= _GAS_HU)), 0.0, ops.sign(clipped))


def _allowed(tips: Tensor, side: Tensor) -> Tensor:
    """A tip can only lead further past the end of the scale."""
    return ops.where(tips * side > 0, tips, 0.0)


def _tips(left: Tensor, side: Tensor, metal: Tensor, steps: int) -> Tensor:
    """What the clipped pixels must gain for the streaks to cancel along the rays that miss the metal."""
    size = ops.shape(left)[0]
    width = min(size, _TIP_WINDOW) if isinstance(size, int) else ops.minimum(size, _TIP_WINDOW)
    weight, index = ops.abs(side * left) + 1e-9, ops.arange(size, dtype="float32")
    middle = ops.stack([ops.sum(ops.sum(weight, axis) * index) for axis in (1, 0)]) / ops.sum(weight)
    corner = ops.clip(ops.cast(middle, "int32") - width // 2, 0, size - width)
    near_left, near_side, near_metal = (ops.slice(image, corner, (width, width)) for image in (left, side, metal))
    rays = Rays(near_metal)

    def descend(_: Tensor, state: Tensor) -> Tensor:
        tips, earlier = state[0], state[1]
        step = _TIP_MOMENTUM * (tips - earlier) - _TIP_RATE * (near_left + rays.bridged(tips))
        return ops.reshape(ops.stack([_allowed(tips + step, near_side), tips]), ops.shape(state))

    first = _allowed(-_TIP_RATE * near_left, near_side)
    near = ops.fori_loop(0, steps, descend, ops.stack([first, 0 * first]))[0]
    margins, place = [(0, size - width)] * 2, ops.unstack(corner, 2)
    inside, near = (
        ops.reshape(ops.roll(ops.pad(image, margins), place, (0, 1)), ops.shape(left))
        for image in (ops.ones_like(near), near)
    )
    return ops.where(inside > 0, near, _allowed(-_TIP_GAIN * left, side))


def _three_tissues(li: Tensor, metal: Tensor) -> Tensor:
    smooth = blur(li, BINOMIAL_5)
    classes = ops.where(smooth < BODY_HU, AIR_HU, ops.where(smooth < BONE_HU, 0.0, smooth))
    return ops.where(dilate(metal, 1) > 0, 0.0, ops.minimum(classes, HU_RANGE[1]))
