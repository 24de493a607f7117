"""Training of the U-Nets that find metal in projections."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
from keras import ops

from markeras.backend import Tensor
from markeras.carm.learning.augmentation import augment
from markeras.carm.learning.examples import FEATURES, KIND, ProjectionSettings, plan_projections
from markeras.networks.segmenter import build_segmenter, features
from markeras.settings import require_range
from markeras.training.plan import Plan
from markeras.training.records.patches import Focus, Images
from markeras.training.task import Task


@dataclass(frozen=True)
class SegmentationTask(Task):
    """`window` is the side of the sliding window that goes with the network, or 0 for one that sees whole views.

    Patches hold far more metal than scans do. A `background_weight` above 1 keeps the probabilities true to scans.
    """

    levels: int = 4
    filters: int = 8
    window: int = 128
    background_weight: float = 1.0

    kind = KIND
    features = tuple(FEATURES)
    data_settings = ProjectionSettings
    patch_multiple = 16

    def __post_init__(self) -> None:
        require_range(self, 1, 7, "levels")
        require_range(self, 1, 128, "filters")
        require_range(self, 0, 1024, "window")
        require_range(self, 0.01, 100, "background_weight")

    def build(self) -> keras.Model:
        return build_segmenter(levels=self.levels, filters=self.filters)

    def plan(self, source: Path, settings: ProjectionSettings) -> Plan:
        return plan_projections(source, settings)

    def prepare(self, patches: Images, training: bool) -> tuple[Tensor, Tensor]:
        views, masks = patches["line_integrals"], patches["mask"]
        if training:
            views, masks = augment(views, masks)
        missing = -views.shape[1] % 2**self.levels
        views, masks = (ops.pad(x, ((0, 0), (0, missing), (0, missing)), "symmetric") for x in (views, masks))
        return features(views), masks[..., None]

    def loss(self, target: Tensor, output: Tensor) -> Tensor:
        weights = target + (1 - target) * self.background_weight
        return ops.mean(weights * ops.binary_crossentropy(target, output, from_logits=True), axis=(1, 2, 3))

    def metrics(self) -> list[Callable[[Tensor, Tensor], Tensor]]:
        return [iou]

    def focus(self) -> Focus:
        return _near_edges


def iou(target: Tensor, output: Tensor) -> Tensor:
    found = ops.cast(output > 0, "float32")
    return (ops.sum(found * target) + 1) / (ops.sum(ops.maximum(found, target)) + 1)


def _near_edges(example: Images) -> Tensor:
    """Patches favour the edge of metal, where a wire counts as much as a plate, and the ridges that bone makes."""
    mask, view = example["mask"], example["line_integrals"]
    around = [(shift, axis) for shift in (-2, 2) for axis in (0, 1)]
    metal = sum(ops.roll(mask, *step) for step in around) + mask
    edges = ops.cast((metal > 0) & (metal < 5), "float32")
    ridges = ops.clip(view - sum(ops.roll(view, *step) for step in around) / 4, 0, 0.1) * ops.cast(metal < 1, "float32")
    ridges = ops.pad(ops.square(ridges[2:-2, 2:-2]), 2)
    return 1 + 2 * edges / (ops.mean(edges) + 1e-6) + 1.5 * ridges / (ops.mean(ridges) + 1e-6)
