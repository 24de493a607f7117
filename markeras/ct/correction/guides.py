"""The classical corrections, LI and NMAR, on a reprojection of the image. They also guide the network."""

from typing import NamedTuple

from keras import ops

from markeras.backend import Tensor
from markeras.constants import AIR_HU, BODY_HU, BONE_HU, HU_RANGE, METAL_HU
from markeras.ct.correction.filters import BINOMIAL_5, blur, dilate
from markeras.ct.correction.trace import bridge, metal_trace
from markeras.tomography.linogram import Linogram

_TISSUE_HU = (BODY_HU, BONE_HU)
_GAS_HU = -800.0
# Streaks estimated from a clipped image fall short of their tips.
_TIP_GAIN = 2.0
# Five pixels of water on every ray keep NMAR's quotient steady where rays graze the body.
_LEAST_INTEGRAL = 5000.0


class Guides(NamedTuple):
    """A square slice and what is known of it. The first four are HU; `li` and `nmar` have lost the metal."""

    artifact: Tensor
    li: Tensor
    nmar: Tensor
    prior: Tensor
    metal: Tensor  # 1 in the pixels whose rays were replaced
    shadow: Tensor  # the share of the rays through each pixel that were replaced


def make_guides(hu: Tensor, metal: Tensor, prior: Tensor | None = None) -> Guides:
    """Correct a slice within HU_RANGE by LI (Kalender, 1987) and by NMAR (Meyer, 2010).

    NMAR's `prior` is by default the LI image, reduced to air, water and bone. One that is given is close to the truth,
    and is subtracted instead of divided by, which saves a projection.
    """
    transform = Linogram(ops.shape(hu)[0])
    trace = metal_trace(transform, metal)

    def interpolated(image: Tensor, expected: Tensor | float = 1.0, offset: float = 0.0) -> Tensor:
        measured = transform.project(image) + offset
        return image - transform.invert(measured - expected * bridge(measured / expected, trace))

    # Every ray through the metal is replaced, so its own pixels would add nothing but ringing.
    hollow = ops.where(metal > 0, 0.0 if prior is None else prior, hu)
    li = interpolated(hollow - AIR_HU) + AIR_HU
    normalise = prior is None
    if prior is None:
        prior = _three_tissues(li, metal)

    # Clipping cut the tips off the streaks, so they no longer cancel along the other rays. LI estimates the tips.
    tips = _TIP_GAIN * (prior - li)
    dark, bright = (hollow <= AIR_HU) & (prior > _GAS_HU), (hu >= METAL_HU) & (metal == 0)
    restored = hollow + ops.where((dark & (tips < 0)) | (bright & (tips > 0)), tips, 0.0)
    if normalise:
        expected = ops.maximum(transform.project(prior - AIR_HU), 0.0) + _LEAST_INTEGRAL
        nmar = interpolated(restored - AIR_HU, expected, _LEAST_INTEGRAL) + AIR_HU
    else:
        nmar = interpolated(restored - prior) + prior

    shadow = ops.clip(transform.average(ops.cast(trace.rays, "float32")), 0.0, 1.0)
    return Guides(hu, ops.clip(li, *HU_RANGE), ops.clip(nmar, *HU_RANGE), prior, metal, shadow)


def _three_tissues(li: Tensor, metal: Tensor) -> Tensor:
    smooth = blur(li, BINOMIAL_5)
    classes = ops.where(smooth < _TISSUE_HU[0], AIR_HU, ops.where(smooth < _TISSUE_HU[1], 0.0, smooth))
    return ops.where(dilate(metal, 1) > 0, 0.0, ops.minimum(classes, HU_RANGE[1]))
