"""Which clean slices become which examples: split and balanced by patient, and fixed by a seed."""

import hashlib
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from tqdm import tqdm

from markeras.constants import BODY_HU
from markeras.ct.correction.guided import SIZE_MULTIPLE
from markeras.ct.correction.screen import metal_mask
from markeras.ct.files.finding import find_ct
from markeras.ct.files.slices import CtSlice
from markeras.ct.learning.examples import FEATURES, SliceJob
from markeras.errors import InputError
from markeras.networks.store import find_model, named_model
from markeras.settings import as_table, require_range
from markeras.simulation.implants import IMPLANTS
from markeras.tomography.projectors import LANES
from markeras.training.plan import Plan, split_patients

KIND = "slices"


@dataclass(frozen=True)
class SliceData:
    """A recipe's [data] table. docs/training.md describes each setting."""

    examples: int = 1024
    held_out_examples: int = 64
    validation: float | tuple[str, ...] = 0.1
    test: float | tuple[str, ...] = 0.0
    patients: int = 0
    balance: float = 1.0
    seed: int = 0
    matrix: int = 512
    implants: tuple[str, ...] = tuple(IMPLANTS)
    simulation: Literal["varied", "zhang-yu"] = "varied"
    coarse_share: float = 0.0
    prior_from: str = "unet"

    def __post_init__(self) -> None:
        require_range(self, 1, 1e7, "examples", "held_out_examples")
        require_range(self, 0, 1, "validation", "test", "balance", "coarse_share")
        require_range(self, 0, math.inf, "patients", "seed")
        if self.matrix % SIZE_MULTIPLE or not 64 <= self.matrix <= 1024:
            raise InputError(f"matrix must be a multiple of {SIZE_MULTIPLE} from 64 to 1024; got {self.matrix}")
        if not self.implants or set(self.implants) - set(IMPLANTS):
            raise InputError(f"implants must be some of {', '.join(IMPLANTS)}; got {list(self.implants)}")


def plan_slices(source: Path, data: SliceData) -> Plan:
    patients, digest = _clean_slices(source)
    splits = split_patients(patients, data.seed, data.validation, data.test)
    prior = find_model(named_model(data.prior_from), "unet") if data.prior_from else None
    jobs = []
    for number, split in enumerate(("train", "validation", "test")):
        rng = np.random.default_rng([data.seed, number])
        members = [name for name in splits if splits[name] == split]
        if split == "train" and data.patients:
            if data.patients > len(members):
                raise InputError(f"patients is {data.patients}, but {source} leaves {len(members)} to train on")
            members = sorted(rng.permutation(members)[: data.patients].tolist())
        weights = [len(patients[name]) ** (1 - data.balance) for name in members]
        counts = _apportion(data.examples if split == "train" else data.held_out_examples, weights)
        for name, count in zip(members, counts, strict=True):
            for sources in _batches(patients[name], count, rng):
                seed = (data.seed, number, int(rng.integers(2**62)))
                how = (data.matrix, data.implants, data.simulation, data.coarse_share, prior.path if prior else None)
                jobs.append(SliceJob(split, name, sources, seed, *how))
    settings = as_table(data) | {"prior_from": prior.sha256 if prior else "", "clean_sha256": digest}
    return Plan(KIND, FEATURES, settings, jobs)


def _clean_slices(source: Path) -> tuple[dict[str, list[CtSlice]], str]:
    """Each patient's usable slices, and a digest of their pixels. What is left out is named."""
    found = find_ct(source, progress=True)
    reasons = [refusal.reason for refusal in found.refused]
    usable: dict[str, CtSlice] = {}
    for one in tqdm(found.slices, "Checking slices", unit="slice", leave=False, delay=1, disable=None):
        try:
            hu = one.read().padding_as_air()
        except InputError as error:
            reasons.append(str(error))
            continue
        if metal_mask(hu, one.pixel_mm).any():
            reasons.append(f"{one.path}: {'' if one.frame is None else f'slice {one.frame} '}may hold metal")
        elif (hu > BODY_HU).mean() > 0.005:
            # A copy of a slice under another name or patient would leak across the splits.
            usable.setdefault(hashlib.sha256(hu.tobytes()).hexdigest(), one)
    for reason in dict.fromkeys(reasons):
        tqdm.write(f"Left out: {reason}", sys.stderr)
    if not usable:
        raise InputError(f"{source}: no clean CT slice found")
    patients = defaultdict(list)
    for _, one in sorted(usable.items()):
        patients[one.patient_id].append(one)
    return patients, hashlib.sha256("".join(sorted(usable)).encode()).hexdigest()


def _apportion(total: int, weights: Sequence[float]) -> list[int]:
    edges = np.rint(np.cumsum([0, *weights]) * total / (sum(weights) or 1)).astype(int)
    return np.diff(edges).tolist()


def _batches(slices: Sequence[CtSlice], count: int, rng: np.random.Generator) -> list[tuple[CtSlice, ...]]:
    """`count` of a patient's slices, each as often as the others, in batches that share a grid."""
    order = np.concatenate([rng.permutation(len(slices)) for _ in range(count // len(slices) + 1)])[:count]
    grids = defaultdict(list)
    for index in order:
        grids[slices[index].shape, slices[index].pixel_mm].append(slices[index])
    return [tuple(grid[first : first + LANES]) for grid in grids.values() for first in range(0, len(grid), LANES)]
