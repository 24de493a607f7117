"""Correct slices with one method. Nothing heavier than NumPy is loaded until a slice needs correcting."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from markeras.constants import AIR_HU
from markeras.ct.correction.screen import first_guess
from markeras.errors import InputError
from markeras.networks.store import ModelFile, find_model, shipped_model

METHODS = ("unet", "rl-arcnn", "nmar", "li")
_LEARNED = METHODS[:2]
_SIDE_BY_SIDE = 2


class Correction(NamedTuple):
    """The corrected HU, and the implant's pixels, which keep their values."""

    hu: np.ndarray
    metal: np.ndarray


class Corrector:
    """`model` is a model file or a training run's folder, instead of the shipped weights."""

    batch_size = 8

    def __init__(self, method: str = "unet", model: Path | str | None = None) -> None:
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
        if model is not None and method not in _LEARNED:
            raise InputError(f"method {method} uses no model; got {model}")
        self.method = method
        self.model = find_model(model or shipped_model(method), method) if method in _LEARNED else None
        self.weights_sha256 = self.model.sha256 if self.model else None

    @cached_property
    def _method(self) -> Callable[[np.ndarray, np.ndarray], Any]:
        return _loaded(self.method, self.model)

    def correct(
        self,
        hu: np.ndarray,
        pixel_mm: tuple[float, float],
        *,
        padding: np.ndarray | None = None,
        nearby_metal: np.ndarray | None = None,
    ) -> Correction:
        """Correct slices [n, rows, columns]. Padding, and slices with nothing to correct, come back unchanged.

        `nearby_metal` marks, for slices that have none of their own, the metal of the slices around them.
        """
        result = Correction(np.array(hu, np.float32), np.zeros(hu.shape, bool))
        in_field = np.ones(hu.shape, bool) if padding is None else ~padding
        seen = np.where(in_field, result.hu, np.float32(AIR_HU))
        nearby = [None] * len(hu) if nearby_metal is None else nearby_metal
        guesses = [first_guess(image, pixel_mm, near) for image, near in zip(seen, nearby, strict=True)]
        if chosen := [index for index, guess in enumerate(guesses) if guess.any()]:
            method = self._method

            def run(index: int) -> None:
                corrected, result.metal[index] = map(np.asarray, method(seen[index], guesses[index]))
                np.copyto(result.hu[index], corrected, where=in_field[index])

            # Many of a slice's steps use one core, so slices run side by side.
            with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
                list(pool.map(run, chosen))
        return result


@lru_cache(maxsize=8)
def _loaded(method: str, model: ModelFile | None) -> Callable[[np.ndarray, np.ndarray], Any]:
    """Shared between correctors, so that a second call loads and traces nothing."""
    from markeras.backend import compiled
    from markeras.ct.correction.methods import slice_method

    network, settings = (model.load(), model.settings) if model else (None, {})
    return compiled(slice_method(method, network, settings), xla=False)
