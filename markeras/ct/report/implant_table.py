"""The implants of a series on the pages. Small objects that share a name share a row."""

import json

from markeras.ct.report import wording
from markeras.ct.report.evidence import Record
from markeras.ct.report.markup import Markup, table, tag
from markeras.ct.structures.implants import SMALL_MM, SMALL_NAME

_HEADINGS = ["Object", "Volume", "Length", "Centre x, y, z (mm)", "Peak", "Largest in", "Remark"]
_FRAME = "Centres are in DICOM's patient coordinates: x runs to the patient's left, y to the back and z to the head."


def summary(record: Record) -> str:
    if record["implants"] is None:
        return "Not listed"
    large, small = _by_size(record)
    parts = [wording.count(len(some), noun) for some, noun in ((large, "object"), (small, "small object")) if some]
    return f"{wording.listing(parts)}, {wording.volume(_total_mm3(large + small))}" if parts else "None"


def implant_table(record: Record) -> list[Markup]:
    large, small = _by_size(record)
    rows = [_row(record, one, one["name"]) for one in large] + ([_shared_row(small)] if small else [])
    parts = [table(_HEADINGS, rows), tag("p", _FRAME, class_="quiet")]
    if small:
        each = (_row(record, one, f"Small object {number}") for number, one in enumerate(small, 1))
        parts.append(tag("details", tag("summary", "Each small object"), table(_HEADINGS, each), class_="screen"))
    return parts


def _by_size(record: Record) -> tuple[list[Record], list[Record]]:
    large = [one for one in record["implants"] if one["name"] != SMALL_NAME]
    return large, [one for one in record["implants"] if one["name"] == SMALL_NAME]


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


def _shared_row(small: list[Record]) -> list[object]:
    counts = {"clipped": "clipped", "possible_contrast": "may be contrast"}
    remarks = [f"{number} {words}" for flag, words in counts.items() if (number := sum(one[flag] for one in small))]
    return [
        _button(small[0], SMALL_NAME),
        f"{wording.volume(_total_mm3(small))} in all",
        f"under {SMALL_MM:g} mm",
        "",
        f"up to {max(one['peak_hu'] for one in small):,g} HU",
        "",
        ", ".join([wording.count(len(small), "small object"), *remarks]),
    ]
