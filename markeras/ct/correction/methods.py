"""The four methods as one kind of function, which traces into a TensorFlow graph for slices of any size."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import keras
from keras import ops

from markeras.backend import Tensor
from markeras.constants import AIR_HU, HU_RANGE
from markeras.ct.correction import guided
from markeras.ct.correction.guides import make_guides
from markeras.networks.rl_arcnn import UNIT_HU

# A slice's HU and a first guess at its metal, to the corrected HU and the metal.
SliceMethod: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
# The methods see a 12-bit scale. On an extended one, such a value says more than they can.
_SURELY_METAL_HU = 10_000.0


def slice_method(method: str, network: keras.Model | None, settings: Mapping[str, Any]) -> SliceMethod:
    """The method's function. The pixels that it names as metal keep their values, on an extended scale too."""
    estimate = _estimator(method, network, settings)

    def correct(hu: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
        clipped = ops.clip(hu, *HU_RANGE)
        corrected, metal = estimate(clipped, ops.cast(guess, "float32"))
        metal |= hu >= _SURELY_METAL_HU
        floor_hu = ops.minimum(ops.min(clipped), AIR_HU)
        return ops.where(metal, hu, ops.clip(corrected, floor_hu, HU_RANGE[1])), metal

    return correct


def _estimator(method: str, network: keras.Model | None, settings: Mapping[str, Any]) -> SliceMethod:
    if network is None:
        return _on_a_square(lambda hu, guess: (getattr(make_guides(hu, guess), method), guess > 0))
    if method == "unet":
        return _on_a_square(lambda hu, guess: guided.correct_guided(network, hu, guess))

    def rl_arcnn(hu: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
        output = network(hu[None, :, :, None] / UNIT_HU, training=False)[0, :, :, 0] * UNIT_HU
        return hu - output if settings["learning"] == "residual" else output, guess > 0

    return rl_arcnn


def _on_a_square(estimate: SliceMethod) -> SliceMethod:
    def padded(hu: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = ops.shape(hu)
        size = max(rows, columns) if isinstance(rows + columns, int) else ops.maximum(rows, columns)
        size += -size % guided.SIZE_MULTIPLE
        top, left = (size - rows) // 2, (size - columns) // 2
        margins = [(top, size - rows - top), (left, size - columns - left)]
        corrected, metal = estimate(ops.pad(hu, margins, constant_values=AIR_HU), ops.pad(guess, margins))
        window = (slice(top, top + rows), slice(left, left + columns))
        return corrected[window], metal[window]

    return padded
