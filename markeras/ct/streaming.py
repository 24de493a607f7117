"""Correct a series of any length in constant memory, reading and writing while the corrector works."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from markeras.constants import METAL_HU
from markeras.ct.correction import screen
from markeras.ct.correction.corrector import Corrector
from markeras.ct.files.slices import CtSlice, StoredSlice
from markeras.errors import InputError

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Outcome:
    """One slice, before and after. `metal` is None where the corrector was not needed."""

    index: int
    before: StoredSlice
    after: StoredSlice
    metal: np.ndarray | None = None


@dataclass
class _Screened:
    index: int
    where: CtSlice
    image: StoredSlice
    metal: np.ndarray | None
    nearby_metal: np.ndarray | None = None


def corrected_slices(slices: Sequence[CtSlice], corrector: Corrector) -> Generator[Outcome, None, None]:
    """Every slice of a series once, not in order. The corrector sees only those with metal or near it."""
    depth = corrector.batch_size
    with closing(_ahead(_with_neighbours(map(_screen, range(len(slices)), slices)), depth)) as read:
        yield from _ahead(_in_batches(read, corrector), depth)


def _screen(index: int, where: CtSlice) -> _Screened:
    image = where.load()
    if image.peak_hu() < METAL_HU:
        return _Screened(index, where, image, None)
    metal = screen.metal_mask(image.pixels().padding_as_air(), where.pixel_mm)
    return _Screened(index, where, image, metal if metal.any() else None)


def _with_neighbours(slices: Iterable[_Screened]) -> Iterator[_Screened]:
    """Hold each slice back until every slice within reach of it has been screened."""
    waiting: deque[_Screened] = deque()
    with_metal: deque[_Screened] = deque()

    def in_reach(earlier: _Screened, later: _Screened) -> bool:
        # With a margin, because `screen.neighbours` has the last word.
        distance_mm = later.where.position_mm - earlier.where.position_mm
        return earlier.where.phase == later.where.phase and distance_mm <= screen.REACH_MM + 0.5

    def release() -> _Screened:
        one = waiting.popleft()
        while with_metal and with_metal[0].index < one.index and not in_reach(with_metal[0], one):
            with_metal.popleft()
        if one.metal is None and with_metal:
            around = [one, *with_metal]
            near = screen.neighbours(np.arange(len(around)) > 0, np.array([s.where.position_mm for s in around]))[0]
            if len(near):
                one.nearby_metal = np.any(np.array([around[index].metal for index in near]), axis=0)
        return one

    for one in slices:
        while waiting and not in_reach(waiting[0], one):
            yield release()
        waiting.append(one)
        if one.metal is not None:
            with_metal.append(one)
    while waiting:
        yield release()


def _in_batches(slices: Iterable[_Screened], corrector: Corrector) -> Iterator[Outcome]:
    batch: list[_Screened] = []
    for one in slices:
        if one.metal is None and one.nearby_metal is None:
            yield Outcome(one.index, one.image, one.image)
            continue
        batch.append(one)
        if len(batch) == corrector.batch_size:
            yield from _correct(batch, corrector)
            batch = []
    if batch:
        yield from _correct(batch, corrector)


def _correct(batch: list[_Screened], corrector: Corrector) -> list[Outcome]:
    where, pixels = batch[0].where, [one.image.pixels() for one in batch]
    nothing = np.zeros(where.shape, bool)
    try:
        correction = corrector.correct(
            np.stack([one.hu for one in pixels]),
            where.pixel_mm,
            padding=np.stack([one.padding for one in pixels]),
            nearby_metal=np.stack([nothing if one.nearby_metal is None else one.nearby_metal for one in batch]),
        )
        return [
            Outcome(one.index, one.image, one.image.with_hu(hu), metal)
            for one, hu, metal in zip(batch, correction.hu, correction.metal, strict=True)
        ]
    except InputError as error:
        raise InputError(f"{where.path}: {error}") from error


def _ahead(items: Iterator[_Item], depth: int) -> Generator[_Item, None, None]:
    """`items`, computed by another thread that keeps up to `depth` of them ready."""
    pool = ThreadPoolExecutor(1)
    try:
        ready = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := ready.popleft().result()) is not None:
            ready.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
