"""Folders of scans to training examples: a view as the network sees it, and its mask."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from markeras.carm.files.scan_folder import ScanFolder, find_scans
from markeras.settings import as_table, require_range
from markeras.training.plan import Example, Plan, split_patients

KIND = "projections"
FEATURES = {"line_integrals": "float16", "mask": "uint8"}
# Patches of a view that is mostly metal seldom show anything else to tell it from.
MOST_METAL = 0.4


@dataclass(frozen=True)
class ProjectionSettings:
    """`validation` is a share of the patients, or their names. Neighbouring views differ little, so few are kept."""

    views_per_scan: int = 50
    validation: float | tuple[str, ...] = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        require_range(self, 1, math.inf, "views_per_scan")
        require_range(self, 0, 0.9, "validation")


@dataclass(frozen=True)
class ScanJob:
    split: str
    patient: str
    scan: ScanFolder
    views: int

    def examples(self) -> Iterator[Example]:
        from markeras.carm.detector.collimator import extend, open_pixels
        from markeras.carm.files.projections import read_labelled
        from markeras.carm.segmentation.inference import levelled

        scan = read_labelled(self.scan, self.views)
        lit = open_pixels(scan.opening, scan.views.shape[1:], fully_lit=True)
        for view, mask in zip(scan.views, scan.masks, strict=True):
            if mask.mean() > MOST_METAL:
                continue
            yield {"line_integrals": np.asarray(levelled(view, scan.opening)), "mask": np.asarray(extend(mask, lit))}


def plan_projections(source: Path, settings: ProjectionSettings) -> Plan:
    source = source.absolute()
    scans = find_scans(source)
    patients = [str(scan.about["patient"]) for scan in scans]
    splits = split_patients(set(patients), settings.seed, settings.validation, 0)
    jobs = [
        ScanJob(splits[name], name, scan, settings.views_per_scan) for name, scan in zip(patients, scans, strict=True)
    ]
    sizes = {
        scan.path.relative_to(source).as_posix(): sum(
            file.stat().st_size for file in scan.path.rglob("*") if file.is_file()
        )
        for scan in scans
    }
    return Plan(KIND, FEATURES, as_table(settings) | {"scans": sizes}, jobs)
