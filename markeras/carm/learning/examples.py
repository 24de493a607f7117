"""Training examples for the C-arm job: a view as the network sees it, and its mask."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from markeras.carm.files.scan_folder import ScanFolder
from markeras.carm.simulator.anatomy import Anatomy
from markeras.carm.simulator.pasting import pasted_view
from markeras.carm.simulator.scan import acquire, draw_scene, papers_c_arm
from markeras.training.plan import Example

FEATURES = {"line_integrals": "float16", "mask": "uint8"}
# Patches of a view that is mostly metal seldom show anything else to tell it from.
MOST_METAL = 0.4
VIEWS_PER_SIMULATED_SCAN = 3
# A C-arm raises its dose before the line integrals of neighbouring pixels differ by this much.
_STARVED_NOISE = 0.5


class Slab(Protocol):
    """Part of a patient's CT without metal. Picklable."""

    @property
    def patient(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def bone_mm3(self) -> float: ...

    def read(self) -> tuple[np.ndarray, tuple[float, float, float]]:
        """Its HU, and the spacing of its slices, rows and columns."""


@dataclass(frozen=True)
class ScanJob:
    split: str
    patient: str
    scan: ScanFolder
    views: int

    def examples(self) -> Iterator[Example]:
        from markeras.carm.files.projections import read_labelled

        scan = read_labelled(self.scan, self.views)
        return _examples(scan.views, scan.masks, scan.opening)


@dataclass(frozen=True)
class SimulationJob:
    split: str
    patient: str
    slab: Slab
    scans: int
    matrix: int
    seed: int

    def examples(self) -> Iterator[Example]:
        from markeras.carm.detector.exposure import to_line_integrals
        from markeras.carm.segmentation.inference import scan_opening

        rng, anatomy = np.random.default_rng(self.seed), Anatomy.resampled(*self.slab.read()).cut_to_the_body()
        geometry = papers_c_arm(VIEWS_PER_SIMULATED_SCAN, self.matrix)
        for _ in range(self.scans):
            scan = list(acquire(draw_scene(anatomy, geometry, rng, varied=True), rng, without_metal=False))
            views = to_line_integrals(np.stack([one.counts for one in scan]), i0=[one.i0 for one in scan])
            usable = np.quantile(np.abs(np.diff(views[:, ::4])), 0.7, axis=(1, 2)) < _STARVED_NOISE
            yield from _examples(views[usable], np.stack([one.mask for one in scan])[usable], scan_opening(views))


@dataclass(frozen=True)
class PastingJob:
    split: str
    patient: str
    pictures: tuple[Path, ...]  # one for each example
    matrix: int
    seed: int

    def examples(self) -> Iterator[Example]:
        from markeras.carm.files.radiographs import read_radiograph
        from markeras.carm.segmentation.inference import scan_opening

        rng = np.random.default_rng(self.seed)
        for path in self.pictures:
            view, mask = pasted_view(read_radiograph(path), self.matrix, rng)
            yield from _examples(view[None], mask[None], scan_opening(view[None]))


def _examples(views: np.ndarray, masks: np.ndarray, opening: np.ndarray) -> Iterator[Example]:
    from markeras.carm.segmentation.inference import as_seen

    for view, mask in zip(views, masks, strict=True):
        if mask.mean() <= MOST_METAL:
            yield dict(zip(FEATURES, map(np.asarray, as_seen(view, mask, opening)), strict=True))
