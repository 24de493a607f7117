"""What a CT detector reports of the rays that cross metal, after the scanner's own corrections."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from markeras.simulation.scanner import Scanner
from markeras.tomography.beam import Beam

_HARMONICS = 16
_LEAST_LEFT = 0.1


def water_correction(scanner: Scanner) -> np.polynomial.Polynomial:
    """The polynomial that takes a line integral to the thickness of water that gives it."""
    water_mm = np.linspace(0, scanner.calibration_mm, 50)
    integral = -np.log(scanner.spectrum.transmission({"water": water_mm}))
    return np.polynomial.Polynomial(np.polynomial.polynomial.polyfit(integral, water_mm, [1, 2]))


def scatter_share(primary: np.ndarray, beam: Beam, scanner: Scanner, rng: Generator) -> np.ndarray:
    """Scatter as a fraction of each ray's primary. Being smooth, it counts for most where the body is thickest."""
    depth = -np.log(primary)
    depth -= depth.mean()
    wander = _round_the_turn(beam, 1, rng)[:, None] * scanner.scatter_wander + scanner.scatter_tilt * depth
    level = scanner.scatter * np.exp(scanner.scatter_flatness * depth)
    return np.clip(level * (np.exp(wander) - scanner.scatter_overcorrection), -0.5, 1)


def waver(
    added_mm: np.ndarray, primary: np.ndarray, hit: tuple[np.ndarray, ...], beam: Beam, rng: Generator
) -> np.ndarray:
    """An error of about 1 behind the thickest metal. It follows the view, and the tissue in the ray, with either sign.

    It stands for all that is not modelled: helical interpolation, and the scanner's own corrections for bone and noise.
    """
    depth = -np.log(primary)
    # Three boxes of twice its deviation are close to a Gaussian, and far quicker than so wide a one.
    width, smooth = 2 * round(beam.views * rng.uniform(0.02, 0.1)) + 1, depth
    for _ in range(3):
        smooth = ndimage.uniform_filter1d(smooth, width, 0)
    depth -= smooth
    by_view = _round_the_turn(beam, rng.uniform(0.2, 1), rng)[hit[0]]
    pattern = sum(rng.standard_normal() * part / (part.std() + 1e-6) for part in (by_view, depth[hit]))
    return np.clip(pattern, -4, 4) * np.clip(added_mm / (np.percentile(added_mm, 90) + 1e-6), 0, 1) ** rng.uniform(0, 4)


def _round_the_turn(beam: Beam, smoothness: float, rng: Generator) -> np.ndarray:
    """A random wave over the views, which is the same from opposite sides."""
    orders = np.arange(1, _HARMONICS + 1)
    waves = np.cos(2 * beam.angles_rad[:, None] * orders + rng.uniform(0, 2 * np.pi, len(orders)))
    return waves @ (rng.standard_normal(len(orders)) / orders**smoothness)


def detect(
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
    # No correction takes away more than a part of what was detected.
    floor = np.minimum(np.maximum(scanner.least_photons, _LEAST_LEFT * arriving * (scatter < 0)), in_air * primary)
    relative = np.sqrt(arriving + scanner.electronic_noise**2) / np.maximum(expected, floor)
    # The real slice already holds the noise of the scan without metal.
    counts = expected + noise * np.sqrt(1 - passed) / np.maximum(relative / scanner.most_noise, 1)
    return np.maximum(counts, floor) / (in_air * (1 + scatter))
