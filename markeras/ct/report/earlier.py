"""Evidence of format 1, which release 0.2.0 wrote. What it lacks is taken from the corrected series beside it."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from markeras.ct.files.series import Series, gaps, only_series
from markeras.ct.report.evidence import VERSION, Pictures, Record
from markeras.ct.report.identity import series_fields, slice_fields
from markeras.ct.report.recording import implant_fields
from markeras.ct.structures.implants import ImplantFinder
from markeras.errors import InputError
from markeras.io.atomic import whole_file

# Kept, so that later runs do not read the whole series again.
_COMPLETED = "series-completed.json"
# Positions were rounded to a micrometre in the record, and cut to 16 characters in the series.
_SAME_POSITION_MM = 0.01
_NO_NAMES = dict.fromkeys(["patient_name", "birth_date", "scan_date", "patient_position", "contrast_agent"], "")
_NO_SERIES: Record = {**_NO_NAMES, "orientation": None, "implants": None, "gaps": []}
_NEVER_KNOWN = {"metal_at_true_size": False, "uncertain_above_hu": None, "corrected_by": ""}
_NEVER_DONE: Record = {"structures": [], "marked_as_metal": [], "protected": []}
_NO_SLICE = {"image": None, "output_image": None, "phase": 0, "origin_mm": None, "uncertain_pixels": 0}


def completed(folder: Path, record: Record, output: Path) -> Record:
    """`record` with every field of the newest format. Its `version` stays, since its pictures do."""
    if record["version"] == VERSION:
        return record
    with suppress(FileNotFoundError, ValueError):
        return json.loads((folder / _COMPLETED).read_text("utf-8"))
    record = _NO_SERIES | _NEVER_KNOWN | _NEVER_DONE | record
    record["slices"] = [_NO_SLICE | one for one in record["slices"]]
    series = _same_series(output, record)
    if series is None:
        return record
    finder = ImplantFinder(series.slices)
    with Pictures(folder, record) as pictures:
        for index, (one, where) in enumerate(zip(record["slices"], series.slices, strict=True)):
            fields = slice_fields(where)
            one |= fields | {"image": None, "output_image": fields["image"]}
            if one["metal_pixels"]:
                picture = pictures.picture(index)
                finder.add(index, picture.before, picture.marks > 0)
    record |= series_fields(series) | {"gaps": gaps(series), "implants": list(map(implant_fields, finder.implants()))}
    with whole_file(folder / _COMPLETED) as partial:
        partial.write_text(json.dumps(record), "utf-8")
    return record


def _same_series(output: Path, record: Record) -> Series | None:
    """None if it has lost files, or is no longer the one that the record describes."""
    try:
        series = only_series(output)
    except InputError:
        return None
    first, recorded_mm = series.slices[0], [one["position_mm"] for one in record["slices"]]
    same = (
        (series.is_volume or first.patient_id == record["patient_id"])
        and (len(series.slices), *first.shape) == (len(recorded_mm), *record["shape"])
        and np.allclose([one.position_mm for one in series.slices], recorded_mm, rtol=0, atol=_SAME_POSITION_MM)
    )
    return series if same else None
