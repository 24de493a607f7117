"""The error that users can act on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the file or argument, and the cause."""


@contextmanager
def blaming(path: Path, cause: str) -> Iterator[None]:
    """Give a parser's failure one line. pydicom, nibabel and the codecs pass on whatever struct or zlib raise."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: {cause} ({' '.join(str(error).split())[:200] or type(error).__name__})") from error


def check_version(kind: str, version: object, newest: int, path: Path | None = None) -> int:
    """The version of a stored format, which must be one that this release reads."""
    where = f"{path}: " if path else ""
    if type(version) is not int or version < 1:
        raise InputError(f"{where}expected version = {newest} of the {kind} format; got {version!r}")
    if version > newest:
        raise InputError(f"{where}{kind} format {version} needs a newer markeras")
    return version
