"""The name of a corrected series."""

import hashlib
import re
from pathlib import Path

from markeras import __version__
from markeras.ct.correction.corrector import Corrector
from markeras.ct.files.series import Series
from markeras.ct.files.volumes.slices import output_suffix
from markeras.ct.marks import Marked
from markeras.errors import blaming

OUTPUT_NAME = re.compile(r".*MAR_[0-9a-f]{10}(\.nii(\.gz)?|\.nrrd|\.mha)?")


def output_name(series: Series, structure_sets: list[Path], corrector: Corrector, marked: Marked) -> str:
    """Readable, and different whenever the files or the correction differ, so that a re-run can trust it."""
    digest = hashlib.sha256(repr((__version__, corrector.method, corrector.weights_sha256, series.part)).encode())
    digest.update(repr(series.path.resolve() if series.is_volume else [one.key for one in series.slices]).encode())
    digest.update(repr((marked.metal, marked.protect)).encode() if marked else b"")
    for path in [*series.files(), *structure_sets, *marked.files()]:
        with blaming(path, "cannot be read"):
            status = path.stat()
        digest.update(f"{status.st_size} {status.st_mtime_ns},".encode())
    if series.is_volume:
        words = series.slices[0].patient_id.split("/")[-2:]
        suffix = output_suffix(series.path)
    else:
        words, suffix = (
            [series.slices[0].patient_id, series.number, series.description, series.part.replace("/", "of")],
            "",
        )
    readable = (re.sub(r"\W+", "-", word).encode()[:40].decode(errors="ignore").strip("-") for word in words)
    return "_".join([*filter(None, readable), "MAR", digest.hexdigest()[:10]]) + suffix
