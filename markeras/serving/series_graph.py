"""The correction of one series as a TensorFlow graph. It applies the library's rules to tensors."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras import ops

from markeras.backend import Tensor
from markeras.constants import AIR_HU, METAL_HU
from markeras.ct.correction.corrector import Corrector
from markeras.ct.correction.methods import Method
from markeras.ct.correction.neighbours import MOST_EACH_SIDE, REACH_MM, Context, Estimate, seen_slices, within_reach
from markeras.ct.correction.screen import faint_metal, metal_mask
from markeras.ct.files.padding import evident_padding

_IMAGE, _MASK = tf.TensorSpec((None, None)), tf.TensorSpec((None, None), tf.bool)
_SERVED_NAMES = {"hu": "corrected_hu", "metal": "metal", "share": "metal_share", "error_hu": "expected_error_hu"}


def served_outputs(corrector: Corrector) -> dict[str, tf.DType]:
    names = list(_SERVED_NAMES.values())[: 4 if corrector.sees_series else 2]
    return {name: tf.bool if name == "metal" else tf.float32 for name in names}


def series_graph(method: Method, corrector: Corrector) -> Callable[[Tensor, Tensor, Tensor], dict[str, Tensor]]:
    """From HU [slices, rows, columns], the pixels' two sizes and the slices' positions, to the `served_outputs`."""
    kinds = served_outputs(corrector)

    def correct(hu: Tensor, pixel_mm: Tensor, positions_mm: Tensor) -> dict[str, Tensor]:
        def unchanged(images: Tensor) -> dict[str, Tensor]:
            return {name: tf.zeros_like(images, kind) for name, kind in kinds.items()} | {"corrected_hu": images}

        def bright() -> dict[str, Tensor]:
            padding = tf.map_fn(lambda image: evident_padding(image, ops), hu, fn_output_signature=_MASK)
            series = _Series(tf.where(padding, AIR_HU, hu), pixel_mm, positions_mm, corrector)
            for _ in range(corrector.previews):
                series.estimates = series.each(method.preview, method.plain, Estimate(_IMAGE, _IMAGE, _IMAGE))

            def finish(*arguments: Any) -> dict[str, Tensor]:
                return {_SERVED_NAMES[name]: image for name, image in method.finish(*arguments).items()}

            found = series.each(
                finish, unchanged, {name: tf.TensorSpec((None, None), kind) for name, kind in kinds.items()}
            )
            return found | {"corrected_hu": tf.where(padding, hu, found["corrected_hu"])}

        return tf.cond(tf.reduce_max(hu) >= METAL_HU, bright, lambda: unchanged(hu))

    return correct


class _Series:
    """Slices with their first guesses, and the estimates of the last preview."""

    def __init__(self, hu: Tensor, pixel_mm: Tensor, positions_mm: Tensor, corrector: Corrector) -> None:
        self._hu, self._pixel_mm, self._positions_mm = hu, pixel_mm, positions_mm
        self._indices = tf.range(tf.shape(hu)[0])
        self.estimates: Estimate | None = None
        own = tf.map_fn(
            lambda image: metal_mask(image, pixel_mm, corrector.covered_sides, ops), hu, fn_output_signature=_MASK
        )

        has_metal = tf.reduce_any(own, (1, 2))

        def guess(index: Tensor) -> tuple[Tensor, Tensor]:
            nearby = tf.reduce_any(tf.gather(own, self._around(index)), 0)
            found = tf.cond(has_metal[index], lambda: own[index], lambda: faint_metal(hu[index], nearby, ops))
            return found, tf.reduce_any(found) | tf.reduce_any(
                tf.gather(has_metal, self._around(index, corrector.windmill_mm))
            )

        outputs = (_MASK, tf.TensorSpec((), tf.bool))
        self._guesses, self._chosen = tf.map_fn(guess, self._indices, fn_output_signature=outputs)

    def each(self, with_metal: Callable[..., Any], without: Callable[[Tensor], Any], outputs: Any) -> Any:
        def one(index: Tensor) -> Any:
            hu, guess, pixel_mm = self._hu[index], self._guesses[index], tf.reduce_mean(self._pixel_mm)
            return tf.cond(
                self._chosen[index], lambda: with_metal(hu, guess, pixel_mm, self._context(index)), lambda: without(hu)
            )

        return tf.map_fn(one, self._indices, fn_output_signature=outputs, parallel_iterations=2)

    def _around(self, index: Tensor, reach_mm: float = REACH_MM) -> Tensor:
        near = within_reach(self._positions_mm - self._positions_mm[index], reach_mm)
        return tf.where(near & (tf.abs(self._indices - index) <= MOST_EACH_SIDE))[:, 0]

    def _context(self, index: Tensor) -> Context | None:
        if self.estimates is None:
            return None
        around = self._around(index)
        seen, distance_mm = seen_slices(tf.gather(self._positions_mm, around) - self._positions_mm[index], ops)
        others = Estimate(*(tf.gather(images, tf.gather(around, seen)) for images in self.estimates))
        return Context(Estimate(*(images[index] for images in self.estimates)), others, distance_mm)
