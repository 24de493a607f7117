"""What the two networks of the image job learn, and their losses."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import keras
from keras import ops

from markeras.backend import Tensor
from markeras.constants import BLOOM_PIXELS
from markeras.ct.correction.guides import Guides
from markeras.ct.correction.keeping import DENSE_HU
from markeras.ct.learning.plan import KIND, SliceData, plan_slices
from markeras.networks import guided_unet
from markeras.networks.rl_arcnn import UNIT_HU, build_rl_arcnn
from markeras.settings import require_range
from markeras.training.plan import Plan
from markeras.training.records.patches import Focus, Images
from markeras.training.task import Task

_NEAR_PIXELS = 20
# A patch that only touches the zone near metal says little about it.
_FEW_PIXELS = 300


class _SliceTask(Task):
    kind = KIND
    data_settings = SliceData

    def plan(self, source: Path, settings: SliceData) -> Plan:
        return plan_slices(source, settings)


def near_metal(example: Images) -> Tensor:
    """Patches lie in the body, and about half of them hold metal."""
    return ops.where(example["clean"] > -900, 1.0, 0.02) * (0.04 + 1 / (1 + ops.square(example["distance"] / 35)))


@dataclass(frozen=True)
class GuidedUnetTask(_SliceTask):
    widths: tuple[int, int, int, int] = (32, 64, 96, 128)
    blocks: tuple[int, int, int, int] = (1, 1, 1, 1)
    error: Literal["log-rmse", "rmse"] = "log-rmse"

    features = (*Guides._fields, "clean", "implant", "share", "distance")
    patch_multiple = guided_unet.SIZE_MULTIPLE

    def __post_init__(self) -> None:
        require_range(self, 1, 1024, "widths")
        require_range(self, 0, 16, "blocks")

    def build(self) -> keras.Model:
        return guided_unet.build_guided_unet(self.widths, self.blocks)

    def focus(self) -> Focus:
        return near_metal

    def prepare(self, patches: Images, training: bool) -> tuple[Tensor, Tensor]:
        guides = Guides(*(patches[name] for name in Guides._fields))._replace(shadow=patches["shadow"] / 255)
        clean, distance = patches["clean"], patches["distance"]
        tissue_weight = ops.where(distance > BLOOM_PIXELS, ops.where(clean > -900, 1.0, 0.3), 0.0)
        is_implant = (distance <= 1) | (clean >= DENSE_HU)
        # Losing the implant is worse than keeping a streak. The edge of the bloom is left to the HU error.
        unsure = ~is_implant & ((distance <= BLOOM_PIXELS) | (clean >= DENSE_HU - 400))
        mask_weight = ops.where(unsure, 0.0, 1 + patches["share"] / 64)
        near = ops.where(distance <= _NEAR_PIXELS, tissue_weight, 0.0)
        truth = (clean, patches["implant"], tissue_weight, near, ops.cast(is_implant, "float32"), mask_weight)
        return guided_unet.encode(*guides), ops.stack([*guides[:4], *truth], 1)

    def loss(self, target: Tensor, output: Tensor) -> Tensor:
        """Each patch's errors: of its tissue, of its tissue near metal, of the metal's bloom, and of its mask."""
        *images, clean, implant_hu, tissue_weight, near, is_implant, mask_weight = ops.unstack(target, 10, 1)
        tissue, log_odds = guided_unet.decode(output, *images)
        squares = ops.square(tissue - clean) * ops.maximum(tissue_weight, 0.02)
        near_mse = ops.sum(squares * near, (1, 2)) / (ops.sum(near, (1, 2)) + _FEW_PIXELS)
        fixed = ops.stop_gradient(tissue)
        bloom = guided_unet.with_implant(fixed, images[0], ops.sigmoid(log_odds)) - fixed
        bloom_mse = ops.mean(ops.square(bloom - implant_hu) * ops.maximum(tissue_weight, 0.005), (1, 2))
        entropy = (ops.softplus(log_odds) - is_implant * log_odds) * mask_weight
        errors = self._error(ops.mean(squares, (1, 2))) + 0.6 * self._error(near_mse / 4) + 0.2 * self._error(bloom_mse)
        return errors + 500 * ops.mean(entropy, (1, 2))

    def _error(self, mse: Tensor) -> Tensor:
        """In the logarithm, faint streaks count as strong ones do."""
        return 15 * ops.log1p(mse / 64) if self.error == "log-rmse" else ops.sqrt(mse + 9)


@dataclass(frozen=True)
class RlArcnnTask(_SliceTask):
    """The defaults are the paper's."""

    depth: int = 17
    filters: int = 64
    learning: Literal["residual", "ordinary"] = "residual"
    target_has_implant: bool = False
    patches: Literal["uniform", "near-metal"] = "uniform"

    features = ("artifact", "clean", "implant", "distance")

    def __post_init__(self) -> None:
        require_range(self, 2, 1024, "depth", "filters")

    def build(self) -> keras.Model:
        return build_rl_arcnn(self.depth, self.filters)

    def focus(self) -> Focus | None:
        return near_metal if self.patches == "near-metal" else None

    def prepare(self, patches: Images, training: bool) -> tuple[Tensor, Tensor]:
        clean = patches["clean"] + patches["implant"] if self.target_has_implant else patches["clean"]
        target = patches["artifact"] - clean if self.learning == "residual" else clean
        return patches["artifact"][..., None] / UNIT_HU, target[..., None] / UNIT_HU

    def loss(self, target: Tensor, output: Tensor) -> Tensor:
        """Half the squared Frobenius norm of each patch's error."""
        return ops.sum(ops.square(output - target), (1, 2, 3)) / 2

    def metrics(self) -> list[Callable[[Tensor, Tensor], Tensor]]:
        return [rmse_hu]


def rmse_hu(target: Tensor, output: Tensor) -> Tensor:
    return ops.sqrt(ops.mean(ops.square(output - target), (1, 2, 3))) * UNIT_HU
