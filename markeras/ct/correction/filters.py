"""Small filters on single images, as shifted sums: they compile at once, and for any size."""

from collections.abc import Callable, Sequence
from functools import reduce

from keras import ops

from markeras.backend import Tensor

BINOMIAL_3 = (1 / 4, 1 / 2, 1 / 4)
BINOMIAL_5 = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)


def blur(image: Tensor, taps: Sequence[float]) -> Tensor:
    return _separable(image, len(taps), lambda shifts: sum(tap * s for tap, s in zip(taps, shifts, strict=True)))


def dilate(image: Tensor, radius: int) -> Tensor:
    """The greatest value in a square about each pixel."""
    return _separable(image, 2 * radius + 1, lambda shifts: reduce(ops.maximum, shifts))


def connected(seeds: Tensor, region: Tensor) -> Tensor:
    """The pixels of `region` that are joined to `seeds` through it."""
    allowed = ops.cast(region, "uint8")

    def grow(reached: Tensor, growing: Tensor) -> tuple[Tensor, Tensor]:
        wider = ops.reshape(ops.minimum(dilate(reached, 1), allowed), ops.shape(reached))
        return wider, ops.any(ops.not_equal(wider, reached))

    start = (ops.cast(seeds, "uint8"), ops.any(seeds))
    return ops.cast(ops.while_loop(lambda _, growing: growing, grow, start)[0], "bool")


def halve(image: Tensor, combine: Callable[[Tensor, Tensor], Tensor] = lambda a, b: (a + b) / 2) -> Tensor:
    """Bin the last two axes, which are even, by two."""
    rows = combine(image[..., ::2, :], image[..., 1::2, :])
    return combine(rows[..., ::2], rows[..., 1::2])


def double(image: Tensor) -> Tensor:
    """Bilinear enlargement by two."""
    rows, columns = ops.shape(image)
    return ops.image.resize(image[:, :, None], (2 * rows, 2 * columns))[:, :, 0]


def on_a_square(image: Tensor, multiple: int, fill: float = 0.0) -> Tensor:
    """The image in the middle of a square whose side is a `multiple`."""
    rows, columns = ops.shape(image)
    size = max(rows, columns) if isinstance(rows + columns, int) else ops.maximum(rows, columns)
    size += -size % multiple
    top, left = (size - rows) // 2, (size - columns) // 2
    return ops.pad(image, [(top, size - rows - top), (left, size - columns - left)], constant_values=fill)


def off_the_square(square: Tensor, like: Tensor) -> Tensor:
    (rows, columns), size = ops.shape(like), ops.shape(square)[0]
    top, left = (size - rows) // 2, (size - columns) // 2
    return square[top : top + rows, left : left + columns]


def _separable(image: Tensor, width: int, combine: Callable[[list[Tensor]], Tensor]) -> Tensor:
    rows, columns = ops.shape(image)
    padded = ops.pad(image, [(width // 2,) * 2] * 2, mode="symmetric")
    down = combine([padded[shift : shift + rows] for shift in range(width)])
    return combine([down[:, shift : shift + columns] for shift in range(width)])
