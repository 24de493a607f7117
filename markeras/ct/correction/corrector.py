"""Correct slices with one method. Nothing heavier than NumPy is loaded until a slice needs correcting."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from markeras.ct.correction.neighbours import Estimate
from markeras.ct.correction.passes import Work, previewed, side_by_side, with_faint_metal
from markeras.errors import InputError
from markeras.networks.store import ModelFile, find_model, shipped_model

if TYPE_CHECKING:
    from markeras.ct.correction.methods import Method

METHODS = ("unet", "rl-arcnn", "nmar", "li")
_LEARNED = METHODS[:2]
_SIDE_BY_SIDE = 2
_LOADING = Lock()


class Correction(NamedTuple):
    """The corrected HU, and the implant's pixels, which keep their values."""

    hu: np.ndarray
    metal: np.ndarray


class Corrected(NamedTuple):
    """One slice. Only a U-Net for series gives each pixel's `share` of metal, and its tissue's expected error."""

    hu: np.ndarray
    metal: np.ndarray
    share: np.ndarray | None = None
    error_hu: np.ndarray | None = None


class Corrector:
    """`model` is a model file or a training run's folder, instead of the shipped weights."""

    def __init__(self, method: str = "unet", model: Path | str | None = None) -> None:
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
        if model is not None and method not in _LEARNED:
            raise InputError(f"method {method} uses no model; got {model}")
        self.method = method
        self.model = find_model(model or shipped_model(method), method) if method in _LEARNED else None
        self.weights_sha256 = self.model.sha256 if self.model else None
        self.sees_series = bool(self.model and self.model.settings.get("series"))
        # Only a network for series has learned from metal on the skin and beside the body.
        self.covered_sides = 1 if self.sees_series else 3
        # A slice this near to metal is corrected even if it shows none, by a network that can find a windmill's hub.
        self.windmill_mm = 3.0 if self.sees_series else 0.0
        # The passes at half size before the last one. The second is the first to see the neighbours.
        self.previews = (method == "unet") + self.sees_series

    def correct(self, slices: Iterable[Work]) -> Iterator[tuple[Work, Corrected | None]]:
        """Each slice of a series in order, with its correction if it needs one. Only a few are held at a time."""
        with ThreadPoolExecutor(_SIDE_BY_SIDE) as workers:
            slices = with_faint_metal(slices, self.windmill_mm)
            for _ in range(self.previews):
                slices = self.previewed(slices, workers)
            yield from side_by_side(slices, self.finish, workers)

    def previewed(self, slices: Iterable[Work], workers: Executor) -> Iterator[Work]:
        return previewed(slices, self._preview, workers, alone=not self.sees_series)

    def _preview(self, one: Work) -> Estimate:
        method = self._loaded()
        return Estimate(
            *map(np.asarray, method.plain(one.read()) if one.guess is None else method.preview(*one.arguments()))
        )

    def finish(self, one: Work) -> Corrected:
        return Corrected(**{name: np.asarray(image) for name, image in self._loaded().finish(*one.arguments()).items()})

    def _loaded(self) -> "Method":
        with _LOADING:
            return loaded_method(self.method, self.model)


@lru_cache(maxsize=8)
def loaded_method(name: str, model: ModelFile | None) -> "Method":
    """Shared between correctors, so that a second call loads and traces nothing."""
    from markeras.backend import compiled
    from markeras.ct.correction.methods import build_method

    method = build_method(name, model.frozen(), model.settings) if model else build_method(name, None, {})
    return replace(
        method, **{part: compiled(getattr(method, part), xla=False) for part in ("finish", "preview", "plain")}
    )
