"""Implants and scanners for training, drawn at random for runs of clean slices."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from markeras.ct.learning.settings import SliceData
from markeras.simulation.draws import log_uniform
from markeras.simulation.implants.catalogue import IMPLANTS
from markeras.simulation.implants.devices import in_a_fold, surprises, veins
from markeras.simulation.implants.placement import Survey
from markeras.simulation.scanner import Scanner, draw_scanner, harsher, zhang_yu_scanner
from markeras.simulation.scene import Scene, compose
from markeras.simulation.shapes import Metal, Part, Shape, moved

_VISIBLE_HU = 2500
_TRIES = 4
_ZHANG_YU_METALS = ("titanium", "iron", "copper", "gold")
# In this fraction of the scenes the metal comes without caps, packing or air, so that the network paints in none that
# it cannot see.
_BARE = 0.3
_SECOND_KIND, _SURPRISED, _ACCOMPANIED = 0.18, 0.3, 0.15
_SMALL = ("clips", "fiducials", "seeds", "needles")
# A harsh simulation gives this fraction of the scenes a harsher scanner, and draws twice as often the kinds that hide
# the most anatomy or skin, or whose streaks are as bright as they are.
_HARSHER = 0.55
_HARDEST = ("hip", "hips", "screws", "shielded-ovoids", "fillings", "clips", "skin", "outside")
# These fractions of its scenes have stems in a fold of the skin, veins alone, and veins beside the metal.
_FOLD, _VEINS_ALONE, _VEINS_BESIDE = 0.05, 0.05, 0.06


def draw_scene(clean: np.ndarray, pixel_mm: float, z_mm: np.ndarray, data: SliceData, rng: Generator) -> Scene:
    """`z_mm` is 0 at the middle one of the slices."""
    scanner, survey = _scanner(pixel_mm, z_mm, data, rng), Survey(clean[len(clean) // 2], pixel_mm)
    odds = survey.odds(data.implants)
    if data.simulation == "harsh":
        odds *= 1 + np.isin(data.implants, _HARDEST)
    names = rng.choice(data.implants, 1 + (rng.random() < _SECOND_KIND), p=odds / odds.sum())
    bare = rng.random() < _BARE and "contrast" not in names
    for _ in range(_TRIES):
        parts: list[Part] = []
        for name in names:
            parts += moved(survey.place(name, rng), z_mm=-rng.uniform(*IMPLANTS[name].span_mm))
        parts = [part for part in parts if isinstance(part, Metal) or not bare]
        centres = np.array([s.pose[:3, 3] for part in parts if isinstance(part, Metal) for s in part.shape.solids])
        if len(centres) and data.varied:
            x_mm, y_mm, _ = centres[np.abs(centres[:, 2]).argmin()]
            parts = _beside(survey, x_mm, y_mm, data, rng) + parts
        if data.simulation == "harsh" and survey.has_body:
            parts = _with_lookalikes(parts, survey, data, rng)
        if data.simulation == "zhang-yu":
            parts = _as_a_binary_image(parts, str(rng.choice(_ZHANG_YU_METALS)))
        scene = compose(clean, pixel_mm, z_mm, parts, scanner, rng)
        if (scene.metal_hu + scene.clean).max() > _VISIBLE_HU:
            break
    return scene


def _with_lookalikes(parts: list[Part], survey: Survey, data: SliceData, rng: Generator) -> list[Part]:
    """At times, air that looks like a streak, or iodine that looks like metal."""
    if "outside" in data.implants and rng.random() < _FOLD:
        return moved(in_a_fold(rng), *survey.draw_site("pelvis", rng))
    if "contrast" in data.implants and (chance := rng.random()) < _VEINS_ALONE + _VEINS_BESIDE:
        return moved(veins(rng), *survey.draw_site("tissue", rng)) + ([] if chance < _VEINS_ALONE else parts)
    return parts


def _as_a_binary_image(parts: list[Part], material: str) -> list[Part]:
    """The paper's implants are drawn as masks of one metal, so they are solid, and bring no plastic, packing or air."""
    shapes = (part.shape for part in parts if isinstance(part, Metal))
    return [Metal(Shape([replace(solid, holes=()) for solid in shape.solids]), material) for shape in shapes]


def _beside(survey: Survey, x_mm: float, y_mm: float, data: SliceData, rng: Generator) -> list[Part]:
    """At times, things in an implant's streaks that the network must not erase with them."""
    parts = moved(surprises(rng), x_mm, y_mm) if rng.random() < _SURPRISED else []
    small = [name for name in _SMALL if name in data.implants]
    if small and rng.random() < _ACCOMPANIED:
        parts += survey.place(rng.choice(small), rng, (rng.normal(x_mm, 20), rng.normal(y_mm, 20)))
    return parts


def _scanner(pixel_mm: float, z_mm: np.ndarray, data: SliceData, rng: Generator) -> Scanner:
    if data.simulation == "zhang-yu":
        scanner = zhang_yu_scanner()
    else:
        step_mm = np.diff(z_mm).min() if len(z_mm) > 1 else log_uniform(rng, 0.4, 4.5)
        scanner = draw_scanner(rng, pixel_mm, float(np.clip(step_mm * rng.choice([1, 1, 1.2, 1.6]), 0.5, 6)))
    if data.simulation == "harsh" and rng.random() < _HARSHER:
        scanner = harsher(scanner, rng)
    low, high = data.hu_range or scanner.hu_range
    return replace(scanner, kvp=data.kvp or scanner.kvp, hu_range=(low, high))
