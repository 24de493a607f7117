"""What the two networks of the image job learn, and their losses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import keras
import numpy as np
from keras import ops

from markeras.backend import Tensor
from markeras.constants import BLOOM_PIXELS, HU_RANGE
from markeras.ct.correction.keeping import DENSE_HU
from markeras.ct.learning.features import BYTES_PER_UNIT
from markeras.ct.learning.plan import KIND, plan_slices
from markeras.ct.learning.settings import SliceData
from markeras.networks import guided_unet
from markeras.networks.guided_unet import Inputs
from markeras.networks.rl_arcnn import UNIT_HU, build_rl_arcnn
from markeras.networks.store import ModelFile
from markeras.settings import require_range
from markeras.training.plan import Plan
from markeras.training.records.patches import Focus, Images
from markeras.training.task import Task

_NEAR_PIXELS = 20
# A patch that only touches the zone near metal says little about it.
_FEW_PIXELS = 300
# At this weight the outline's gradient is about as large as the tissue's, so that neither drowns the other.
_OUTLINE_TERMS, _OUTLINE_WEIGHT = ("bloom", "solid", "metal", "share"), 0.7
# The inputs that `decode` blends.
_BLENDED = ("artifact", "li", "nmar", "prior", "below", "below_mm", "above", "above_mm")
_TRUTH = ("clean", "implant", "share", "distance")


class _SliceTask(Task):
    kind = KIND
    data_settings = SliceData

    def plan(self, source: Path, settings: SliceData) -> Plan:
        return plan_slices(source, settings)

    def in_stage(self, settings: SliceData, number: int, share: float, model: Path | None) -> SliceData:
        return replace(settings, stage=settings.stage + number, examples=max(round(settings.examples * share), 1))


def near_metal(example: Images) -> Tensor:
    """Patches lie in the body, and about half of them hold metal, or what is as bright as metal."""
    near = 0.04 + 1 / (1 + ops.square(example["distance"] / 35))
    return ops.where(example["clean"] > -900, 1.0, 0.02) * near + ops.where(example["clean"] >= DENSE_HU, 8.0, 0.0)


@dataclass(frozen=True)
class GuidedUnetTask(_SliceTask):
    widths: tuple[int, int, int, int] = (32, 64, 96, 128)
    blocks: tuple[int, int, int, int] = (1, 1, 1, 1)
    error: Literal["log-rmse", "rmse"] = "log-rmse"
    series: bool = False

    features = (*Inputs._fields, *_TRUTH)
    patch_multiple = guided_unet.SIZE_MULTIPLE
    inherited = ("widths", "blocks", "series")

    def __post_init__(self) -> None:
        require_range(self, 1, 1024, "widths")
        require_range(self, 0, 16, "blocks")

    def build(self) -> keras.Model:
        return guided_unet.build_guided_unet(self.widths, self.blocks, series=self.series)

    def starting_weights(self, start: ModelFile) -> list[np.ndarray]:
        weights = super().starting_weights(start)
        return guided_unet.grown_for_series(weights) if self.series and not start.settings["series"] else weights

    def plan(self, source: Path, settings: SliceData) -> Plan:
        return plan_slices(source, settings, series=self.series)

    def in_stage(self, settings: SliceData, number: int, share: float, model: Path | None) -> SliceData:
        """The later passes learn from what the network itself now makes of the earlier ones."""
        settings = super().in_stage(settings, number, share, model)
        return replace(settings, prior_from=str(model)) if model else settings

    def focus(self) -> Focus:
        return near_metal

    def prepare(self, patches: Images, training: bool) -> tuple[Tensor, Tensor]:
        # Shards of version 1 hold nothing of the neighbours, which is what 0 says.
        nothing = ops.zeros_like(patches["clean"])
        images = {name: patches.get(name, nothing) / BYTES_PER_UNIT.get(name, 1) for name in self.features}
        features = guided_unet.encode(Inputs(*(images[name] for name in Inputs._fields)), series=self.series)
        return ops.moveaxis(features, 0, -1), ops.stack([images[name] for name in (*_BLENDED, *_TRUTH)], 1)

    def loss(self, target: Tensor, output: Tensor) -> Tensor:
        return sum(self._terms(target, output).values())

    def metrics(self) -> list[Callable[[Tensor, Tensor], Tensor]]:
        def term(name: str) -> Callable[[Tensor, Tensor], Tensor]:
            def metric(target: Tensor, output: Tensor) -> Tensor:
                return self._terms(target, output)[name]

            metric.__name__ = name
            return metric

        return [term(name) for name in (("tissue", "near", "solid", "share", "doubt") if self.series else ())]

    def _terms(self, target: Tensor, output: Tensor) -> dict[str, Tensor]:
        """Each patch's errors: of its tissue, of that near metal, of the metal's bloom, and of each further output."""
        *blended, clean, implant_hu, share, distance = ops.unstack(target, len(_BLENDED) + len(_TRUTH), 1)
        inputs = Inputs(**dict.fromkeys(Inputs._fields) | dict(zip(_BLENDED, blended, strict=True)))
        found = guided_unet.decode(output, inputs)
        weight = ops.where(distance > BLOOM_PIXELS, ops.where(clean > -900, 1.0, 0.3), 0.0)
        near = ops.where(distance <= _NEAR_PIXELS, weight, 0.0)
        squares = ops.square(found.tissue - clean) * ops.maximum(weight, 0.02)
        fixed = ops.stop_gradient(found.tissue)
        bloom = guided_unet.with_solids(fixed, inputs.artifact, ops.sigmoid(found.solid)) - fixed
        is_solid = (distance <= 1) | (clean >= DENSE_HU)
        # Losing the implant is worse than keeping a streak. The edge of the bloom is left to the HU error.
        unsure = ~is_solid & ((distance <= BLOOM_PIXELS) | (clean >= DENSE_HU - 400))
        terms = {
            "tissue": self._error(_mean(squares)),
            "near": 0.6 * self._error(ops.sum(squares * near, (1, 2)) / (ops.sum(near, (1, 2)) + _FEW_PIXELS) / 4),
            "bloom": 0.2 * self._error(_mean(ops.square(bloom - implant_hu) * ops.maximum(weight, 0.005))),
            "solid": 500 * _mean(_entropy(found.solid, is_solid) * ops.where(unsure, 0.0, 1 + share * 255 / 64)),
        }
        if self.series:
            terms["metal"] = 300 * _mean(_entropy(found.metal, share > 0) * (1 + 3 * share))
            terms["share"] = 700 * _mean(_entropy(found.share, share))
            # Laplace's likelihood, which is highest where the expected error is the mean absolute one.
            terms["doubt"] = 3 * _mean(ops.abs(fixed - clean) * ops.exp(-found.log_error) + found.log_error)
            terms |= {name: _OUTLINE_WEIGHT * terms[name] for name in _OUTLINE_TERMS}
        return terms

    def _error(self, mse: Tensor) -> Tensor:
        """In the logarithm, faint streaks count as strong ones do."""
        return 15 * ops.log1p(mse / 64) if self.error == "log-rmse" else ops.sqrt(mse + 9)


def _mean(images: Tensor) -> Tensor:
    return ops.mean(images, (1, 2))


def _entropy(log_odds: Tensor, truth: Tensor) -> Tensor:
    return ops.softplus(log_odds) - ops.cast(truth, "float32") * log_odds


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
        artifact = ops.clip(patches["artifact"], *HU_RANGE)
        target = artifact - clean if self.learning == "residual" else clean
        return artifact[..., None] / UNIT_HU, target[..., None] / UNIT_HU

    def loss(self, target: Tensor, output: Tensor) -> Tensor:
        """Half the squared Frobenius norm of each patch's error."""
        return ops.sum(ops.square(output - target), (1, 2, 3)) / 2

    def metrics(self) -> list[Callable[[Tensor, Tensor], Tensor]]:
        return [rmse_hu]


def rmse_hu(target: Tensor, output: Tensor) -> Tensor:
    return ops.sqrt(ops.mean(ops.square(output - target), (1, 2, 3))) * UNIT_HU
