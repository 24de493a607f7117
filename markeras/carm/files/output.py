"""An output that one run has to itself."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from markeras.io.atomic import PARTIAL_PREFIX, claimed, whole_folder


@contextmanager
def sole_writer(out: Path) -> Iterator[None]:
    """Refuse a second run into `out`, which would share this one's partial files."""
    out = out.resolve()
    claim = out.with_name(f"{PARTIAL_PREFIX}claim-{out.name}")
    with claimed(claim):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows keeps a file that is open
                (claim / "lock").unlink()
                claim.rmdir()


@contextmanager
def own_folder(out: Path) -> Iterator[Path]:
    """As `whole_folder`, for one run at a time."""
    with sole_writer(out), whole_folder(out) as folder:
        yield folder
