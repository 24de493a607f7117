"""Training of the U-Nets that find metal in projections."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
from keras import ops

from markeras.backend import Tensor
from markeras.carm.learning.augmentation import augment
from markeras.carm.learning.examples import FEATURES, Slab
from markeras.carm.learning.plan import KIND, ProjectionSettings, plan_projections
from markeras.networks.segmenter import PAPERS_THRESHOLD, build_segmenter, build_wide_segmenter, features, logits
from markeras.settings import require_range
from markeras.training.plan import Plan
from markeras.training.records.patches import Focus, Images
from markeras.training.task import Task

_FEW_PIXELS = 300


@dataclass(frozen=True)
class SegmentationTask(Task):
    """`window` is the side of the sliding window that goes with the network, or 0 for one that sees whole views.

    Patches hold far more metal than scans do. A `background_weight` above 1 keeps the probabilities true to scans.
    With `widths`, it is the wide network in place of the paper's. `threshold` is the model's default, in percent.
    """

    levels: int = 4
    filters: int = 8
    window: int = 128
    background_weight: float = 1.0
    widths: tuple[int, ...] = ()
    overlap_weight: float = 0.0
    threshold: int = PAPERS_THRESHOLD

    kind = KIND
    features = tuple(FEATURES)
    data_settings = ProjectionSettings
    patch_multiple = 16
    inherited = ("levels", "filters", "window", "widths", "overlap_weight", "threshold")

    def __post_init__(self) -> None:
        require_range(self, 1, 7, "levels")
        require_range(self, 1, 128, "filters")
        require_range(self, 0, 1024, "window")
        require_range(self, 0.01, 100, "background_weight")
        require_range(self, 1, 1024, "widths")
        require_range(self, 0, 100, "overlap_weight")
        require_range(self, 1, 99, "threshold")

    def build(self) -> keras.Model:
        return (
            build_wide_segmenter(self.widths)
            if self.widths
            else build_segmenter(levels=self.levels, filters=self.filters)
        )

    @abstractmethod
    def slabs(self, source: Path) -> Sequence[Slab]:
        """Reading CT is the other job's work, so whoever joins the two supplies it."""

    def plan(self, source: Path, settings: ProjectionSettings) -> Plan:
        return plan_projections(source, settings, self.slabs)

    def prepare(self, patches: Images, training: bool) -> tuple[Tensor, Tensor]:
        views, masks = patches["line_integrals"], patches["mask"]
        if training:
            views, masks = augment(views, masks)
        missing = -views.shape[1] % 2 ** (len(self.widths) or self.levels)
        views, masks = (ops.pad(x, ((0, 0), (0, missing), (0, missing)), "symmetric") for x in (views, masks))
        return features(views), masks[..., None]

    def loss(self, target: Tensor, output: Tensor) -> Tensor:
        truth, found = target[..., 0], logits(output)
        weights = truth + (1 - truth) * self.background_weight
        entropy = ops.mean(weights * ops.binary_crossentropy(truth, found, from_logits=True), axis=(1, 2))
        # The overlap counts a patch with one wire as much as one with a plate.
        chance = ops.sigmoid(found)
        both, either = (ops.sum(one, (1, 2)) + _FEW_PIXELS for one in (chance * truth, chance + truth - chance * truth))
        return entropy + self.overlap_weight * (1 - both / either)

    def metrics(self) -> list[Callable[[Tensor, Tensor], Tensor]]:
        return [iou]

    def focus(self) -> Focus:
        return _near_edges


def iou(target: Tensor, output: Tensor) -> Tensor:
    found = ops.cast(logits(output) > 0, "float32")[..., None]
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
