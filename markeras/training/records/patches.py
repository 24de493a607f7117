"""Random square patches of an example, each in one of its eight orientations."""

from collections.abc import Callable, Mapping

from keras import ops

from markeras.backend import Tensor, take_rows

type Images = Mapping[str, Tensor]
# Gives the odds that a patch is centred on each pixel of an example.
type Focus = Callable[[Images], Tensor]

DRAWS = 6
_CELL = 4


def crop_patches(
    example: Images, draws: Tensor, *, size: int, focus: Focus | None = None, filled: Tensor | None = None
) -> Tensor:
    """Patches [count, size, size, images], placed by uniform `draws` [count, DRAWS].

    An example that is smaller than a patch repeats its edge, and a number fills its patch. Of images that are padded,
    `filled` gives the rows and the columns that count.
    """
    images = {name: image for name, image in example.items() if len(image.shape)}
    rows, columns = ops.shape(next(iter(images.values())))
    height, width = (rows, columns) if filled is None else filled
    coarse = {name: ops.cast(image[::_CELL, ::_CELL], "float32") for name, image in images.items()}
    odds = (focus(coarse) if focus else ops.ones_like(next(iter(coarse.values())))) + 1e-6
    if filled is not None:
        odds *= (ops.arange(0, rows, _CELL) < height)[:, None] & (ops.arange(0, columns, _CELL) < width)
    cumulative = ops.cumsum(ops.reshape(odds, (-1,)))
    cell = ops.cast(ops.searchsorted(cumulative, draws[:, 0] * cumulative[-1]), "int32")
    cells_across = ops.shape(odds)[1]

    def lines(cell: Tensor, count: Tensor, jitter: Tensor, flip: Tensor) -> Tensor:
        centre = cell * _CELL + ops.cast(jitter * _CELL, "int32")
        start = ops.clip(centre - size // 2, 0, ops.maximum(count - size, 0))
        step = ops.arange(size, dtype="int32")
        return ops.minimum(start[:, None] + ops.where(flip[:, None] < 0.5, step, size - 1 - step), count - 1)

    down = lines(cell // cells_across, height, draws[:, 1], draws[:, 2]) * columns
    across = lines(cell % cells_across, width, draws[:, 3], draws[:, 4])
    upright = draws[:, 5:] < 0.5
    index = ops.where(upright, down, across)[:, :, None] + ops.where(upright, across, down)[:, None, :]
    pixels = [ops.broadcast_to(ops.cast(image, "float32"), (rows, columns)) for image in example.values()]
    return take_rows(ops.stack([ops.reshape(image, (-1,)) for image in pixels], -1), index)
