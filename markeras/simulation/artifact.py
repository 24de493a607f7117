"""The artifact that metal adds to a slice: FBP of the scan with it, less the scan without it.

Adding that to a real slice keeps the slice's own sharpness and noise. Rays that miss the metal do not change, so
only a window of the detector is simulated in each view.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice

import numpy as np
from numpy.random import Generator
from skimage.measure import block_reduce

from markeras.simulation import detector
from markeras.simulation.materials import attenuation_per_mm, water_and_bone
from markeras.simulation.scanner import Scanner, kernel
from markeras.simulation.scene import Scene
from markeras.simulation.sections import SUBRAYS, Section, chords_mm
from markeras.tomography.beam import Beam
from markeras.tomography.projectors import LANES, fbp, project

# The body only hardens and dims the beam, for which a coarse projection is enough.
_BODY_STEP = 4
_MARGIN_CHANNELS = 4


def add_artifacts(scenes: Sequence[Scene], beam: Beam, rng: Generator) -> list[np.ndarray]:
    """The scenes, all of one shape and pixel size, as their scanners show them, in HU [slices, rows, columns]."""
    shape, pixel_mm = scenes[0].clean.shape[1:], scenes[0].pixel_mm
    scanned = [scene.clean.copy() for scene in scenes]
    chosen = [[i for i in range(len(s.clean)) if not s.sections.keys().isdisjoint(s.layers_of(i))] for s in scenes]
    slices = [(scene, index, out) for scene, own, out in zip(scenes, chosen, scanned, strict=True) for index in own]
    batches = [slices[first : first + LANES] for first in range(0, len(slices), LANES)]
    bodies = (
        body
        for batch in batches
        for body in _body_paths_mm(np.stack([s.clean[i] for s, i, _ in batch]), beam, pixel_mm)
    )
    changes = (
        change
        for scene, own in zip(scenes, chosen, strict=True)
        for change in scan_changes_mm(scene, own, bodies, beam, rng)
    )
    for batch in batches:
        scanners = [scene.scanner for scene, _, _ in batch]

        def kernels(per_mm: np.ndarray, scanners: list[Scanner] = scanners) -> np.ndarray:
            return np.stack([kernel(scanner, per_mm) for scanner in scanners])[:, None]

        added = fbp(np.stack(list(islice(changes, len(batch)))), beam, shape, pixel_mm, window=kernels)
        for (scene, index, out), image in zip(batch, added, strict=True):
            out[index] = np.rint(np.clip(out[index] + 1000 * image, *scene.scanner.hu_range))
    return scanned


def scan_changes_mm(
    scene: Scene, indices: Sequence[int], bodies_mm: Iterator[np.ndarray], beam: Beam, rng: Generator
) -> Iterator[np.ndarray]:
    """What the metal adds to the water-corrected sinogram of each of these slices, in mm of water.

    `bodies_mm` gives, for each in turn, the water and the bone along a coarse grid of its rays.
    """
    if not indices:
        return
    scanner, window, water_of = scene.scanner, _Window(scene, beam), detector.water_correction(scene.scanner)
    # The errors of the scanner's corrections are alike from slice to slice. Its noise is not.
    errors_seed = rng.integers(2**62)
    passed_by_layer: dict[int, np.ndarray] = {}
    for index in indices:
        errors, (water_mm, bone_mm) = np.random.default_rng(errors_seed), next(bodies_mm)
        signal = scanner.spectrum.signal({"water": water_mm, "bone": bone_mm})
        total = signal.sum(-1)
        hardened, primary = (signal / total[..., None]).reshape(total.size, -1), total.ravel()[window.coarse]
        passed_by_layer = {
            layer: passed_by_layer[layer]
            if layer in passed_by_layer
            else window.passed(scene.sections.get(layer, {}), hardened, scanner)
            for layer in scene.layers_of(index)
        }
        scatter = detector.scatter_share(primary, beam, scanner, errors)
        passed = np.stack(list(passed_by_layer.values()))
        if scene.layers:
            # A row sums intensities, and the slice sums the rows' logarithms, which scatter and clamping keep finite.
            floor = (np.abs(scatter) + scanner.least_photons / scanner.photons / primary).astype(np.float32)
            weights = scene.layers.row_weights(scene.z_mm[index], beam.angles_rad)
            logarithm = np.einsum("rv,rvc->vc", weights, np.log(scene.layers.rows(passed) + floor))
            passed = np.where(passed.min(0) < 1, np.clip(np.exp(logarithm) - floor, 0, 1), 1)[None]

        hit = np.nonzero((passed[0] < 0.9995) & window.on_detector)
        channel = window.channel[hit]
        measured = detector.detect(primary[hit], passed[0][hit], scatter[hit], beam.positions_mm[channel], scanner, rng)
        added_mm = water_of(-np.log(measured)) - water_of(-np.log(primary[hit]))
        if scanner.waver and len(added_mm):
            added_mm *= 1 + scanner.waver * detector.waver(added_mm, primary, hit, beam, errors)
        change_mm = np.zeros((beam.views, beam.channels), np.float32)
        change_mm[hit[0], channel] = added_mm
        yield change_mm


class _Window:
    """The channels of each view that a scene's metal can reach."""

    def __init__(self, scene: Scene, beam: Beam) -> None:
        middles = np.vstack([edges[:, :2] for section in scene.sections.values() for edges in section.values()])
        # Rounded to whole mm, which the margin allows for.
        hull = beam.channel_of(*np.unique(np.rint(middles), axis=0).T)
        margin = _MARGIN_CHANNELS + int(1.5 / beam.channel_mm)
        self._beam, self._first = beam, np.floor(hull.min(1)).astype(int)[:, None] - margin
        self._width = int(np.ptp(hull, axis=1).max()) + 2 * margin + 2
        self.channel = self._first + np.arange(self._width)
        nearest = np.clip(self.channel, 0, beam.channels - 1)
        self.on_detector = nearest == self.channel
        view = np.arange(beam.views)[:, None]
        self.coarse = view // _BODY_STEP * -(-beam.channels // _BODY_STEP) + nearest // _BODY_STEP
        self._slant = np.hypot(1, beam.positions_mm / beam.source_mm).astype(np.float32)[nearest].ravel()

    def passed(self, section: Section, hardened: np.ndarray, scanner: Scanner) -> np.ndarray:
        """The fraction of each ray that a layer's metal lets through, of the spectrum that the body has `hardened`."""
        if not section:
            return np.ones(self.channel.shape, np.float32)
        paths = [chords_mm(edges, self._beam, self._first, self._width).ravel() for edges in section.values()]
        hit = np.flatnonzero(reduce(np.add, paths) > 1e-3)
        ray, kev = hit // SUBRAYS, scanner.spectrum.kev
        # The metal takes the place of tissue.
        excess = np.array([attenuation_per_mm("water", kev) - attenuation_per_mm(name, kev) for name in section], "f")
        exponent = np.dot(np.stack([path[hit] * self._slant[ray] for path in paths], 1), excess)
        left = np.exp(np.maximum(exponent, -40, out=exponent), out=exponent)
        passed = np.ones_like(paths[0])
        passed[hit] = np.einsum("rk,rk->r", left, hardened.take(self.coarse.ravel()[ray], 0))
        # Intensities are averaged over a channel before the logarithm: the partial volume effect.
        passed = reduce(np.add, (passed[subray::SUBRAYS] for subray in range(SUBRAYS))) / SUBRAYS
        spill = np.float32(min((scanner.blur_mm / self._beam.channel_mm) ** 2 / 2, 1 / 3))
        passed[1:-1] += spill * (passed[2:] + passed[:-2] - 2 * passed[1:-1])
        return passed.reshape(self.channel.shape)


def _body_paths_mm(clean: np.ndarray, beam: Beam, pixel_mm: float) -> np.ndarray:
    """Water and bone along every fourth ray of every fourth view: [slices, 2, views, channels]."""
    coarse_beam = Beam(
        beam.angles_rad[::_BODY_STEP],
        -(-beam.channels // _BODY_STEP),
        beam.channel_mm * _BODY_STEP,
        beam.source_mm,
    )
    densities = np.stack(water_and_bone(clean[:, ::2, ::2]), 1)
    return project(block_reduce(densities, (1, 1, 2, 2), np.mean), coarse_beam, pixel_mm * _BODY_STEP)
