"""A CT scanner's tube, detector and reconstruction, and the range of real ones that training draws from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from markeras.constants import HU_RANGE
from markeras.errors import InputError
from markeras.simulation.draws import log_uniform
from markeras.simulation.spectra import Spectrum, tube_spectrum
from markeras.tomography.beam import Beam

EXTENDED_HU_RANGE = (HU_RANGE[0], 30_000.0)
_CHANNELS_PER_PIXEL = 1.75


@dataclass(frozen=True)
class Scanner:
    """A CT scanner for `markeras.add_metal`. The defaults are an axial planning CT of the pelvis.

    Parameters
    ----------
    kvp : int
        The tube's voltage, from 50 to 150 in steps of 10.
    aluminium_mm, copper_mm : float
        The tube's filters.
    photons : float
        The count in each ray through air, at the middle of the detector.
    bowtie : float
        The bowtie filter's attenuation 200 mm off the middle.
    scatter : float
        The scatter that the scanner's correction leaves, as a fraction of the primary beam without metal.
    scatter_flatness : float
        At 0 the scatter follows each ray's primary beam, and at 1 it is as strong on every ray.
    scatter_wander : float
        How much that scatter varies round the turn, in its logarithm.
    scatter_overcorrection : float
        What is taken off that variation, whose median is 1, so that the scatter may be negative.
    waver : float
        The error in what the metal adds to a ray, as a fraction of it.
    electronic_noise : float
        The detector's noise, in photons.
    least_photons : float
        The count at which starved rays are clamped.
    blur_mm : float
        The blur of the focal spot and of cross-talk, as a standard deviation.
    calibration_mm : float
        The thickest water to which the water correction is fitted.
    cutoff_per_mm, roll_off, edge_boost : float
        The kernel: the frequency at which it halves the ramp, how steeply it falls, and how much it sharpens.
    slice_mm : float
        The slices' thickness.
    hu_range : pair of float
        The ends of the scale, such as (-1024, 30000) for an extended one.
    rows_per_slice : int
        How many of the detector's rows make a slice.
    rows_per_turn : float
        By how many rows the table moves in one turn of a helical scan. 0 is an axial scan.
    wobble : float
        By how many rows the cone's slant moves the slice up and down in a turn.
    scatter_tilt : float
        How the scatter's variation follows the body's line integral, so that a correction overshoots in thick views
        and falls short in thin ones, or the reverse.
    most_noise : float
        The relative noise to which an adaptive filter limits starved rays.

    Examples
    --------
    >>> from markeras.simulation.scanner import Scanner
    >>> Scanner(kvp=100, slice_mm=2.5, rows_per_slice=2, rows_per_turn=15).row_mm
    1.25
    """

    kvp: int = 120
    aluminium_mm: float = 9.0
    copper_mm: float = 0.0
    photons: float = 1e6
    bowtie: float = 1.0
    scatter: float = 0.01
    scatter_flatness: float = 0.0
    scatter_wander: float = 0.0
    scatter_overcorrection: float = 0.0
    waver: float = 0.0
    electronic_noise: float = 4.0
    least_photons: float = 1.0
    blur_mm: float = 0.25
    calibration_mm: float = 500.0
    cutoff_per_mm: float = 0.5
    roll_off: float = 3.0
    edge_boost: float = 0.0
    slice_mm: float = 1.0
    hu_range: tuple[float, float] = HU_RANGE
    rows_per_slice: int = 1
    rows_per_turn: float = 0.0
    wobble: float = 0.0
    scatter_tilt: float = 0.0
    most_noise: float = math.inf

    def __post_init__(self) -> None:
        if not (self.slice_mm > 0 and self.rows_per_slice >= 1):
            raise InputError(
                f"slice_mm and rows_per_slice must be positive; got {self.slice_mm}, {self.rows_per_slice}"
            )

    @cached_property
    def spectrum(self) -> Spectrum:
        return tube_spectrum(self.kvp, aluminium_mm=self.aluminium_mm, copper_mm=self.copper_mm, bin_kev=8)

    @property
    def row_mm(self) -> float:
        return self.slice_mm / self.rows_per_slice


def kernel(scanner: Scanner, per_mm: np.ndarray) -> np.ndarray:
    """The gain that multiplies the ramp at these frequencies."""
    relative = per_mm / scanner.cutoff_per_mm
    return 0.5 ** (relative**scanner.roll_off) * (1 + scanner.edge_boost * relative**2)


def helical_scanner(slice_mm: float, **settings: Any) -> Scanner:
    """Sixteen rows of about 1.25 mm, at a pitch just under 1."""
    rows = min(max(round(slice_mm / 1.25), 1), 4)
    return Scanner(slice_mm=slice_mm, rows_per_slice=rows, rows_per_turn=15, **settings)


def zhang_yu_scanner() -> Scanner:
    """The simulation that the RL-ARCNN paper cites: Poisson noise, beam hardening and little else."""
    return Scanner(photons=2e7, bowtie=0, scatter=0, electronic_noise=0, blur_mm=0.1, cutoff_per_mm=0.6)


def draw_scanner(rng: Generator, pixel_mm: float, slice_mm: float) -> Scanner:
    helical = rng.random() < 0.75
    twelve_bits = float(rng.choice([-1024, -1000], p=[0.8, 0.2])), float(rng.choice([3071, 2976], p=[0.85, 0.15]))
    extended = (
        float(rng.choice([-1024, -8192], p=[0.7, 0.3])),
        float(rng.choice([EXTENDED_HU_RANGE[1], 15_000, 8191], p=[0.7, 0.2, 0.1])),
    )
    return Scanner(
        kvp=int(rng.choice([80, 100, 110, 120, 130, 140], p=[0.03, 0.15, 0.05, 0.6, 0.05, 0.12])),
        aluminium_mm=rng.uniform(4, 12),
        copper_mm=rng.uniform(0, 0.25) * (rng.random() < 0.4),
        photons=log_uniform(rng, 1.5e5, 8e6),
        bowtie=rng.uniform(0, 2),
        scatter=log_uniform(rng, 1e-3, 0.3) * (rng.random() < 0.85),
        electronic_noise=log_uniform(rng, 0.5, 12),
        least_photons=log_uniform(rng, 0.1, 20),
        blur_mm=rng.uniform(0.1, 0.45),
        calibration_mm=rng.uniform(350, 700),
        cutoff_per_mm=min(log_uniform(rng, 0.3, 0.85), 0.65 / pixel_mm),
        roll_off=rng.uniform(2, 5),
        edge_boost=rng.uniform(0, 1.2) * (rng.random() < 0.3),
        slice_mm=slice_mm,
        rows_per_slice=int(np.clip(round(slice_mm / rng.uniform(0.8, 2)), 1, 3)),
        rows_per_turn=log_uniform(rng, 4, 64) * helical,
        wobble=rng.uniform(0, 0.35) * (helical and rng.random() < 0.6),
        hu_range=extended if rng.random() < 0.22 else twelve_bits,
        scatter_flatness=rng.uniform(0.2, 1),
        scatter_wander=rng.uniform(0, 1.2),
        scatter_overcorrection=rng.uniform(0.3, 1.7) * (rng.random() < 0.5),
        waver=log_uniform(rng, 0.015, 0.25) * (rng.random() < 0.7),
    )


def harsher(scanner: Scanner, rng: Generator) -> Scanner:
    """The scanner with strong, smooth streaks: more scatter, worse corrections, and mostly a filter for the noise."""
    return replace(
        scanner,
        scatter=log_uniform(rng, 0.015, 0.4),
        scatter_tilt=rng.normal(0, 0.6),
        waver=log_uniform(rng, 0.025, 0.3) * (rng.random() < 0.7),
        most_noise=log_uniform(rng, 0.02, 0.4) if rng.random() < 0.75 else math.inf,
    )


def scanner_beam(matrix: int, pixel_mm: float, rng: Generator | None = None) -> Beam:
    """A beam that covers the image: a fan of 984 views from 595 mm at a 512 matrix, or with `rng` one of several."""
    channels, field_mm = round(matrix * _CHANNELS_PER_PIXEL), matrix * pixel_mm
    views, source_mm, pitch_mm = round(984 * matrix / 512), 595.0, 0.58
    if rng is not None:
        source_mm, pitch_mm = rng.uniform(530, 650), rng.uniform(0.5, 0.66)
    pitch_mm = max(pitch_mm, 1.02 * field_mm / channels)
    first_rad = rng.uniform(0, 2 * math.pi) if rng else 0.0
    if rng is not None and rng.random() < 0.5:
        # Rebinned to parallel rays, with more views than a fan's opposite rays make.
        return Beam(first_rad + Beam.parallel(round(720 * matrix / 512), 1).angles_rad, channels, pitch_mm)
    angles = first_rad + Beam.fan(views, 1, 1, 1).angles_rad
    return Beam(angles, channels, pitch_mm, max(source_mm, field_mm), pitch_mm / 4)
