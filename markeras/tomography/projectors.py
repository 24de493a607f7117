"""Projection, back-projection and FBP of batches of slices, for parallel and fan beams."""

import math
from collections.abc import Callable

import numpy as np
from keras import ops
from numpy.typing import ArrayLike
from scipy import fft

from markeras.backend import Tensor, compiled, jax_has_a_gpu, take_rows
from markeras.errors import InputError
from markeras.tomography.beam import Beam
from markeras.tomography.ramp import ramp_response

# Slices lie in the last axis, so that one index serves a whole vector register of them.
LANES = 16
_UNROLL = 8
# So many rays or pixels at a time stay in a CPU's cache, or keep a GPU busy.
_CPU_BLOCK, _GPU_BLOCK = 2**14, 2**18


def project(images: ArrayLike, beam: Beam, pixel_mm: float = 1.0) -> np.ndarray:
    """Project images, by Joseph's method.

    Parameters
    ----------
    images : array_like
        [..., rows, columns]. Any leading axes are a batch, which is fastest in multiples of 16.
    beam : Beam
        The views and the detector.
    pixel_mm : float, optional
        The size of the images' pixels.

    Returns
    -------
    numpy.ndarray
        Line integrals [..., views, channels], in the images' unit times mm.

    Examples
    --------
    >>> from markeras.tomography.beam import Beam
    >>> from markeras.tomography.projectors import project
    >>> sinogram = project(np.ones((16, 16)), Beam.parallel(views=32, channels=32), pixel_mm=1.0)
    >>> sinogram.shape, round(float(sinogram[0, 16]))
    ((32, 32), 16)
    """
    images = _as_stack(images, "images")
    rows, columns = images.shape[-2:]
    size = _round_up(max(rows, columns), _UNROLL)
    angle, distance_mm = beam.rays()
    cos, sin, distance = np.cos(angle), np.sin(angle), distance_mm / pixel_mm
    # A ray that is nearer the horizontal walks the rows of the transposed image.
    upright = np.abs(cos) >= np.abs(sin)
    major = np.where(upright, cos, -sin)
    slope = np.where(upright, sin, -cos) / major
    middle_across, middle_along = (np.where(upright, a - 1, b - 1) / 2 for a, b in ((columns, rows), (rows, columns)))
    start = distance / major - slope * middle_along + middle_across + 1
    block = _block(angle.size)
    rays = np.stack([start, slope, ~upright, pixel_mm / np.abs(major)]).reshape(4, -1).astype(np.float32)
    walk = ops.convert_to_tensor(np.pad(rays, [(0, 0), (0, -angle.size % block)]).reshape(4, -1, block).swapaxes(0, 1))
    return _in_lanes(lambda lanes: _walk_rays(lanes, walk, size=size), images, angle.shape)


def backproject(sinograms: ArrayLike, beam: Beam, shape: tuple[int, int], pixel_mm: float = 1.0) -> np.ndarray:
    """Smear each view along its rays, and sum the views.

    Parameters
    ----------
    sinograms : array_like
        [..., views, channels]. Any leading axes are a batch.
    beam : Beam
        The views and the detector.
    shape : pair of int
        The images' rows and columns.
    pixel_mm : float, optional
        The size of the images' pixels.

    Returns
    -------
    numpy.ndarray
        Images [..., rows, columns].

    Examples
    --------
    >>> from markeras.tomography.beam import Beam
    >>> from markeras.tomography.projectors import backproject
    >>> image = backproject(np.ones((32, 32)), Beam.parallel(views=32, channels=32), (16, 16))
    >>> np.allclose(image, 32)
    True
    """
    return _backproject(_as_sinograms(sinograms, beam), beam, shape, pixel_mm, weighted=False)


