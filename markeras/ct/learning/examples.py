"""Training examples for the image job: a clean slice and a seed to its artifact, its targets and its guides."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from keras import ops
from numpy.random import Generator
from scipy import ndimage

from markeras.backend import compiled
from markeras.constants import BLOOM_PIXELS
from markeras.ct.correction import guided
from markeras.ct.correction.filters import halve
from markeras.ct.correction.guides import Guides, make_guides
from markeras.ct.correction.screen import first_guess
from markeras.ct.files.slices import CtSlice
from markeras.ct.learning.views import draw_view, render
from markeras.networks.store import find_model
from markeras.simulation.artifact import add_artifacts
from markeras.simulation.placement import Survey
from markeras.simulation.scanner import Scanner, draw_scanner, scanner_beam, zhang_yu_scanner
from markeras.simulation.scene import Metal, Scene, compose
from markeras.training.plan import NUMBER, Example

# docs/training.md says what each one holds.
FEATURES = {
    **dict.fromkeys(("artifact", "clean", "residual", "implant", "li", "nmar", "prior"), "int16"),
    **dict.fromkeys(("metal", "shadow", "share", "distance"), "uint8"),
    "pixel_mm": NUMBER,
}
_VISIBLE_HU = 4000
_TRIES = 6
_ZHANG_YU_METALS = ("titanium", "iron", "copper", "gold")
# In this share of the examples the metal makes no streaks, and the network learns to leave it be.
_STREAKLESS = 0.03
# In this share it comes without caps, packing or air, so that the network paints in none that it cannot see.
_BARE = 0.35


@dataclass(frozen=True)
class SliceJob:
    """Examples from slices of one patient and one pixel size, which are scanned together."""

    split: str
    patient: str
    sources: tuple[CtSlice, ...]
    seed: tuple[int, ...]
    matrix: int
    implants: tuple[str, ...]
    simulation: Literal["varied", "zhang-yu"]
    coarse_share: float
    prior_model: Path | None

    def examples(self) -> Iterator[Example]:
        shared, *rngs = np.random.default_rng(self.seed).spawn(1 + len(self.sources))
        varied = self.simulation == "varied"
        view = draw_view(self.sources[0], self.matrix, shared, varied=varied)
        scanners = [draw_scanner(rng, view.pixel_mm) if varied else zhang_yu_scanner() for rng in rngs]
        scenes = [
            self._scene(render(source, view, rng), view.pixel_mm, scanner, rng)
            for source, scanner, rng in zip(self.sources, scanners, rngs, strict=True)
        ]
        beam = scanner_beam(self.matrix, view.pixel_mm, shared if varied else None)
        for hu, scene, scanner, rng in zip(
            add_artifacts(scenes, scanners, beam, rngs), scenes, scanners, rngs, strict=True
        ):
            clean = np.clip(scene.clean, *scanner.hu_range)
            distance = _distance(scene.share)
            bloom = ndimage.gaussian_filter(scene.metal_hu, max(0.22 / scanner.cutoff_per_mm / view.pixel_mm, 0.5))
            bloom *= distance <= BLOOM_PIXELS
            if varied and rng.random() < _STREAKLESS:
                hu = np.minimum(clean + (bloom if rng.random() < 0.5 else scene.metal_hu), scanner.hu_range[1])
            # The implant's own brightness is whatever the scan shows, up to what its bloom can explain.
            truth = {"clean": clean, "implant": np.clip(hu - clean, 0, 1.5 * bloom), "share": scene.share}
            yield self._example(
                np.rint(hu, dtype="f"), truth, distance, view.pixel_mm, rng.random() < self.coarse_share
            )

    def _scene(self, clean: np.ndarray, pixel_mm: float, scanner: Scanner, rng: Generator) -> Scene:
        survey = Survey(clean, pixel_mm)
        names = rng.choice(self.implants, 1 + (rng.random() < 0.15), p=survey.odds(self.implants))
        bare = rng.random() < _BARE and "contrast" not in names
        for _ in range(_TRIES):
            parts = [part for name in names for part in survey.place(name, rng)]
            if bare:
                parts = [part for part in parts if isinstance(part, Metal)]
            if self.simulation == "zhang-yu":
                material = str(rng.choice(_ZHANG_YU_METALS))
                parts = [replace(part, material=material) if isinstance(part, Metal) else part for part in parts]
            scene = compose(clean, pixel_mm, parts, scanner.slice_mm, rng)
            if (scene.metal_hu + scene.clean).max() > _VISIBLE_HU or "contrast" in names:
                break
        return scene

    def _example(self, hu: np.ndarray, truth: Example, distance: np.ndarray, pixel_mm: float, coarse: bool) -> Example:
        guess = first_guess(hu, (pixel_mm, pixel_mm), truth["share"] > 0).astype(np.float32)
        guide = _coarse_guides if coarse else _fine_guides(self.prior_model)
        images = {
            name: np.asarray(image) for name, image in guide(*map(ops.convert_to_tensor, (hu, guess)))._asdict().items()
        }
        if coarse:
            truth = {name: halve(image) for name, image in truth.items()}
            distance = halve(distance, np.minimum)
        images |= truth | {
            "shadow": images["shadow"] * 255,
            "share": np.ceil(truth["share"] * 255),
            "distance": distance,
        }
        example = {name: np.rint(image).astype(FEATURES[name]) for name, image in images.items()}
        residual = example["artifact"] - example["clean"]
        return example | {"residual": residual, "pixel_mm": np.array(pixel_mm * (2 if coarse else 1), np.float32)}


_coarse_guides = compiled(guided.coarse_guides, xla=False)


@functools.cache
def _fine_guides(prior_model: Path | None) -> Callable[..., Guides]:
    if prior_model is None:
        return compiled(make_guides, xla=False)
    network = find_model(prior_model, "unet").load()
    return compiled(lambda hu, guess: guided.refined_guides(network, hu, guess), xla=False)


def _distance(share: np.ndarray) -> np.ndarray:
    """Whole pixels to the nearest metal, up to 255."""
    if not share.any():
        return np.full(share.shape, 255.0)
    return np.minimum(np.ceil(ndimage.distance_transform_edt(share == 0)), 255)
