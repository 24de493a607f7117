"""A CT scanner's tube, detector and reconstruction, and the range of real ones that training draws from."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from markeras.constants import HU_RANGE
from markeras.simulation.draws import log_uniform
from markeras.simulation.spectra import Spectrum, tube_spectrum
from markeras.tomography.beam import Beam

_CHANNELS_PER_PIXEL = 1.75


@dataclass(frozen=True)
class Scanner:
    """The defaults are a planning CT of the pelvis."""

    kvp: int = 120
    aluminium_mm: float = 9.0
    copper_mm: float = 0.0
    photons: float = 1e6  # in each ray through air, at the middle of the detector
    bowtie: float = 1.0  # the filter's attenuation 200 mm off the middle
    scatter: float = 0.01  # left after the scanner's correction, as a share of the primary without metal
    scatter_flatness: float = 0.0  # 0: it follows each ray's primary; 1: it is as strong on every ray
    scatter_wander: float = 0.0  # how much the correction's error varies round the turn, in its logarithm
    scatter_overcorrection: float = 0.0  # taken off that error, whose median is 1, so that it may be negative
    waver: float = 0.0  # the error in what the metal adds to a ray, as a share of it
    electronic_noise: float = 4.0  # in photons
    least_photons: float = 1.0  # starved rays are clamped here
    blur_mm: float = 0.25  # of the focal spot and cross-talk, as a standard deviation
    calibration_mm: float = 500.0  # the thickest water to which the water correction is fitted
    cutoff_per_mm: float = 0.5  # where the kernel's roll-off halves the ramp
    roll_off: float = 3.0
    edge_boost: float = 0.0
    slice_mm: float = 1.0
    hu_range: tuple[float, float] = HU_RANGE

    @property
    def spectrum(self) -> Spectrum:
        return tube_spectrum(self.kvp, aluminium_mm=self.aluminium_mm, copper_mm=self.copper_mm)

    def kernel(self, per_mm: np.ndarray) -> np.ndarray:
        relative = per_mm / self.cutoff_per_mm
        return 0.5 ** (relative**self.roll_off) * (1 + self.edge_boost * relative**2)


def zhang_yu_scanner() -> Scanner:
    """The simulation that the RL-ARCNN paper cites: Poisson noise, beam hardening and little else."""
    return Scanner(photons=2e7, bowtie=0, scatter=0, electronic_noise=0, blur_mm=0.1, cutoff_per_mm=0.6)


def draw_scanner(rng: Generator, pixel_mm: float) -> Scanner:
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
        slice_mm=rng.uniform(1.5, 5) if rng.random() < 0.4 else 1.0,
        hu_range=(rng.choice([-1024, -1000], p=[0.8, 0.2]), rng.choice([3071, 2976], p=[0.85, 0.15])),
        scatter_flatness=rng.uniform(0.2, 1),
        scatter_wander=rng.uniform(0, 1.2),
        scatter_overcorrection=rng.uniform(0.3, 1.3) * (rng.random() < 0.35),
        waver=log_uniform(rng, 0.015, 0.25) * (rng.random() < 0.6),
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
