"""Find the pixels outside the reconstructed field. Headers are often wrong about them, so the pixels decide.

The rules take their array library as `xp`, so that an exported model decides as the library does.
"""

from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from markeras.constants import HU_RANGE

BELOW_AIR_HU = -1100
_NOISY_AIR_HU = (BELOW_AIR_HU, -900)


def find_padding(hu: np.ndarray, declared_hu: tuple[float, float] | None = None) -> np.ndarray:
    """The padding mask of one slice. `declared_hu` is the header's range, believed only where the pixels agree."""
    padding = evident_padding(hu)
    if declared_hu is not None and not _NOISY_AIR_HU[0] <= declared_hu[1] <= _NOISY_AIR_HU[1]:
        low, high = declared_hu
        if high < BELOW_AIR_HU:
            padding |= (hu >= low) & (hu <= high)
        elif sum(low <= corner <= high for corner in _corners(hu, np)) >= 2:
            padding |= _reaching_a_side((hu >= low) & (hu <= high), np)
    return padding


def evident_padding(hu: Any, xp: ModuleType = np) -> Any:
    """The padding that the pixels show by themselves."""
    cond = getattr(xp, "cond", _cond)
    corners = _corners(hu, xp)
    lowest = xp.min(corners)

    def below_air() -> Any:
        # Halfway to air, because lossy compression blurs the value.
        return _reaching_a_side(hu < (lowest + BELOW_AIR_HU) / 2, xp)

    def constant_corners() -> Any:
        """Padding whose value real pixels may share. A clipped dark streak must not pass for it, hence the circle."""
        value = corners[xp.argmax(xp.count_nonzero(corners[:, None] == corners, axis=1))]
        outside, clear_of_the_rim = (_cached_circle if xp is np else _outside_circle)(xp.shape(hu), xp)
        same = hu == value
        filled = 50 * xp.count_nonzero(same & clear_of_the_rim) >= 49 * xp.count_nonzero(clear_of_the_rim)
        return cond(
            filled & (value >= HU_RANGE[1]), lambda: _reaching_a_side(same, xp), lambda: same & outside & filled
        )

    return cond(lowest < BELOW_AIR_HU, below_air, constant_corners)


def _cond(condition: bool, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return then() if condition else otherwise()


def _corners(hu: Any, xp: ModuleType) -> Any:
    return xp.stack([hu[0, 0], hu[0, -1], hu[-1, 0], hu[-1, -1]])


def _outside_circle(shape: tuple[Any, Any], xp: ModuleType) -> tuple[Any, Any]:
    y, x = (xp.arange(count, dtype="float32") for count in shape)
    last_y, last_x = y[-1], x[-1]
    beyond = xp.sqrt((y[:, None] - last_y / 2) ** 2 + (x - last_x / 2) ** 2) - (xp.maximum(last_y, last_x) + 1) / 2
    return beyond > -1, beyond > 2


_cached_circle = lru_cache(maxsize=4)(_outside_circle)


def _reaching_a_side(candidates: Any, xp: ModuleType) -> Any:
    """The field is convex, so in each row padding runs in from the left or the right without a break."""
    columns = xp.arange(xp.shape(candidates)[1], dtype="int32")
    before, after = (xp.take(columns, xp.argmin(side, axis=1)) for side in (candidates, candidates[:, ::-1]))
    return (columns < before[:, None]) | (columns > columns[-1] - after[:, None]) | xp.all(candidates, 1, keepdims=True)
