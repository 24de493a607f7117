"""Which other slices a slice looks at. The rule takes its array library as `xp`, as those of `screen` do."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

REACH_MM = 10.0
# Of slices that are thinner than any scanner's, no more than this many on each side are held.
MOST_EACH_SIDE = 40
# On each side, the slices nearest to these distances are seen. They are a little odd, so that no usual spacing ties.
_WANTED_MM = (0.0, 4.03, 8.03)
SEEN_EACH_SIDE = len(_WANTED_MM)
_ROUNDING_MM = 0.01


class Estimate(NamedTuple):
    """What a pass at half size makes of a slice: its tissue in HU, the expected error, and the chance of metal."""

    tissue: Any
    error: Any
    metal: Any


class Context(NamedTuple):
    """The last pass's estimate of a slice, and those of the slices that it sees, stacked, below and then above it."""

    own: Estimate
    others: Estimate
    distance_mm: Any  # of each of the others, or 0 where there is none


def within_reach(offset_mm: Any, reach_mm: float = REACH_MM) -> Any:
    return abs(offset_mm) <= reach_mm + _ROUNDING_MM


def seen_slices(offsets_mm: Any, xp: ModuleType = np) -> tuple[Any, Any]:
    """The indices and the distances for a `Context`, among slices at these offsets, its own included."""
    side = xp.array([-1.0] * SEEN_EACH_SIDE + [1.0] * SEEN_EACH_SIDE, "float32")[:, None]
    distance_mm = side * offsets_mm
    usable = (distance_mm > _ROUNDING_MM) & within_reach(distance_mm)
    miss_mm = xp.abs(distance_mm - xp.array(_WANTED_MM * 2, "float32")[:, None])
    indices = xp.argmin(xp.where(usable, miss_mm, 1e3 + xp.abs(distance_mm)), axis=1)
    return indices, xp.where(xp.any(usable, axis=1), xp.abs(xp.take(offsets_mm, indices)), 0.0)


def windows[Item](items: Iterable[Item], position_mm: Callable[[Item], float]) -> Iterator[tuple[Item, list[Item]]]:
    """Each of the items, which come in order of position, with all that are within reach of it, itself included."""
    passed: deque[Item] = deque(maxlen=MOST_EACH_SIDE)
    waiting: deque[Item] = deque()

    def near(one: Item, other: Item) -> bool:
        return within_reach(position_mm(other) - position_mm(one))

    def release() -> tuple[Item, list[Item]]:
        one = waiting[0]
        while passed and not near(one, passed[0]):
            passed.popleft()
        around = [*passed, *waiting]
        passed.append(waiting.popleft())
        return one, around

    for item in items:
        while waiting and (len(waiting) > MOST_EACH_SIDE or not near(waiting[0], item)):
            yield release()
        waiting.append(item)
    while waiting:
        yield release()
