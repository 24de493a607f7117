"""The implants of a series on the pages. Objects that share a name share a row."""

import json

from markeras.ct.report import wording
from markeras.ct.report.evidence import Record
from markeras.ct.report.markup import Markup, table, tag
from markeras.ct.structures.implants import CONTRAST_NAME, SMALL_NAME

_HEADINGS = ["Object", "Volume", "Length", "Centre x, y, z (mm)", "Peak", "Largest in", "Remark"]
_NOUNS = {SMALL_NAME: "small object", CONTRAST_NAME: "doubtful object"}
_FRAME = "Centres are in DICOM's patient coordinates: x runs to the patient's left, y to the back and z to the head."


def summary(record: Record) -> str:
    if record["implants"] is None:
        return "Not listed"
    parts = [wording.count(len(some), _NOUNS.get(name, "object")) for name, some in _grouped(record).items() if some]
    return f"{wording.listing(parts)}, {wording.volume(_total_mm3(record['implants']))}" if parts else "None"


def implant_table(record: Record) -> list[Markup]:
    groups = _grouped(record)
    rows, details = [_row(record, one, one["name"]) for one in groups.pop("")], []
    for name, some in groups.items():
        if some:
            rows.append(_shared_row(name, some))
            each = (_row(record, one, f"{_NOUNS[name].capitalize()} {at}") for at, one in enumerate(some, 1))
            heading = tag("summary", f"Each {_NOUNS[name]}")
            details.append(tag("details", heading, table(_HEADINGS, each), class_="screen"))
    return [table(_HEADINGS, rows), tag("p", _FRAME, class_="quiet"), *details]


def _grouped(record: Record) -> dict[str, list[Record]]:
    """By the name that they share, and under "" those with a name of their own."""
    own = [one for one in record["implants"] if one["name"] not in _NOUNS]
    return {"": own} | {name: [one for one in record["implants"] if one["name"] == name] for name in _NOUNS}


def _total_mm3(implants: list[Record]) -> float | None:
    volumes = [one["volume_mm3"] for one in implants]
    return None if None in volumes else sum(volumes)


def _button(implant: Record, label: str) -> Markup:
    return tag("button", label, type="button", data_voxel=json.dumps(implant["voxel"]))


def _row(record: Record, one: Record, label: str) -> list[object]:
    remark = "May be contrast" if one["possible_contrast"] else "Clipped" if one["clipped"] else ""
    return [
        _button(one, label),
        wording.volume(one["volume_mm3"]),
        f"{one['length_mm']:.0f} mm",
        ", ".join(f"{mm:z.1f}" for mm in one["centre_mm"]),
        f"{one['peak_hu']:,g} HU",
        wording.image(record, one["voxel"][0]),
        remark,
    ]


def _shared_row(name: str, some: list[Record]) -> list[object]:
    counts = {"clipped": "clipped", "possible_contrast": "may be contrast"}
    remarks = [f"{number} {words}" for flag, words in counts.items() if (number := sum(one[flag] for one in some))]
    return [
        _button(some[0], name),
        f"{wording.volume(_total_mm3(some))} in all",
        f"up to {max(one['length_mm'] for one in some):.0f} mm",
        "",
        f"up to {max(one['peak_hu'] for one in some):,g} HU",
        "",
        ", ".join([wording.count(len(some), _NOUNS[name]), *remarks]),
    ]
