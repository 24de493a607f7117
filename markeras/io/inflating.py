"""Look through deflated data in little memory, and no further than a header can justify."""

import zlib
from collections.abc import Iterator
from typing import BinaryIO

RAW, ZLIB_OR_GZIP = -zlib.MAX_WBITS, zlib.MAX_WBITS | 32
_CHUNK_BYTES = 2**20


def inflated(file: BinaryIO, wrapper: int, limit: int) -> Iterator[bytes]:
    """The stream that starts here, in pieces, up to `limit` bytes. Raises if it is cut or fails its checksum."""
    stream = zlib.decompressobj(wrapper)
    while limit > 0 and not stream.eof:
        packed = stream.unconsumed_tail or file.read(_CHUNK_BYTES)
        piece = stream.decompress(packed, min(limit, _CHUNK_BYTES))
        if not (packed or piece or stream.eof):
            raise ValueError("the compressed data is cut short")
        limit -= len(piece)
        yield piece
