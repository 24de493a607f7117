"""Which clean slices become which examples: split and balanced by patient, and fixed by a seed."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from markeras.ct.files.slices import CtSlice
from markeras.ct.learning.clean import Stack, clean_stacks
from markeras.ct.learning.examples import SliceJob
from markeras.ct.learning.features import FEATURES
from markeras.ct.learning.settings import SliceData
from markeras.errors import InputError
from markeras.networks.store import find_model, named_model
from markeras.settings import as_table
from markeras.tomography.projectors import LANES
from markeras.training.plan import Plan, split_patients

KIND = "slices"
# In a run, some slices lie past the implant's ends, and serve only as neighbours.
_USED_SHARE = 0.875
# The odds of each length of run. Single slices keep the network good where positions are not known.
_RUN_ODDS = {1: 0.28, 4: 0.17, 6: 0.15, 8: 0.3, 16: 0.1}
_WIDEST_STEP_MM = 5.5


def plan_slices(source: Path, data: SliceData, *, series: bool = False) -> Plan:
    """With `series`, the examples are for a network that sees the neighbouring slices."""
    patients, digest = clean_stacks(source, data)
    splits = split_patients(patients, data.seed, data.validation, data.test)
    prior = find_model(named_model(data.prior_from), "unet") if data.prior_from else None
    with_runs = series and prior is not None and prior.settings["series"] and data.varied
    jobs = []
    for number, split in enumerate(("train", "validation", "test")):
        members = [name for name in splits if splits[name] == split]
        if split == "train" and data.patients:
            if data.patients > len(members):
                raise InputError(f"patients is {data.patients}, but {source} leaves {len(members)} to train on")
            members = sorted(np.random.default_rng(data.seed).permutation(members)[: data.patients].tolist())
        # Held-out examples show the same scans in every stage.
        rng = np.random.default_rng([data.seed, number, data.stage * (split == "train")])
        weights = [sum(stack.interest.sum() for stack in patients[name]) ** (1 - data.balance) for name in members]
        counts = _apportion(data.examples if split == "train" else data.held_out_examples, weights)
        for name, count in zip(members, counts, strict=True):
            for full, coarse in _quotas(count, data.coarse_share):
                runs = _runs(patients[name], max(full, coarse), rng, with_runs=with_runs)
                jobs.append(SliceJob(split, name, runs, full, coarse, int(rng.integers(2**62)), data, prior, series))
    uids = {
        str(getattr(stack.slices[0], "series_uid", name)): splits[name] for name in splits for stack in patients[name]
    }
    settings = as_table(data) | {
        "prior_from": prior.sha256 if prior else "",
        "clean_sha256": digest,
        "series": uids,
        "for_series": series,
    }
    return Plan(KIND, FEATURES, settings, jobs)


def _apportion(total: int, weights: Sequence[float]) -> list[int]:
    edges = np.rint(np.cumsum([0, *weights]) * total / (sum(weights) or 1)).astype(int)
    return np.diff(edges).tolist()


def _quotas(count: int, coarse_share: float) -> Iterator[tuple[int, int]]:
    """How many full-size and binned examples each job makes. One simulated slice can give one of each."""
    coarse = round(count * coarse_share)
    evenly = [1.0] * math.ceil(max(coarse, count - coarse) / (LANES * _USED_SHARE))
    return zip(_apportion(count - coarse, evenly), _apportion(coarse, evenly), strict=True)


def _runs(stacks: Sequence[Stack], wanted: int, rng: Generator, *, with_runs: bool) -> tuple[tuple[CtSlice, ...], ...]:
    """Runs of neighbouring slices on one grid, about slices drawn by their interest, that hold `wanted` or more."""

    def drawn(weights: Sequence[float] | np.ndarray) -> int:
        return int(rng.choice(len(weights), p=np.divide(weights, np.sum(weights))))

    first = stacks[drawn([stack.interest.sum() for stack in stacks])].slices[0]
    alike = [one for one in stacks if (one.slices[0].shape, one.slices[0].pixel_mm) == (first.shape, first.pixel_mm)]
    length = list(_RUN_ODDS)[drawn(list(_RUN_ODDS.values()))] if with_runs else 1
    left, runs = wanted if length == 1 else min(math.ceil(wanted / _USED_SHARE), LANES), []
    while left:
        stack = alike[drawn([stack.interest.sum() for stack in alike])]
        middle, count = drawn(stack.interest), min(length, left)
        step_mm = np.ptp([stack.slices[0].position_mm, stack.slices[-1].position_mm]) / max(len(stack.slices) - 1, 1)
        stride = 1 if rng.random() < 0.6 else int(rng.integers(max(int(_WIDEST_STEP_MM / max(step_mm, 0.1)), 1))) + 1
        # At times one slice is missing.
        offsets = np.delete(np.arange(count + 1), rng.integers(count) if rng.random() < 0.15 else count)
        indices = middle + stride * (offsets - offsets[count // 2])
        runs.append(tuple(stack.slices[index] for index in indices if 0 <= index < len(stack.slices)))
        left -= len(runs[-1])
    return tuple(runs)
