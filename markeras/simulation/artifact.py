"""The artifact that metal adds to a slice: FBP of the scan with it, less the scan without it.

Adding that to a real slice keeps the slice's own sharpness and noise. Rays that miss the metal do not change, so
only a window of the detector is simulated in each view.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from skimage.measure import block_reduce

from markeras.simulation.materials import water_and_bone
from markeras.simulation.scanner import Scanner
from markeras.simulation.scene import Scene
from markeras.tomography.beam import Beam
from markeras.tomography.projectors import fbp, project

_SUBRAYS = 2
# The body only hardens and dims the beam, for which a coarse projection is enough.
_BODY_STEP = 4
_MARGIN_CHANNELS = 5
_HARMONICS = 16
_LEAST_LEFT = 0.1


def add_artifacts(
    scenes: Sequence[Scene], scanners: Sequence[Scanner], beam: Beam, rngs: Sequence[Generator]
) -> np.ndarray:
    """The scenes, all of one shape and pixel size, as their scanners show them: HU [scenes, rows, columns]."""
    clean, pixel_mm = np.stack([scene.clean for scene in scenes]), scenes[0].pixel_mm
    bodies = _body_paths_mm(clean, beam, pixel_mm)
    change_mm = np.stack([scan_change_mm(*each, beam) for each in zip(scenes, bodies, scanners, rngs, strict=True)])

    def kernels(per_mm: np.ndarray) -> np.ndarray:
        return np.stack([scanner.kernel(per_mm) for scanner in scanners])[:, None]

    hu = clean + 1000 * fbp(change_mm, beam, clean.shape[1:], pixel_mm, window=kernels)
    return np.stack([np.clip(image, *scanner.hu_range) for image, scanner in zip(hu, scanners, strict=True)], dtype="f")


def scan_change_mm(scene: Scene, body_mm: np.ndarray, scanner: Scanner, rng: Generator, beam: Beam) -> np.ndarray:
    """What the metal adds to the water-corrected sinogram, in mm of water."""
    change_mm = np.zeros((beam.views, beam.channels), np.float32)
    outlines = [outline for layer in scene.layers for outlines in layer.values() for outline in outlines]
    if not outlines:
        return change_mm
    hull = beam.channel_of(*np.vstack([outline[::3] for outline in outlines]).T)
    first = np.floor(hull.min(1)).astype(int)[:, None] - _MARGIN_CHANNELS
    width = int(np.ptp(hull, axis=1).max()) + 2 * _MARGIN_CHANNELS + 2
    view, channel = np.broadcast_arrays(np.arange(beam.views)[:, None], first + np.arange(width))
    on_detector = np.clip(channel, 0, beam.channels - 1)
    spectrum = scanner.spectrum
    coarse = (view // _BODY_STEP, on_detector // _BODY_STEP)
    water_mm, bone_mm = body_mm[0][coarse], body_mm[1][coarse]
    primary = spectrum.transmission({"water": body_mm[0], "bone": body_mm[1]})[coarse]
    slant = np.hypot(1, beam.positions_mm / beam.source_mm).astype(np.float32)[on_detector]

    # Intensities are averaged over the slice and the detector before the logarithm: the partial volume effect.
    passed = np.zeros((beam.views, width * _SUBRAYS), np.float32)
    for layer in scene.layers:
        paths = {material: _chords_mm(outlines, beam, first, width) for material, outlines in layer.items()}
        layer_passed = np.ones_like(passed)
        if paths:
            hit = np.nonzero(reduce(np.add, paths.values()) > 1e-3)
            ray = (hit[0], hit[1] // _SUBRAYS)
            metal_mm = {material: path[hit] * slant[ray] for material, path in paths.items()}
            tissue_mm = {"water": np.maximum(water_mm[ray] - sum(metal_mm.values()), 0), "bone": bone_mm[ray]}
            layer_passed[hit] = spectrum.transmission(tissue_mm | metal_mm) / primary[ray]
        passed += layer_passed / len(scene.layers)
    passed = ndimage.gaussian_filter1d(passed, scanner.blur_mm / beam.channel_mm * _SUBRAYS, truncate=2.5)
    passed = reduce(np.add, (passed[:, subray::_SUBRAYS] for subray in range(_SUBRAYS))) / _SUBRAYS

    hit = np.nonzero((passed < 0.9995) & (channel == on_detector))
    scatter = _scatter_share(primary, beam, scanner, rng)
    measured = _detect(primary[hit], passed[hit], scatter[hit], beam.positions_mm[channel[hit]], scanner, rng)
    water_of = water_correction(scanner)
    added_mm = water_of(-np.log(measured)) - water_of(-np.log(primary[hit]))
    if scanner.waver and len(added_mm):
        added_mm *= 1 + scanner.waver * _waver(added_mm, primary, hit, beam, rng)
    change_mm[view[hit], channel[hit]] = added_mm
    return change_mm


def water_correction(scanner: Scanner) -> np.polynomial.Polynomial:
    """The polynomial that takes a line integral to the thickness of water that gives it."""
    water_mm = np.linspace(0, scanner.calibration_mm, 50)
    integral = -np.log(scanner.spectrum.transmission({"water": water_mm}))
    return np.polynomial.Polynomial(np.polynomial.polynomial.polyfit(integral, water_mm, [1, 2]))


def _scatter_share(primary: np.ndarray, beam: Beam, scanner: Scanner, rng: Generator) -> np.ndarray:
    """Scatter as a share of each ray's primary. Being smooth, it counts for most where the body is thickest."""
    wander = _round_the_turn(beam, 1, rng) * scanner.scatter_wander
    depth = -np.log(primary)
    level = scanner.scatter * np.exp(scanner.scatter_flatness * (depth - depth.mean()))
    return np.clip(level * (np.exp(wander[:, None]) - scanner.scatter_overcorrection), -0.5, 1)


