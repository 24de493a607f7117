"""Training examples for the series job: runs of clean slices and a seed to the network's inputs and its targets."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from keras import ops, tree
from numpy.random import Generator
from scipy import ndimage

from markeras.backend import compiled
from markeras.constants import AIR_HU, BLOOM_PIXELS, BODY_HU, HU_RANGE, METAL_HU
from markeras.ct.correction import guided, screen
from markeras.ct.correction.corrector import Corrector
from markeras.ct.correction.filters import halve
from markeras.ct.correction.passes import Work
from markeras.ct.files.slices import CtSlice
from markeras.ct.learning.scenes import draw_scene
from markeras.ct.learning.settings import SliceData
from markeras.ct.learning.views import draw_view, render
from markeras.networks.store import ModelFile
from markeras.simulation.artifact import add_artifacts
from markeras.simulation.scanner import scanner_beam
from markeras.simulation.scene import Scene
from markeras.training.plan import NUMBER, Example

# What one unit of each image is stored as, in a byte. docs/training.md says what each feature holds.
BYTES_PER_UNIT = {
    **dict.fromkeys(("metal", "distance"), 1.0),
    **dict.fromkeys(("shadow", "share", "nearby_metal"), 255.0),
    **dict.fromkeys(("prior_error", "below_error", "above_error"), 0.25),
    **dict.fromkeys(("below_mm", "above_mm"), 20.0),
}
FEATURES = {
    **dict.fromkeys(("artifact", "clean", "residual", "implant", "li", "nmar", "prior", "below", "above"), "int16"),
    **dict.fromkeys(BYTES_PER_UNIT, "uint8"),
    **dict.fromkeys(("pixel_mm", "position_mm"), NUMBER),
}
# In this fraction of the runs the metal makes no streaks, and the network learns to leave it be.
_STREAKLESS = 0.03
# In this fraction the field is round, and its padding counts as air.
_ROUND_FIELD = 0.4
# Of the binned examples, this fraction is for the first pass.
_FIRST_PASS = 0.45
_BETWEEN_RUNS_MM = 1000.0
_LEAST_WINDOW = 128

_pass_inputs = compiled(guided.pass_inputs, xla=False)


@dataclass(frozen=True)
class SliceJob:
    """`full` and `coarse` examples from runs of one patient's slices on one grid, which are scanned together."""

    split: str
    patient: str
    runs: tuple[tuple[CtSlice, ...], ...]
    full: int
    coarse: int
    seed: int
    data: SliceData
    prior: ModelFile | None
    series: bool

    def examples(self) -> Iterator[Example]:
        rng = np.random.default_rng(self.seed)
        # The slices as each pass finds them.
        passes = [list(self._scanned(rng))]
        if self.prior:
            corrector = Corrector("unet", self.prior.path)
            with ThreadPoolExecutor(1) as worker:
                for _ in range(corrector.previews if self.series else 1):
                    passes.append(list(corrector.previewed(passes[-1], worker)))
        # Those with metal come first.
        ranked = np.argsort([rng.random() + (one.guess is None) for one in passes[0]])
        for index in sorted(ranked[: self.full]):
            yield self._example(passes[-1][index], rng, half=False)
        for index in ranked[: self.coarse]:
            first = len(passes) < 3 or rng.random() < _FIRST_PASS
            yield self._example(passes[0 if first else 1][index], rng, half=True)

    def _scanned(self, rng: Generator) -> Iterator[Work]:
        """Every slice with its truth as its `source`. The runs lie end to end, out of one another's reach."""
        varied, scenes = self.data.varied, []
        view = draw_view(self.runs[0][0], self.data.matrix, rng, varied=varied)
        for run in self.runs:
            z_mm = np.array([one.position_mm - run[len(run) // 2].position_mm for one in run])
            z_mm *= rng.uniform(0.8, 1.15) if varied else 1
            scenes.append(draw_scene(render(run, view, rng), view.pixel_mm, z_mm, self.data, rng))
        beam = scanner_beam(self.data.matrix, view.pixel_mm, rng if varied else None)
        for number, (scene, scanned) in enumerate(zip(scenes, add_artifacts(scenes, beam, rng), strict=True)):
            streakless = varied and rng.random() < _STREAKLESS
            if varied and rng.random() < _ROUND_FIELD:
                corners = np.hypot(*np.indices(scanned.shape[1:]) - (view.matrix - 1) / 2) > view.matrix / 2
                scanned[:, corners], scene.clean[:, corners], scene.share[:, corners] = AIR_HU, AIR_HU, 0
            for index, hu in enumerate(scanned):
                one = _work(scene, index, hu, streakless=streakless)
                yield replace(one, position_mm=one.position_mm + number * _BETWEEN_RUNS_MM)

    def _example(self, one: Work, rng: Generator, *, half: bool) -> Example:
        hu, guess, *rest = one.arguments()
        guess = np.zeros_like(hu) if guess is None else guess.astype(np.float32)
        given = tree.map_structure(lambda x: x if x is None else ops.convert_to_tensor(x), (hu, guess, *rest))
        images = {
            name: np.asarray(image)
            for name, image in _pass_inputs(*given, half=half, series=self.series)._asdict().items()
        }
        for name, image in one.source.items():
            images[name] = image if not half else halve(image, np.minimum) if name == "distance" else halve(image)
        images["share"] = np.ceil(images["share"] * 255) / 255
        images["residual"] = np.rint(images["artifact"]) - np.rint(images["clean"])
        window = _window(images, self.data.window, rng) if self.data.window and self.split == "train" else np.s_[:]
        example = {
            name: _stored(images[name][window] * BYTES_PER_UNIT.get(name, 1), kind)
            for name, kind in FEATURES.items()
            if kind != NUMBER
        }
        numbers = {"pixel_mm": one.pixel_mm * (1 + half), "position_mm": one.position_mm}
        return example | {name: np.array(value, np.float32) for name, value in numbers.items()}


def _work(scene: Scene, index: int, hu: np.ndarray, *, streakless: bool) -> Work:
    scanner, share = scene.scanner, scene.share[index]
    clean, distance = np.clip(scene.clean[index], *scanner.hu_range), _distance(share)
    bloom = ndimage.gaussian_filter(scene.metal_hu[index], max(0.22 / scanner.cutoff_per_mm / scene.pixel_mm, 0.5))
    bloom *= distance <= BLOOM_PIXELS
    hu = np.rint(np.clip(clean + bloom if streakless else hu, *scanner.hu_range), dtype="f")
    clean = np.clip(clean, *HU_RANGE)
    # The implant's own brightness is whatever the scan shows, up to what its bloom can explain.
    implant = np.clip(np.minimum(hu, HU_RANGE[1]) - clean, 0, 1.5 * bloom)
    bright = hu >= METAL_HU
    guess = bright if bright.any() else screen.faint_metal(hu, share > 0) if share.any() else None
    truth = {"clean": clean, "implant": implant, "share": share, "distance": distance}
    return Work(float(scene.z_mm[index]), scene.pixel_mm, lambda: hu, guess, truth)


def _distance(share: np.ndarray) -> np.ndarray:
    """Whole pixels to the nearest metal, up to 255."""
    if not share.any():
        return np.full(share.shape, 255.0)
    return np.minimum(np.ceil(ndimage.distance_transform_edt(share == 0)), 255)


def _window(images: Example, most: int, rng: Generator) -> tuple[slice, ...]:
    """The box around the body and the metal, cut to `most` pixels a side at a random place that holds some metal."""
    solid = images["distance"] == 0
    metal = np.argwhere(solid if solid.any() else images["clean"] == images["clean"].max())
    matter, window = (images["clean"] > BODY_HU) | solid, []
    for axis, anchor in enumerate(metal[rng.integers(len(metal))]):
        lines, size = np.append(np.flatnonzero(matter.any(1 - axis)), anchor), matter.shape[axis]
        low, high = max(lines.min() - 16, 0), min(lines.max() + 16, size)
        side = min(max(min(high - low, most), _LEAST_WINDOW), size)
        start = np.clip(anchor - int(side * rng.uniform(0.2, 0.8)), min(low, high - side), max(low, high - side))
        start = np.clip(start, 0, size - side)
        window.append(slice(start, start + side))
    return tuple(window)


def _stored(image: np.ndarray, kind: str) -> np.ndarray:
    return np.rint(image).clip(np.iinfo(kind).min, np.iinfo(kind).max).astype(kind)
