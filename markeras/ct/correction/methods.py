"""The four methods in one form, which traces into a TensorFlow graph for slices of any size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import keras
from keras import ops

from markeras.backend import Frozen, Tensor
from markeras.constants import AIR_HU, HU_RANGE
from markeras.ct.correction import guided, keeping
from markeras.ct.correction.filters import off_the_square, on_a_square
from markeras.ct.correction.guides import classical_guides
from markeras.ct.correction.neighbours import Context, Estimate
from markeras.networks import guided_unet
from markeras.networks.rl_arcnn import UNIT_HU

# No streak or tissue comes near this value of an extended scale, whatever a method makes of it.
_SURELY_METAL_HU = 10_000.0


@dataclass(frozen=True)
class Method:
    """`preview` runs over a series as often as `Corrector.previews` says, and then `finish` once.

    Both take a slice's HU, a first guess at its metal, its pixels' size, and the `Context` from the last preview.
    `plain` stands in for the preview of a slice that needs no correction.
    """

    finish: Callable[[Tensor, Tensor, Tensor, Context | None], dict[str, Tensor]]
    preview: Callable[[Tensor, Tensor, Tensor, Context | None], Estimate]
    plain: Callable[[Tensor], Estimate]


class _Found(NamedTuple):
    hu: Tensor
    kept: Tensor
    metal: Tensor
    measures: dict[str, Tensor]


def build_method(name: str, network: Frozen | None, settings: Mapping[str, Any]) -> Method:
    """Its `finish` gives the corrected `hu` and the `metal`. A U-Net for series adds the `share` and the `error_hu`."""
    series = name == "unet" and settings["series"]

    def finish(hu: Tensor, guess: Tensor, pixel_mm: Tensor, context: Context | None) -> dict[str, Tensor]:
        bright = ops.cast(guess, "bool")
        if name == "rl-arcnn":
            found = _Found(_rl_arcnn(network, ops.clip(hu, *HU_RANGE), settings["learning"]), bright, bright, {})
        elif network is None:
            guides = classical_guides(*_squares(ops.clip(hu, *HU_RANGE), bright))
            found = _Found(off_the_square(getattr(guides, name), hu), bright, bright, {})
        else:
            on_square = _unet(network, *_squares(hu, guess), pixel_mm, context)
            found = keras.tree.map_structure(partial(off_the_square, like=hu), on_square)
        surely = hu >= _SURELY_METAL_HU
        floor_hu = ops.clip(ops.min(hu), HU_RANGE[0], AIR_HU)
        corrected = ops.where(found.kept | surely, hu, ops.clip(found.hu, floor_hu, HU_RANGE[1]))
        return {"hu": corrected, "metal": found.metal if series else found.metal | surely, **found.measures}

    def preview(hu: Tensor, guess: Tensor, pixel_mm: Tensor, context: Context | None) -> Estimate:
        assert network is not None
        return guided.estimate(network, *_squares(hu, guess), pixel_mm, context)

    def plain(hu: Tensor) -> Estimate:
        return guided.plain_estimate(on_a_square(hu, guided.SIZE_MULTIPLE, AIR_HU))

    return Method(finish, preview, plain)


def _squares(hu: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
    return on_a_square(hu, guided.SIZE_MULTIPLE, AIR_HU), on_a_square(ops.cast(guess, "float32"), guided.SIZE_MULTIPLE)


def _unet(network: Frozen, hu: Tensor, guess: Tensor, pixel_mm: Tensor, context: Context | None) -> _Found:
    series = guided_unet.sees_series(network)
    inputs = guided.pass_inputs(hu, guess, pixel_mm, context, half=False, series=series)
    outputs = guided.overruled(guided.run_network(network, inputs, skip_air=True), guess)
    if not series:
        tissue, kept = keeping.unguarded(inputs, outputs, guess)
        return _Found(tissue, kept, kept, {})
    tissue, kept = keeping.guarded(inputs, outputs)
    metal, share = keeping.implant(hu, outputs)
    # A slice whose bright pixels are all enamel or contrast stays as it is.
    kept |= metal | ~ops.any(metal | (inputs.metal > 0))
    return _Found(tissue, kept, metal, {"share": share, "error_hu": ops.exp(outputs.log_error)})


def _rl_arcnn(network: Any, hu: Tensor, learning: str) -> Tensor:
    output = network(hu[None, :, :, None] / UNIT_HU)[0, :, :, 0] * UNIT_HU
    return hu - output if learning == "residual" else output
