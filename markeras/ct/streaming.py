"""Correct a series of any length in constant memory, reading and writing while the corrector works."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import numpy as np

from markeras.constants import METAL_HU
from markeras.ct.correction import screen
from markeras.ct.correction.corrector import Corrected, Corrector
from markeras.ct.correction.passes import Work
from markeras.ct.files.slices import CtSlice, StoredSlice
from markeras.errors import InputError

_AHEAD = 8
# Slices this far apart know nothing of one another. The phases of one file are laid so, end to end.
FAR_APART_MM = 1e6


@dataclass(frozen=True)
class Outcome:
    """One slice, before and after. `metal` is None where the corrector was not needed. `Corrected` has the rest."""

    index: int
    before: StoredSlice
    after: StoredSlice
    metal: np.ndarray | None = None
    share: np.ndarray | None = None
    error_hu: np.ndarray | None = None


@dataclass(frozen=True)
class Marks:
    """For the index of a slice, the pixels that the user says are metal, and those that must keep their values."""

    metal: Callable[[int], np.ndarray | None] = lambda index: None
    protected: Callable[[int], np.ndarray | None] = lambda index: None


UNMARKED = Marks()


def corrected_slices(
    slices: Sequence[CtSlice], corrector: Corrector, marks: Marks = UNMARKED
) -> Generator[Outcome, None, None]:
    """Every slice of a series, in order. Padding, and slices with nothing to correct, come back unchanged."""
    screened = (_screen(one, corrector.covered_sides, marks.metal(index)) for index, one in enumerate(slices))
    with closing(_ahead(screened, _AHEAD)) as read:
        done = enumerate(corrector.correct(read))
        yield from _ahead((_outcome(index, slices[index], *pair, marks) for index, pair in done), _AHEAD)


def _screen(where: CtSlice, covered_sides: int, marked: np.ndarray | None) -> Work:
    image = where.load()
    pixels = cache(image.pixels)

    def read() -> np.ndarray:
        return pixels().padding_as_air()

    guess = screen.metal_mask(read(), where.pixel_mm, covered_sides) if image.peak_hu() >= METAL_HU else None
    if marked is not None and marked.any():
        guess = screen.with_marked(read(), marked)
    guess = guess if guess is not None and guess.any() else None
    position_mm = where.position_mm + where.phase * FAR_APART_MM
    return Work(position_mm, sum(where.pixel_mm) / 2, read, guess, source=(image, pixels))


def _outcome(index: int, where: CtSlice, one: Work, corrected: Corrected | None, marks: Marks) -> Outcome:
    image, pixels = one.source
    if corrected is None:
        return Outcome(index, image, image)
    kept, error_hu = pixels().padding, corrected.error_hu
    if (protected := marks.protected(index)) is not None:
        kept = kept | protected
        if error_hu is not None:
            # The streaks stay there, so the values are wrong by those as well.
            error_hu = error_hu + protected * np.abs(corrected.hu - one.read())
    try:
        after = image.with_hu(np.where(kept, pixels().hu, corrected.hu))
    except InputError as error:
        raise InputError(f"{where.path}: {error}") from error
    return Outcome(index, image, after, corrected.metal, corrected.share, error_hu)


def _ahead[Item](items: Iterator[Item], depth: int) -> Generator[Item, None, None]:
    """`items`, computed by another thread that keeps up to `depth` of them ready."""
    pool = ThreadPoolExecutor(1)
    try:
        ready = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := ready.popleft().result()) is not None:
            ready.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
