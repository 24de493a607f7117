"""Which scans, CT and radiographs become which examples, fixed by a seed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from markeras.carm.files.radiographs import find_radiographs
from markeras.carm.files.scan_folder import find_scans
from markeras.carm.learning.examples import FEATURES, VIEWS_PER_SIMULATED_SCAN, PastingJob, ScanJob, SimulationJob, Slab
from markeras.errors import InputError
from markeras.settings import as_table, require_range
from markeras.training.plan import Job, Plan, split_patients

KIND = "projections"
FindSlabs = Callable[[Path], Sequence[Slab]]
# Shards of like length are drawn from alike.
_SHARD_EXAMPLES = 150
_HELD_OUT_SHARE = 0.04
# Few pictures are as fine as a C-arm's views, and each of those has many more details to learn from.
_FINE_PIXELS, _FINE_WEIGHT = 1000, 8


@dataclass(frozen=True)
class ProjectionSettings:
    """A recipe's [data] table. docs/c-arm.md describes each setting."""

    views_per_scan: int = 50
    validation: float | tuple[str, ...] = 0.1
    seed: int = 0
    simulated: int = 0
    pasted: int = 0
    radiographs: str = "radiographs"
    matrix: int = 384
    left_out: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_range(self, 1, math.inf, "views_per_scan")
        require_range(self, 0, 0.9, "validation")
        require_range(self, 0, 1e7, "simulated", "pasted")
        require_range(self, 64, 2048, "matrix")


def plan_projections(source: Path, settings: ProjectionSettings, find_slabs: FindSlabs) -> Plan:
    source = source.absolute()
    scans = find_scans(source, required=not (settings.simulated or settings.pasted))
    scans = [scan for scan in scans if str(scan.about["patient"]) not in settings.left_out]
    slabs = [one for one in find_slabs(source) if one.patient not in settings.left_out] if settings.simulated else []
    if settings.simulated and not slabs:
        raise InputError(f"{source}: no CT volume with bone and without metal to simulate scans from")
    names = [str(scan.about["patient"]) for scan in scans]
    patients = {*names, *(slab.patient for slab in slabs)}
    splits = split_patients(patients, settings.seed, settings.validation, 0) if patients else {}
    jobs: list[Job] = [
        ScanJob(splits[name], name, scan, settings.views_per_scan) for name, scan in zip(names, scans, strict=True)
    ]
    rng, pictures = np.random.default_rng(settings.seed), {}
    for split in ("train", "validation"):
        own = [slab for slab in slabs if splits[slab.patient] == split]
        jobs += _simulation_jobs(split, own, settings, rng)
    if settings.pasted:
        pictures = find_radiographs(source / settings.radiographs)
        jobs += _pasting_jobs(pictures, settings, rng)
    sizes = {
        scan.path.relative_to(source).as_posix(): sum(
            file.stat().st_size for file in scan.path.rglob("*") if file.is_file()
        )
        for scan in scans
    }
    used = {"scans": sizes, "slabs": {slab.name: splits[slab.patient] for slab in slabs}, "pictures": len(pictures)}
    return Plan(KIND, FEATURES, as_table(settings) | used, jobs)


def _count(split: str, examples: int) -> int:
    return examples if split == "train" else math.ceil(examples * _HELD_OUT_SHARE)


def _simulation_jobs(
    split: str, slabs: Sequence[Slab], settings: ProjectionSettings, rng: np.random.Generator
) -> Iterator[SimulationJob]:
    # A trunk has more to show than a limb.
    weights = np.sqrt([slab.bone_mm3 for slab in slabs])
    for slab, weight in zip(slabs, weights, strict=True):
        views = float(_count(split, settings.simulated) * weight / weights.sum())
        for _ in range(shards := max(round(views / _SHARD_EXAMPLES), 1)):
            scans = math.ceil(views / shards / VIEWS_PER_SIMULATED_SCAN)
            yield SimulationJob(split, slab.patient, slab, scans, settings.matrix, int(rng.integers(2**62)))


def _pasting_jobs(
    sides: dict[Path, int], settings: ProjectionSettings, rng: np.random.Generator
) -> Iterator[PastingJob]:
    # One patient's pictures tend to have neighbouring names, so the last ones are held out together.
    paths, cut = list(sides), len(sides) - int(len(sides) * _HELD_OUT_SHARE * bool(settings.validation))
    for split, own in (("train", paths[:cut]), ("validation", paths[cut:])):
        if own:
            weights = np.array([_FINE_WEIGHT if sides[path] > _FINE_PIXELS else 1 for path in own])
            drawn = rng.choice(len(own), _count(split, settings.pasted), p=weights / weights.sum())
            for some in np.array_split(drawn, math.ceil(len(drawn) / _SHARD_EXAMPLES)):
                pictures = tuple(own[index] for index in some)
                yield PastingJob(split, "radiographs", pictures, settings.matrix, int(rng.integers(2**62)))
