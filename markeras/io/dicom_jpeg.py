"""A pydicom decoder plug-in for JPEG, JPEG-LS and JPEG 2000, on imagecodecs.

pydicom's own need a package for each. Of its two for lossless JPEG, one is GPL, and GDCM refuses 12-bit JPEG and ends
the whole process on some damaged files. RLE needs no package.
"""

import struct

from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

_NAME = "imagecodecs"
_CODECS = (
    dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8_decode")
    | dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode")
    | dict.fromkeys(
        (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k_decode"
    )
)
DECODER_DEPENDENCIES = dict.fromkeys(_CODECS, (_NAME,))
_END_OF_IMAGE, _JPEG_2000_START = b"\xff\xd9", b"\xff\x4f\xff\x51"


def plugin_for(syntax: uid.UID) -> str:
    """The `decoding_plugin` to ask pydicom for. Unasked, it would try GDCM first wherever that is installed."""
    return _NAME if syntax in _CODECS else ""


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    import imagecodecs

    codec, shape = _CODECS[runner.transfer_syntax], (runner.rows, runner.columns)
    # libjpeg would fill the rest with grey.
    if codec == "jpeg8_decode" and _END_OF_IMAGE not in frame:
        raise ValueError("the compressed image is cut short")
    # The header's size bounds the work. OpenJPEG decodes before it looks at `out`.
    if codec == "jpeg2k_decode":
        right, bottom, left, top = struct.unpack_from(">4L", frame, frame.index(_JPEG_2000_START) + 8)
        _check_shape((bottom - top, right - left), shape)
    itemsize = runner.bits_allocated // 8
    room = bytearray(shape[0] * shape[1] * runner.samples_per_pixel * max(itemsize, 2))
    values = getattr(imagecodecs, codec)(frame, out=room)
    _check_shape(values.shape[:2], shape)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
        if runner.photometric_interpretation != "YBR_FULL" or codec == "jpeg8_decode":
            runner.set_option("photometric_interpretation", "RGB")
    return values.astype(f"<{values.dtype.kind}{itemsize}", copy=False).tobytes()


def _check_shape(found: tuple[int, ...], declared: tuple[int, int]) -> None:
    if found != declared:
        raise ValueError(f"the compressed image has {found} pixels, and the header says {declared}")


def register() -> None:
    for syntax in _CODECS:
        get_decoder(syntax).add_plugin(_NAME, (__name__, decode_frame.__name__))
