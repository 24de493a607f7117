"""Which implants suit a slice, and where in it they go."""

from collections.abc import Sequence
from math import pi

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from markeras.constants import BODY_HU
from markeras.errors import InputError
from markeras.simulation.implants import IMPLANTS, Implant
from markeras.simulation.scene import Part, moved

_STEP = 4
_PROBES = np.linspace(-1, 1, 21)
_OFF_MIDLINE_MM = 45
_BONE_HU, _CORTEX_HU = 160, 550


class Survey:
    """A coarse map of the body in a slice of HU."""

    def __init__(self, hu: np.ndarray, pixel_mm: float) -> None:
        self._hu, self._step_mm = hu[::_STEP, ::_STEP], pixel_mm * _STEP
        self._body = ndimage.binary_fill_holes(ndimage.binary_opening(self._hu > BODY_HU))
        self._depth_mm = ndimage.distance_transform_edt(np.pad(self._body, 1))[1:-1, 1:-1] * self._step_mm
        self._y, self._x = (np.indices(self._hu.shape) * _STEP - (np.array(hu.shape)[:, None, None] - 1) / 2) * pixel_mm
        self._aside_mm = self._x - (self._x[self._body].mean() if self._body.any() else 0)
        # Highest in the head of a femur or a humerus. An organ full of contrast has no cortex.
        cortex = self._bone_within(12, _CORTEX_HU) > 0.04
        self._ball_of_bone = self._bone_within(12) * cortex * (abs(self._aside_mm) > _OFF_MIDLINE_MM)

    def odds(self, names: Sequence[str]) -> np.ndarray:
        """The chance of each kind. Most prostheses go to slices through a joint, whose socket is hard to restore."""
        joint = 0.5 + 6 * min(self._ball_of_bone.max() / 0.65, 1) ** 8
        odds = np.array([IMPLANTS[name].odds * (joint if IMPLANTS[name].joint else 1) for name in names])
        return odds / odds.sum()

    def place(self, name: str, rng: Generator) -> list[Part]:
        """Draw an implant at a plausible site. Parts that would reach outside the body are left out."""
        if name not in IMPLANTS:
            raise InputError(f"implant must be one of {', '.join(IMPLANTS)}; got {name!r}")
        if not self._body.any():
            return []
        implant = IMPLANTS[name]
        odds = self._site_odds(implant)
        parts: list[Part] = []
        for side in (-1, 1) if name == "hips" else (0,):
            here = odds * np.where(side * self._aside_mm > _OFF_MIDLINE_MM, 1, 1e-4) if side else odds
            site = rng.choice(here.size, p=here.ravel() / here.sum())
            turn = rng.normal(0, 0.15) if implant.midline else rng.uniform(0, 2 * pi)
            if implant.under_skin:
                down, across = (slope.flat[site] for slope in np.gradient(ndimage.gaussian_filter(self._depth_mm, 2)))
                turn = np.arctan2(-across, down) + rng.normal(0, 0.15)
            parts += moved(
                implant.draw(rng), self._x.flat[site] + rng.random(), self._y.flat[site] + rng.random(), turn
            )
        return [part for part in parts if implant.under_skin or self._fits(part)]

    def _site_odds(self, implant: Implant) -> np.ndarray:
        depth_mm, tissue = self._depth_mm, self._hu > -300
        odds = (depth_mm >= min(implant.depth_mm, 0.7 * depth_mm.max())) * np.where(tissue, 1, 0.05)
        if implant.under_skin:
            odds = (self._body & (depth_mm <= max(implant.depth_mm, self._step_mm))) * np.where(tissue, depth_mm, 0.01)
        if implant.in_bone:
            odds *= self._bone_within(6) ** 2 + 0.002 + implant.joint * 300 * self._ball_of_bone**12
        if implant.midline:
            odds *= np.exp(-((self._aside_mm / 18) ** 2)) + 0.01
        return odds

    def _bone_within(self, spread_mm: float, least_hu: float = _BONE_HU) -> np.ndarray:
        return ndimage.gaussian_filter((self._hu > least_hu) * 1.0, spread_mm / self._step_mm)

    def _fits(self, part: Part) -> bool:
        (centre_x, centre_y), (wide, high) = part.solid.centre_mm, part.solid.reach_mm
        across, down = np.meshgrid(centre_x + wide * _PROBES, centre_y + high * _PROBES)
        near = part.solid.distance_mm(across, down, 0.0) < 1
        at = [(down[near] - self._y[0, 0]) / self._step_mm, (across[near] - self._x[0, 0]) / self._step_mm]
        return bool((ndimage.map_coordinates(self._depth_mm, at, order=1) >= self._step_mm).all())
