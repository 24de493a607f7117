"""One series' page, to review on the screen and to print for the patient's file. It holds no other series."""

import base64
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from markeras.ct.report import findings, wording
from markeras.ct.report.chart import chart
from markeras.ct.report.evidence import Pictures, Record
from markeras.ct.report.implant_table import implant_table, summary
from markeras.ct.report.markup import Markup, asset, bullets, caution, data, section, tag, write_page

PAGE = "report.html"
# Browsers open a page of this size in seconds. Past it, the pictures of the least changed slices are left out.
MAX_PICTURE_BYTES = 150_000_000
_KEY_IMPLANTS = 2
_STYLES = ["page.css", "viewer.css", "print.css"]
_SCRIPTS = ["unpack.js", "stack.js", "paint.js", "view.js", "readout.js", "pointer.js", "controls.js", "main.js"]
_CHART_KEY = (
    "Wide blue bars show the mean absolute change in the body without its metal, and narrow orange bars the mean "
    "signed change. The marks below them are the slices with metal."
)


def write_series_page(folder: Path, record: Record) -> None:
    title = f"{wording.patient(record)} · {wording.series(record)} · metal artifact reduction"
    with Pictures(folder, record) as pictures:
        write_page(folder / PAGE, title, _STYLES, _body(record, pictures))


def _body(record: Record, pictures: Pictures) -> Iterator[Markup]:
    keys = _key_pictures(record, pictures)
    shown = _pictures_that_fit(record, pictures.sizes(), {key["voxel"][0] for key in keys})
    yield _header(record)
    yield tag("main", asset("viewer.html"), *_sections(record, shown), caution())
    yield data("series", _for_the_script(record) | {"pictured": shown, "keys": keys})
    for index in shown:
        encoded = Markup(base64.b64encode(pictures.packed(index)).decode())
        yield tag("script", encoded, type="text/plain", id=f"picture-{index}")
    yield tag("script", asset(*_SCRIPTS))


def _header(record: Record) -> Markup:
    dates = [f"{word} {record[key]}" for word, key in (("born", "birth_date"), ("scanned", "scan_date")) if record[key]]
    warned = len(findings.warnings(record))
    label = f"{wording.count(warned, 'warning')}, and what to check" if warned else "What to check"
    link = tag("a", label, href="#checks", class_="screen warning" if warned else "screen")
    line = tag("p", " · ".join([*dates, wording.series(record)]))
    return tag("header", tag("div", tag("h1", wording.patient(record)), line, link))


def _sections(record: Record, shown: list[int]) -> Iterator[Markup]:
    notes = findings.notes(record)
    if left_out := record["slices_changed"] - sum(record["slices"][index]["changed_pixels"] > 0 for index in shown):
        notes.append(f"This page has no room for {left_out} of the changed slices. Review those in another viewer.")
    yield tag("p", "Review of a CT series after metal artifact reduction", class_="paper title")
    warnings = findings.warnings(record)
    warned = bullets(map(" ".join, warnings.items()), class_="warning") if warnings else None
    yield section("checks", "What to check", warned, bullets(findings.checks(record) + notes))
    if record["implants"]:
        yield section("implants", "Implants", *implant_table(record))
    yield section("facts", "Record", _facts(record))
    yield asset("key-pictures.html")
    if record["slices_changed"]:
        yield section("chart", "Change by slice", tag("p", _CHART_KEY, class_="quiet"), chart(record))
    yield asset("decision.html")


def _facts(record: Record) -> Markup:
    pixel_mm = " x ".join(f"{mm:.4g}" for mm in record["pixel_mm"])
    facts = {
        "Patient": wording.patient(record),
        "Position": record["patient_position"],
        "Source": f"{wording.series(record)}, from {record['input']}",
        "Source series UID": record["source_series_uid"],
        "Corrected series": record["output"],
        "Corrected series UID": record["series_uid"],
        "Structure sets": ", ".join(record["structure_sets"]),
        "Contours added": ", ".join(record["structures"]),
        "Marked as metal by the user": ", ".join(record["marked_as_metal"]),
        "Protected by the user": ", ".join(record["protected"]),
        "Grid": f"{record['shape'][0]} x {record['shape'][1]} pixels of {pixel_mm} mm",
        "Metal": f"{summary(record)}, in {wording.count(record['slices_with_metal'], 'slice')}"
        if record["slices_with_metal"]
        else "None",
        "Changed": wording.changed(record),
        "Method": f"{record['method']}, markeras {record['markeras']}",
        "Weights, SHA-256": record["weights_sha256"] or "This method has no weights.",
        "Written": record["written"].replace("T", " "),
    }
    return tag("dl", *(part for name, value in facts.items() if value for part in (tag("dt", name), tag("dd", value))))


def _key_pictures(record: Record, pictures: Pictures) -> list[Record]:
    """The places that the printed record shows. The viewer opens on the first."""
    implants = (record["implants"] or [])[:_KEY_IMPLANTS]
    places = [(one["voxel"], f"Through {one['name']}") for one in implants]
    middle = [side // 2 for side in record["shape"]]
    if record["slices_with_metal"] and not implants:
        index = findings.most(record, "metal_pixels")
        pixels = np.argwhere(pictures.metal(index))
        places.append(([index, *pixels[len(pixels) // 2].tolist()], "The most metal"))
    for figure, reason in (("mean_abs_change_hu", "The greatest change"), ("uncertain_pixels", "The most uncertain")):
        if record["slices"][index := findings.most(record, figure)][figure]:
            places.append(([index, *middle], reason))
    if not places:
        pictured = sorted(pictures.sizes())
        places.append(([pictured[len(pictured) // 2], *middle], "Unchanged"))
    keys: dict[int, Record] = {}
    for voxel, reason in places:
        keys.setdefault(voxel[0], {"voxel": voxel, "reason": reason})
    return list(keys.values())


def _pictures_that_fit(record: Record, sizes: dict[int, int], keys: set[int]) -> list[int]:
    slices, shown, total = record["slices"], [], 0
    for index in sorted(sizes, key=lambda index: (index not in keys, -slices[index]["mean_abs_change_hu"])):
        # However well a corrected slice packs, the browser has to hold all of its pixels.
        total += max(sizes[index], math.prod(record["shape"]) if slices[index]["changed_pixels"] else 0)
        if total <= MAX_PICTURE_BYTES or index in keys:
            shown.append(index)
    return sorted(shown)


def _for_the_script(record: Record) -> Record:
    kept = ("position_mm", "origin_mm", "phase", "source", "changed_pixels", "mean_abs_change_hu")
    return {key: record[key] for key in ("shape", "pixel_mm", "orientation")} | {
        "corrected": findings.was_corrected(record),
        "estimates_error": record["uncertain_above_hu"] is not None,
        "slices": [
            {key: one[key] for key in kept} | {"name": wording.image(record, index)}
            for index, one in enumerate(record["slices"])
        ],
    }
