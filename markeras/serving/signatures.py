"""What each served model computes. Every input's first axis counts independent items, so a server may split it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from markeras.backend import Tensor
from markeras.carm.check.consistency import MAX_VIEWS
from markeras.carm.detector.exposure import MIN_PIXELS
from markeras.carm.segmentation.inference import metal_probability
from markeras.ct.correction.corrector import Corrector
from markeras.ct.correction.methods import build_method
from markeras.ct.files.slices import MATRIX_LIMITS, PIXEL_MM_LIMITS
from markeras.networks import segmenter
from markeras.networks.store import ModelFile
from markeras.serving.series_graph import series_graph, served_outputs
from markeras.serving.served_check import check_scan
from markeras.simulation.phantoms import FIELD_MM, pelvis
from markeras.tomography.cone_geometry import ConeGeometry


@dataclass(frozen=True)
class Signature:
    """`warm_up` is a request, and `specs` gives the inputs' names, types and shapes."""

    name: str
    function: Callable[..., Mapping[str, Tensor]]
    specs: list[tf.TensorSpec]
    warm_up: dict[str, np.ndarray]
    others: dict[str, Any] = field(default_factory=dict)  # traced functions, by the names of their signatures


def signature_of(model: ModelFile) -> Signature:
    return _segmenting(model) if model.task == segmenter.TASK else _reducing(model)


def _reducing(model: ModelFile) -> Signature:
    network, corrector = model.frozen(), Corrector(model.task, model.path)
    correct = series_graph(build_method(model.task, network, model.settings), corrector)

    def reduce_series(hu: Tensor, pixel_mm: Tensor, positions_mm: Tensor) -> dict[str, Tensor]:
        checks = [
            _require(tf.math.is_finite(hu), "hu must be finite"),
            _require(
                _within(tf.shape(hu)[2:], MATRIX_LIMITS), "hu must have {} to {} pixels a side".format(*MATRIX_LIMITS)
            ),
            _require(
                tf.shape(pixel_mm)[0] == tf.shape(hu)[0], "pixel_mm needs one pair for each slice, or each series"
            ),
            _require(_within(pixel_mm, PIXEL_MM_LIMITS), "pixel_mm must be from {} to {}".format(*PIXEL_MM_LIMITS)),
            _require(tf.shape(positions_mm) == tf.shape(hu)[:2], "positions_mm needs one position for each slice"),
            _require(tf.math.is_finite(positions_mm), "positions_mm must be finite"),
            _require(positions_mm[:, 1:] > positions_mm[:, :-1], "positions_mm must rise from slice to slice"),
        ]
        outputs = {name: tf.TensorSpec((None,) * 3, kind) for name, kind in served_outputs(corrector).items()}
        with tf.control_dependencies(checks):
            series = (hu, pixel_mm, positions_mm)
            return tf.map_fn(lambda one: correct(*one), series, fn_output_signature=outputs, parallel_iterations=2)

    pixel_spec = tf.TensorSpec((None, 2), name="pixel_mm")
    series_specs = [tf.TensorSpec((None,) * 4, name="hu"), pixel_spec, tf.TensorSpec((None, None), name="positions_mm")]
    # One function, so that the two signatures share one graph.
    whole = tf.function(reduce_series, series_specs, autograph=False)

    def reduce(hu: Tensor, pixel_mm: Tensor) -> dict[str, Tensor]:
        outputs = whole(hu[:, None], pixel_mm, tf.zeros((tf.shape(hu)[0], 1)))
        return {name: outputs[name][:, 0] for name in ("corrected_hu", "metal")}

    hu = pelvis(512)[None]
    hu[:, 250:258, 250:258] = 3071
    specs = [tf.TensorSpec((None, None, None), name="hu"), pixel_spec]
    request = {"hu": hu, "pixel_mm": np.full((1, 2), FIELD_MM / 512, "f")}
    return Signature(model.task, reduce, specs, request, {"series": whole})


def _segmenting(model: ModelFile) -> Signature:
    network = model.frozen()

    def segment(intensities: Tensor, i0: Tensor) -> dict[str, Tensor]:
        checks = [
            _require(tf.shape(intensities)[1:] >= MIN_PIXELS, f"intensities need at least {MIN_PIXELS} pixels a side"),
            _require(tf.shape(i0)[0] == tf.shape(intensities)[0], "i0 needs one number for each view"),
            _require(tf.math.is_finite(i0) & (i0 > 0), "i0 must be positive"),
        ]
        with tf.control_dependencies(checks):
            return {"probability": metal_probability(network, intensities, i0[:, None, None])}

    specs = [tf.TensorSpec((None, None, None), name="intensities"), tf.TensorSpec((None,), name="i0")]
    request = {
        "intensities": np.random.default_rng(0).poisson(900, (1, 256, 256)).astype("f"),
        "i0": np.full(1, 1e3, "f"),
    }
    return Signature("segment", segment, specs, request)


def checking() -> Signature:
    def check(masks: Tensor, matrices: Tensor) -> dict[str, Tensor]:
        checks = [
            _require(tf.shape(masks)[:2] == tf.shape(matrices)[:2], "matrices needs one matrix for each view"),
            _require(_within(tf.shape(masks)[1], (2, MAX_VIEWS)), f"the check needs from 2 to {MAX_VIEWS} views"),
            _require(
                tf.math.is_finite(matrices / matrices[..., 2:, 3:]), "matrices must be finite, and see the isocentre"
            ),
        ]
        outputs = {"checked_masks": tf.TensorSpec((None,) * 3, tf.uint8), "discarded_share": tf.TensorSpec(())}
        with tf.control_dependencies(checks):
            return tf.map_fn(check_scan, (masks, matrices), fn_output_signature=outputs, parallel_iterations=1)

    masks = np.zeros((1, 20, 32, 32), np.uint8)
    masks[..., 12:20, 12:20] = 1
    matrices = ConeGeometry.circular(views=20, shape=(32, 32), pixel_mm=2.0).matrices[None]
    specs = [tf.TensorSpec((None,) * 4, tf.uint8, "masks"), tf.TensorSpec((None, None, 3, 4), tf.float64, "matrices")]
    return Signature("check", check, specs, {"masks": masks, "matrices": matrices})


def _within(values: Tensor, limits: tuple[float, float]) -> Tensor:
    return (values >= limits[0]) & (values <= limits[1])


def _require(condition: Tensor, message: str) -> tf.Operation:
    return tf.Assert(tf.reduce_all(condition), [message])
