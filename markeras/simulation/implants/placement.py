"""Which implants suit a slice, and where in it they go."""

from collections.abc import Sequence
from functools import cached_property
from math import pi

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from markeras.constants import BODY_HU
from markeras.simulation.implants.catalogue import IMPLANTS, Site, implant_named
from markeras.simulation.shapes import Part, moved

_STEP = 4
_OFF_MIDLINE_MM = 45
_MARROW_HU, _CORTEX_HU, _DENTINE_HU = 160, 550, 1500
_TRUNK_MM2, _HEAD_MM2 = 45_000, (9_000, 32_000)
# Only a wide slice with bone in its flanks suits an applicator so well. Its flatness is its width over its depth.
_PELVIS_SUITABILITY, _PELVIS_FLATNESS = 1.2, (1.47, 2.05)


class Survey:
    """A coarse map of the body in a slice of HU."""

    def __init__(self, hu: np.ndarray, pixel_mm: float) -> None:
        self._hu, self._step_mm = hu[::_STEP, ::_STEP], pixel_mm * _STEP
        self._body = ndimage.binary_fill_holes(ndimage.binary_opening(self._hu > BODY_HU))
        self._y, self._x = (np.indices(self._hu.shape) * _STEP - (np.array(hu.shape)[:, None, None] - 1) / 2) * pixel_mm
        self._aside_mm, self._behind_mm = (
            axis - (axis[self._body].mean() if self.has_body else 0) for axis in (self._x, self._y)
        )

    @property
    def has_body(self) -> bool:
        return bool(self._body.any())

    @cached_property
    def suitability(self) -> dict[Site, float]:
        """How well the slice suits each site, where 1 is ordinary."""
        area_mm2 = self._body.sum() * self._step_mm**2
        size, gas = min(area_mm2 / _TRUNK_MM2, 1), np.mean(self._hu[self._body] < BODY_HU) if self.has_body else 1
        bony = np.mean(self._hu[self._body] > _MARROW_HU) if self.has_body else 0
        flanks = (
            np.mean((self._hu > _MARROW_HU)[self._body] & (abs(self._aside_mm[self._body]) > _OFF_MIDLINE_MM))
            if self.has_body
            else 0
        )
        spine = self._bone_within(9)[(abs(self._aside_mm) < 15) & (self._behind_mm > 0)].max(initial=0)
        head = _HEAD_MM2[0] < area_mm2 < _HEAD_MM2[1] and bony > 0.07 and 0.005 < gas < 0.15 and spine > 0.3
        ordinary: dict[Site, float] = {implant.site: 0.25 + 0.75 * size for implant in IMPLANTS.values()}
        return ordinary | {
            "pelvis": size**2 * (0.25 + (gas < 0.08) * (0.75 + 2 * (flanks > 0.03))),
            "joint": size**2 * (0.15 + 4 * (gas < 0.08) * min(self._ball_of_bone.max() / 0.65, 1) ** 8),
            "spine": 0.05 + 1.2 * size**0.5 * (spine > 0.3),
            "bone": 0.7,
            "jaw": 0.3 + 9 * head,
            "tooth": 0.3 + 12 * head * (self._hu.max() > _DENTINE_HU),
        }

    @property
    def is_pelvis(self) -> bool:
        """An abdomen is rounder, a chest has more gas, and shoulders are flatter or have the spine in the middle."""
        if self.suitability["pelvis"] < _PELVIS_SUITABILITY:
            return False
        flatness = self._aside_mm[self._body].std() / self._behind_mm[self._body].std()
        middle = self._bone_within(9)[np.hypot(self._aside_mm, self._behind_mm) < 15]
        gas = np.mean(self._hu[self._body] < BODY_HU)
        return _PELVIS_FLATNESS[0] < flatness < _PELVIS_FLATNESS[1] and gas < 0.03 and middle.max(initial=0) < 0.15

    def odds(self, names: Sequence[str]) -> np.ndarray:
        """The odds of each kind here. Their sum is how much the slice has to teach."""
        return np.array([IMPLANTS[name].odds * self.suitability[IMPLANTS[name].site] for name in names]) + 1e-6

    def place(self, name: str, rng: Generator, at_mm: tuple[float, float] | None = None) -> list[Part]:
        """Draw an implant with its origin in this slice: at the point (x, y), or else at a plausible site."""
        implant = implant_named(name)
        if not (self.has_body or at_mm):
            return []
        parts: list[Part] = []
        count = 1 if at_mm else rng.integers(1, implant.most + 1)
        for side in (-1, 1) if implant.paired else (0,) * count:
            if at_mm:
                # A pair's other half lies as far to the other side of the midline.
                midline_mm = (self._x - self._aside_mm)[0, 0]
                x, y = midline_mm + side * abs(at_mm[0] - midline_mm) if side else at_mm[0], at_mm[1]
            else:
                x, y = self.draw_site(implant.site, rng, side)
            z = rng.normal(0, 3) * bool(side)
            parts += moved(implant.draw(rng), x, y, z, (0, 0, self._turn_rad(implant.site, x, y, rng)))
        return parts

    def draw_site(self, site: Site, rng: Generator, side: int = 0) -> tuple[float, float]:
        """A point (x, y) in a slice that has a body. `side` is -1 or 1 for one side of the midline."""
        odds = self._site_odds(site) + 1e-9 * self._body
        odds = odds * np.where(side * self._aside_mm > _OFF_MIDLINE_MM, 1, 1e-4) if side else odds
        cell = rng.choice(odds.size, p=odds.ravel() / odds.sum())
        x, y = (axis.flat[cell] + rng.uniform(-0.5, 0.5) * self._step_mm for axis in (self._x, self._y))
        return x, y

    def _turn_rad(self, site: Site, x_mm: float, y_mm: float, rng: Generator) -> float:
        cell = np.argmin(np.hypot(self._x - x_mm, self._y - y_mm))
        if site in ("under skin", "skin"):
            down, across = (slope.flat[cell] for slope in np.gradient(ndimage.gaussian_filter(self._depth_mm, 2)))
            return np.arctan2(-across, down) + rng.normal(0, 0.1)
        if site in ("pelvis", "spine", "jaw", "joint"):
            return rng.normal(0, 0.12) + pi * (site == "joint" and self._aside_mm.flat[cell] > 0)
        return rng.uniform(0, 2 * pi)

    def _site_odds(self, site: Site) -> np.ndarray:
        depth_mm, tissue = self._depth_mm, np.where(self._hu > -300, 1, 0.05)
        midline = np.exp(-((self._aside_mm / 14) ** 2)) + 0.003

        def deeper_than(least_mm: float) -> np.ndarray:
            return (depth_mm >= min(least_mm, 0.7 * depth_mm.max())) * tissue

        match site:
            case "pelvis":
                return deeper_than(55) * midline * np.where(self._bone_within(6) > 0.2, 0.05, 1)
            case "joint":
                return deeper_than(25) * (self._bone_within(6) ** 2 + 0.002 + 300 * self._ball_of_bone**12)
            case "spine":
                # The front of the spine's bone is the vertebra's body.
                forwards = np.exp(-np.maximum(self._behind_mm, 0) / 10) * np.where(self._behind_mm > -30, 1, 0.001)
                return deeper_than(40) * midline * (self._bone_within(9, 100) ** 8 + 1e-7) * forwards
            case "bone":
                return deeper_than(8) * (self._bone_within(9) ** 4 + 1e-5)
            case "jaw":
                return deeper_than(30) * midline * np.exp(-self._behind_mm / 15)
            case "tooth":
                return (
                    self._body
                    * (np.clip(self._hu, 50, 2000) / 2000) ** 5
                    * np.exp(-np.clip(self._behind_mm, -60, 60) / 20)
                )
            case "under skin":
                return (depth_mm > 0) * (depth_mm <= max(16, self._step_mm)) * depth_mm * tissue
            case "skin":
                return (abs(depth_mm) <= self._step_mm) * 1.0
            case "air":
                # Much of it lies in folds of the body, as between the thighs.
                enclosed = ndimage.gaussian_filter(self._body * 1.0, 25 / self._step_mm)
                return (depth_mm < -3) * (enclosed**4 + 0.002 * np.exp(np.minimum(depth_mm, 0) / 40))
            case _:
                return deeper_than(20)

    @cached_property
    def _depth_mm(self) -> np.ndarray:
        """Under the skin, and negative in the air."""
        inside = ndimage.distance_transform_edt(np.pad(self._body, 1))[1:-1, 1:-1]
        return (inside - ndimage.distance_transform_edt(~self._body)) * self._step_mm

    @cached_property
    def _ball_of_bone(self) -> np.ndarray:
        """Highest in the head of a femur or a humerus. An organ full of contrast has no cortex."""
        cortex = self._bone_within(12, _CORTEX_HU) > 0.04
        return self._bone_within(12) * cortex * (abs(self._aside_mm) > _OFF_MIDLINE_MM)

    def _bone_within(self, spread_mm: float, least_hu: float = _MARROW_HU) -> np.ndarray:
        return ndimage.gaussian_filter((self._hu > least_hu) * 1.0, spread_mm / self._step_mm)
