"""A slice before and after correction as bytes, without loss. assets/unpack.js reads the same layout."""

import zlib
from typing import NamedTuple

import numpy as np

# The bits of a pixel's marks.
METAL, UNCERTAIN = 1, 2
_REDUCED_PIXELS = 256
_TYPES = {2: "<i2", 4: "<f4"}


class Picture(NamedTuple):
    before: np.ndarray
    after: np.ndarray
    marks: np.ndarray
    step: int = 1  # it holds every so many rows and columns of the slice


def plain(hu: np.ndarray, *, reduced: bool) -> Picture:
    """Of a slice that was left as it came."""
    step = _reduced_step(hu.shape) if reduced else 1
    kept = hu[::step, ::step]
    return Picture(kept, kept, np.zeros(kept.shape, np.uint8), step)


def _reduced_step(shape: tuple[int, ...]) -> int:
    return -(-max(shape) // _REDUCED_PIXELS)


def pack(picture: Picture) -> bytes:
    """Deflated: rows, columns, bytes a value and step as uint16, then two images, then the marks.

    Values are int16 if that holds them all, and else float32. Their bits are taken as unsigned numbers. The images are
    those before, and after minus before, as steps along each row, with all first bytes ahead of all second bytes.
    """
    values = np.stack([picture.before, picture.after]).astype("<f4")
    whole = values.clip(-32768, 32767).astype("<i2")
    values = whole if np.array_equal(whole, values) else values
    bits = values.view(f"<u{values.itemsize}")
    bits[1] -= bits[0]
    steps = np.diff(bits, prepend=bits.dtype.type(0))
    planes = steps.view(np.uint8).reshape(2, -1, values.itemsize).transpose(0, 2, 1)
    header = np.array([*picture.marks.shape, values.itemsize, picture.step], "<u2")
    deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return deflate.compress(header.tobytes() + planes.tobytes() + picture.marks.tobytes()) + deflate.flush()


def unpack(packed: bytes, version: int, shape: tuple[int, ...]) -> Picture:
    """`shape` is the whole slice's. Version 1 has only rows and columns in its header, and int16 values."""
    data = zlib.decompress(packed)
    header = np.frombuffer(data, "<u2", 2 if version == 1 else 4).tolist()
    rows, columns, size, step = header if version > 1 else (*header, 2, 1)
    if (rows, columns) != tuple(shape):
        step = _reduced_step(shape)
    body = np.frombuffer(data, np.uint8, offset=2 * len(header))
    planes = body[: -rows * columns].reshape(2, size, -1).transpose(0, 2, 1)
    steps = np.ascontiguousarray(planes).view(f"<u{size}").reshape(2, rows, columns)
    bits = steps.cumsum(2, steps.dtype).cumsum(0, steps.dtype)
    before, after = bits.view(_TYPES[size]).astype(np.float32)
    return Picture(before, after, body[-rows * columns :].reshape(rows, columns), step)
