"""Take the slices of a series through a method's passes, holding only those that are within reach of one another."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from markeras.ct.correction import screen
from markeras.ct.correction.neighbours import Context, Estimate, seen_slices, windows, within_reach

# Enough slices in hand to keep the workers busy.
_AHEAD = 3


@dataclass(frozen=True)
class Work:
    """A slice on its way. Most slices of a series have no `guess` at their metal, and pass without being read."""

    position_mm: float
    pixel_mm: float
    read: Callable[[], np.ndarray]  # its HU, with padding as air
    guess: np.ndarray | None
    source: Any = None  # for the caller
    context: Callable[[], Context | None] = lambda: None

    def arguments(self) -> tuple[Any, ...]:
        """For a `Method`'s pass."""
        return self.read(), self.guess, np.array(self.pixel_mm, np.float32), self.context()


def with_faint_metal(slices: Iterable[Work], always_within_mm: float) -> Iterator[Work]:
    """Give a guess also to the slices in which the metal around them continues, or that lie very near to it."""
    for one, around in windows(slices, lambda one: one.position_mm):
        nearby = {other.position_mm - one.position_mm: other.guess for other in around if other.guess is not None}
        if one.guess is None and nearby:
            faint = screen.faint_metal(one.read(), np.any(list(nearby.values()), axis=0))
            if faint.any() or any(within_reach(offset_mm, always_within_mm) for offset_mm in nearby):
                one = replace(one, guess=faint)
        yield one


def previewed(
    slices: Iterable[Work], estimate: Callable[[Work], Estimate], workers: Executor, *, alone: bool
) -> Iterator[Work]:
    """The slices after one more preview, each with its new context. If `alone`, that holds no other slice."""

    def with_estimates() -> Iterator[tuple[Work, Callable[[], Estimate]]]:
        for one, found in side_by_side(slices, estimate, workers):
            # The earlier context goes, or each slice would keep a chain of its neighbours in memory.
            one = replace(one, context=Work.context)
            yield one, cache(partial(estimate, one)) if found is None else partial(Estimate, *found)

    for (one, own), around in windows(with_estimates(), lambda pair: pair[0].position_mm):
        if one.guess is None:
            yield one
            continue
        around = [(one, own)] if alone else around
        indices, distance_mm = seen_slices(np.array([other.position_mm - one.position_mm for other, _ in around], "f"))
        yield replace(one, context=partial(_context, own, [around[index][1] for index in indices], distance_mm))


def side_by_side[Result](
    slices: Iterable[Work], job: Callable[[Work], Result], workers: Executor
) -> Iterator[tuple[Work, Result | None]]:
    """Each slice in order, with the result of `job` if it has a guess. Many of a slice's steps use only one core."""
    begun: deque[tuple[Work, Future[Result] | None]] = deque()

    def oldest() -> tuple[Work, Result | None]:
        one, result = begun.popleft()
        return one, result.result() if result else None

    for one in slices:
        begun.append((one, None if one.guess is None else workers.submit(job, one)))
        if len(begun) > _AHEAD:
            yield oldest()
    while begun:
        yield oldest()


def _context(own: Callable[[], Estimate], others: list[Callable[[], Estimate]], distance_mm: np.ndarray) -> Context:
    stacked = Estimate(*map(np.stack, zip(*(other() for other in others), strict=True)))
    return Context(own(), stacked, distance_mm.astype(np.float32))
