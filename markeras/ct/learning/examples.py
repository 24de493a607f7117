"""Training examples for the series job: runs of clean slices and a seed to the network's inputs and its targets."""

from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from keras import ops, tree
from numpy.random import Generator
from scipy import ndimage

from markeras.backend import Tensor, compiled
from markeras.constants import AIR_HU, BLOOM_PIXELS, BODY_HU, HU_RANGE, METAL_HU
from markeras.ct.correction import guided, screen
from markeras.ct.correction.corrector import Corrector
from markeras.ct.correction.filters import halve
from markeras.ct.files.slices import CtSlice
from markeras.ct.learning.features import stored
from markeras.ct.learning.scanned import Pick, Scanned, ScannedSlice
from markeras.ct.learning.scenes import draw_scene
from markeras.ct.learning.settings import SliceData
from markeras.ct.learning.views import draw_view, render
from markeras.networks.store import ModelFile
from markeras.simulation.artifact import add_artifacts
from markeras.simulation.scanner import scanner_beam
from markeras.simulation.scene import Scene
from markeras.training.plan import Example

# In this fraction of the runs the metal makes no streaks, and the network learns to leave it be.
_STREAKLESS = 0.03
# In this fraction the field is round, and its padding counts as air.
_ROUND_FIELD = 0.4
# Of the binned examples, this fraction is for the first pass.
_FIRST_PASS = 0.45
_BETWEEN_RUNS_MM = 1000.0
_LEAST_WINDOW = 160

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
        truths, (slices, picks) = self.begin()
        # The slices as each pass finds them.
        passes = [[one.work() for one in slices]]
        if self.prior:
            corrector = Corrector("unet", self.prior.path)
            with ThreadPoolExecutor(1) as worker:
                for _ in range(self._previews):
                    passes.append(list(corrector.previewed(passes[-1], worker)))
        for truth, pick in zip(truths, picks, strict=True):
            hu, guess, *rest = passes[pick.after(self._previews)][pick.number].arguments()
            given = tree.map_structure(
                lambda x: x if x is None else ops.convert_to_tensor(x), (hu, guess.astype(np.float32), *rest)
            )
            inputs = _pass_inputs(*given, half=pick.half, series=self.series)._asdict()
            example = {
                name: stored(name, np.asarray(inputs[name])[pick.window]) for name in inputs if name not in truth
            }
            yield example | truth | {"residual": stored("residual", example["artifact"] - truth["clean"].astype("f"))}

    @property
    def beginning(self) -> Hashable:
        return (
            self.seed,
            self.full,
            self.coarse,
            self.runs,
            repr(replace(self.data, prior_from="", stage=0, examples=1)),
        )

    def begin(self) -> tuple[list[Example], Scanned]:
        """Each example's truth, and the slices as the scanner gave them."""
        rng = np.random.default_rng(self.seed)
        slices, truths = zip(*self._scanned(rng), strict=True)
        if all(one.guess is None for one in slices):
            slices = tuple(one._replace(guess=np.zeros(one.hu.shape, bool)) for one in slices)
        # The others would pass uncorrected, so they serve only as neighbours.
        ranked = rng.permutation([index for index, one in enumerate(slices) if one.guess is not None])
        chosen = [(index, False) for index in sorted(np.resize(ranked, self.full))]
        chosen += [(index, True) for index in np.resize(ranked, self.coarse)]
        examples, picks = [], []
        for index, half in chosen:
            images = truths[index]
            if half:
                images = {n: halve(i, np.minimum) if n == "distance" else halve(i) for n, i in images.items()}
            images = images | {"share": np.ceil(images["share"] * 255) / 255}
            cut = self.data.window and self.split == "train"
            window = _window(images, self.data.window, rng) if cut else (slice(0, None), slice(0, None))
            numbers = {"pixel_mm": slices[index].pixel_mm * (1 + half), "position_mm": slices[index].position_mm}
            example = {name: stored(name, image[window]) for name, image in images.items()}
            examples.append(example | {name: np.array(value, np.float32) for name, value in numbers.items()})
            picks.append(Pick(int(index), half, half and rng.random() < _FIRST_PASS, window))
        return examples, Scanned(slices, picks)

    def finish(self, begun: Scanned, names: tuple[str, ...], shape: tuple[int, int]) -> dict[str, Tensor]:
        from markeras.ct.learning.batched import batched_inputs

        return batched_inputs(begun, self.prior, self._previews, names, shape, series=self.series)

    @property
    def _previews(self) -> int:
        return 1 + (self.series and self.prior.settings["series"]) if self.prior else 0

    def _scanned(self, rng: Generator) -> Iterator[tuple[ScannedSlice, Example]]:
        """Every slice with its truth. The runs lie end to end, out of one another's reach."""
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
                one, truth = _with_truth(scene, index, hu, streakless=streakless)
                yield one._replace(position_mm=one.position_mm + number * _BETWEEN_RUNS_MM), truth


def _with_truth(scene: Scene, index: int, hu: np.ndarray, *, streakless: bool) -> tuple[ScannedSlice, Example]:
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
    return ScannedSlice(float(scene.z_mm[index]), scene.pixel_mm, hu.astype(np.int16), guess), truth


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
        side = min(max(high - low, _LEAST_WINDOW), most, size)
        start = np.clip(anchor - int(side * rng.uniform(0.2, 0.8)), min(low, high - side), max(low, high - side))
        start = np.clip(start, 0, size - side)
        window.append(slice(start, start + side))
    return tuple(window)