def fbp(
    sinograms: ArrayLike,
    beam: Beam,
    shape: tuple[int, int],
    pixel_mm: float = 1.0,
    *,
    window: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """Filtered back-projection of evenly spaced views: half a turn or a whole one, and a whole one for a fan beam.

    Parameters
    ----------
    sinograms : array_like
        [..., views, channels]. Any leading axes are a batch.
    beam : Beam
        The views and the detector.
    shape : pair of int
        The images' rows and columns.
    pixel_mm : float, optional
        The size of the images' pixels.
    window : callable, optional
        Takes frequencies in cycles per mm, and gives the gain that multiplies the ramp. It may give each sinogram its
        own gains, as [..., 1, frequencies].

    Returns
    -------
    numpy.ndarray
        Images [..., rows, columns], in the sinograms' unit per mm.

    Examples
    --------
    >>> from markeras.tomography.beam import Beam
    >>> from markeras.tomography.projectors import fbp, project
    >>> beam = Beam.parallel(views=32, channels=32)
    >>> image = fbp(project(np.ones((16, 16)), beam), beam, (16, 16))
    >>> round(float(image[8, 8]), 1)
    1.0
    """
    sinograms = _as_sinograms(sinograms, beam)
    _require_complete(beam)
    length = 2 * fft.next_fast_len(beam.channels, real=True)
    response = np.asarray(ramp_response(length)) * np.pi / (beam.views * beam.channel_mm)
    if window is not None:
        response = response * window(fft.rfftfreq(length, beam.channel_mm))
    obliquity = np.cos(np.arctan(beam.positions_mm / beam.source_mm)).astype(np.float32)
    responses = np.broadcast_to(response.astype(np.float32), (*sinograms.shape[:-2], 1, response.shape[-1]))
    filtered = np.empty_like(sinograms)
    # One at a time, to stay in the cache.
    for index in np.ndindex(sinograms.shape[:-2]):
        spectrum = fft.rfft(sinograms[index] * obliquity, length) * responses[index]
        filtered[index] = fft.irfft(spectrum, length)[:, : beam.channels]
    return _backproject(filtered, beam, shape, pixel_mm, weighted=True)


def _require_complete(beam: Beam) -> None:
    period = 2 * np.pi if math.isfinite(beam.source_mm) else np.pi
    steps = np.diff(beam.angles_rad)
    turns = abs(steps.mean()) * beam.views / period if steps.size else 0
    if round(turns) < 1 or abs(turns - round(turns)) > 1.5 / beam.views or np.ptp(steps) > 0.1 * abs(steps.mean()):
        raise InputError(f"fbp needs evenly spaced views over {np.degrees(period):.0f} degrees, or a multiple of that")


def _backproject(
    sinograms: np.ndarray, beam: Beam, shape: tuple[int, int], pixel_mm: float, *, weighted: bool
) -> np.ndarray:
    rows, columns = shape
    if beam.source_mm <= math.hypot(rows, columns) * pixel_mm / 2:
        raise InputError(f"source_mm must put the source outside the image; got {beam.source_mm}")
    angles = np.pad(beam.angles_rad, (0, -beam.views % _UNROLL))
    cos, sin = np.cos(angles), np.sin(angles)
    across, along = pixel_mm / beam.channel_mm, pixel_mm / beam.source_mm
    middle = np.full_like(cos, 1 - beam.positions_mm[0] / beam.channel_mm)
    views = ops.convert_to_tensor(
        np.stack([cos * across, -sin * across, sin * along, cos * along, middle], 1), "float32"
    )
    fan = math.isfinite(beam.source_mm)
    return _in_lanes(
        lambda lanes: _smear(lanes, views, rows=rows, columns=columns, fan=fan, weighted=weighted), sinograms, shape
    )


@compiled
def _walk_rays(images: Tensor, rays: Tensor, *, size: int) -> Tensor:
    lanes, rows, columns = images.shape
    blocks, _, block = rays.shape
    square = ops.pad(ops.transpose(images, (1, 2, 0)), [(0, size - rows), (0, size - columns), (0, 0)])
    table = _bordered(ops.concatenate([square, ops.transpose(square, (1, 0, 2))]))

    def walk_block(index: Tensor, sums: Tensor) -> Tensor:
        start, slope, transposed, step_mm = ops.unstack(rays[index])
        first_line = ops.cast(transposed, "int32") * size

        def add_line(line: Tensor, total: Tensor) -> Tensor:
            return total + _interpolate(table, first_line + line, start + slope * ops.cast(line, "float32"))

        total = _unrolled(size, add_line, ops.zeros((block, lanes))) * step_mm[:, None]
        return ops.slice_update(sums, [index * block, 0], total)

    return ops.transpose(ops.fori_loop(0, blocks, walk_block, ops.zeros((blocks * block, lanes))))


@compiled
def _smear(sinograms: Tensor, views: Tensor, *, rows: int, columns: int, fan: bool, weighted: bool) -> Tensor:
    lanes, count, _ = sinograms.shape
    table = _bordered(ops.pad(ops.transpose(sinograms, (1, 2, 0)), [(0, views.shape[0] - count), (0, 0), (0, 0)]))
    block = _block(rows * columns)
    blocks = -(-rows * columns // block)

    def smear_block(index: Tensor, sums: Tensor) -> Tensor:
        pixel = ops.minimum(index * block + ops.arange(block, dtype="int32"), rows * columns - 1)
        x = ops.cast(pixel % columns, "float32") - (columns - 1) / 2
        y = ops.cast(pixel // columns, "float32") - (rows - 1) / 2

        def add_view(view: Tensor, total: Tensor) -> Tensor:
            across_x, across_y, along_x, along_y, middle = ops.unstack(views[view])
            zoom: Tensor = 1 / (1 + x * along_x + y * along_y) if fan else 1.0
            values = _interpolate(table, view, (x * across_x + y * across_y) * zoom + middle)
            return total + (values * (zoom * zoom)[:, None] if fan and weighted else values)

        return ops.slice_update(
            sums, [index * block, 0], _unrolled(views.shape[0], add_view, ops.zeros((block, lanes)))
        )

    return ops.transpose(ops.fori_loop(0, blocks, smear_block, ops.zeros((blocks * block, lanes))))


def _block(count: int) -> int:
    return min(_GPU_BLOCK if jax_has_a_gpu() else _CPU_BLOCK, count)


def _bordered(lines: Tensor) -> Tensor:
    """Zeros at both ends of each line, for the positions that miss it."""
    return ops.pad(lines, [(0, 0), (1, 2), (0, 0)])


def _interpolate(table: Tensor, line: Tensor, position: Tensor) -> Tensor:
    _, width, lanes = table.shape
    position = ops.clip(position, 0.0, width - 2.0)
    whole = ops.floor(position)
    index = line * width + ops.cast(whole, "int32")
    flat = ops.reshape(table, (-1, lanes))
    before = take_rows(flat, index)
    return before + (position - whole)[:, None] * (take_rows(flat, index + 1) - before)


def _unrolled(count: int, step: Callable[[Tensor, Tensor], Tensor], total: Tensor) -> Tensor:
    def steps(group: Tensor, total: Tensor) -> Tensor:
        for offset in range(_UNROLL):
            total = step(group * _UNROLL + offset, total)
        return total

    return ops.fori_loop(0, count // _UNROLL, steps, total)


def _in_lanes(kernel: Callable[[Tensor], Tensor], stack: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Run `kernel` on full groups of slices, so that a last, smaller group compiles nothing new."""
    flat = stack.reshape(-1, *stack.shape[-2:])
    lanes = 1 if len(flat) <= 2 else LANES
    result = np.empty((len(flat), math.prod(shape)), np.float32)
    for first in range(0, len(flat), lanes):
        group = flat[first : first + lanes]
        full = np.pad(group, [(0, lanes - len(group)), (0, 0), (0, 0)]) if len(group) < lanes else group
        result[first : first + lanes] = np.asarray(kernel(ops.convert_to_tensor(full)))[: len(group), : result.shape[1]]
    return result.reshape(*stack.shape[:-2], *shape)


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _as_stack(values: ArrayLike, name: str) -> np.ndarray:
    stack = np.asarray(values, np.float32)
    if stack.ndim < 2 or 0 in stack.shape[-2:]:
        raise InputError(f"{name} must have at least two axes, none empty; got shape {stack.shape}")
    return stack


def _as_sinograms(values: ArrayLike, beam: Beam) -> np.ndarray:
    stack = _as_stack(values, "sinograms")
    if stack.shape[-2:] != (beam.views, beam.channels):
        raise InputError(f"sinograms must end in the beam's {(beam.views, beam.channels)}; got shape {stack.shape}")
    return stack