def _waver(
    added_mm: np.ndarray, primary: np.ndarray, hit: tuple[np.ndarray, ...], beam: Beam, rng: Generator
) -> np.ndarray:
    """An error of about 1 behind the thickest metal. It follows the view, and the tissue in the ray, with either sign.

    It stands for all that is not modelled: helical interpolation, and the scanner's own corrections for bone and noise.
    """
    depth = -np.log(primary)
    depth -= ndimage.gaussian_filter1d(depth, beam.views * rng.uniform(0.02, 0.1), 0)
    by_view = _round_the_turn(beam, rng.uniform(0.2, 1), rng)[hit[0]]
    pattern = sum(rng.standard_normal() * part / (part.std() + 1e-6) for part in (by_view, depth[hit]))
    return np.clip(pattern, -4, 4) * np.clip(added_mm / (np.percentile(added_mm, 90) + 1e-6), 0, 1) ** rng.uniform(0, 4)


def _round_the_turn(beam: Beam, smoothness: float, rng: Generator) -> np.ndarray:
    """A random wave over the views, which is the same from opposite sides."""
    orders = np.arange(1, _HARMONICS + 1)
    waves = np.cos(2 * beam.angles_rad[:, None] * orders + rng.uniform(0, 2 * np.pi, len(orders)))
    return waves @ (rng.standard_normal(len(orders)) / orders**smoothness)


def _detect(
    primary: np.ndarray,
    passed: np.ndarray,
    scatter: np.ndarray,
    position_mm: np.ndarray,
    scanner: Scanner,
    rng: Generator,
) -> np.ndarray:
    """The transmission that the detector reports for rays of which the metal lets `passed` through."""
    in_air = scanner.photons * np.exp(-scanner.bowtie * np.minimum((position_mm / 200) ** 2, 1.5))
    expected = in_air * primary * (passed + scatter)
    arriving = in_air * primary * (passed + abs(scatter))
    noise = rng.poisson(arriving) - arriving + rng.normal(0, scanner.electronic_noise, expected.shape)
    # The real slice already holds the noise of the scan without metal.
    counts = expected + noise * np.sqrt(1 - passed)
    # No correction takes away more than a part of what was detected.
    floor = np.minimum(np.maximum(scanner.least_photons, _LEAST_LEFT * arriving * (scatter < 0)), in_air * primary)
    return np.maximum(counts, floor) / (in_air * (1 + scatter))


def _chords_mm(outlines: Sequence[np.ndarray], beam: Beam, first: np.ndarray, width: int) -> np.ndarray:
    """Each subray's length inside the outlines, as [views, width * _SUBRAYS] from each view's `first` channel.

    A chord is the sum of the depths of the edges that lie to one side of the ray, so it costs one step for each edge.
    """
    middles = np.vstack([(outline[1:] + outline[:-1]) / 2 for outline in outlines])
    edges = np.vstack([np.diff(outline, axis=0) for outline in outlines]).astype(np.float32)
    depth_mm = np.stack([np.sin(beam.angles_rad), np.cos(beam.angles_rad)], 1).astype(np.float32) @ edges.T
    subrays = width * _SUBRAYS
    position = np.clip((beam.channel_of(*middles.T) - (first - 0.5).astype(np.float32)) * _SUBRAYS, 0, subrays - 2)
    whole = np.floor(position)
    index = (whole.astype(np.intp) + np.arange(beam.views)[:, None] * subrays).ravel()
    full, late = (
        np.bincount(index, weights.ravel(), beam.views * subrays).reshape(beam.views, subrays)
        for weights in (depth_mm, depth_mm * (position - whole))
    )
    return np.abs(np.cumsum(full, 1) - late).astype(np.float32)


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
