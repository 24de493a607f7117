"""The report on a folder of corrected series: a page that lists them and leads to each one's own, and the JSON."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from markeras import __version__
from markeras.ct.report import earlier, findings, wording
from markeras.ct.report.evidence import VERSION, Record
from markeras.ct.report.implant_table import summary
from markeras.ct.report.markup import Markup, bullets, caution, section, table, tag, write_page
from markeras.ct.report.series_page import PAGE, write_series_page
from markeras.io.atomic import whole_file

HTML, JSON = "markeras-report.html", "markeras-report.json"
_TITLE = "Metal artifact reduction"
_HEADINGS = ["Patient", "Scanned", "Series", "Implants", "Changed", "Corrected", "Warnings"]


def write_report(out: Path, stored: dict[Path, Record], refused: list[str], not_ct: list[str]) -> None:
    """`stored` are the series' records by the folder of their evidence. A series that has its page keeps it."""
    records = {folder: earlier.completed(folder, record, out / folder.name) for folder, record in stored.items()}
    for folder, record in records.items():
        if not (folder / PAGE).exists():
            write_series_page(folder, record)
    pages = {(folder / PAGE).relative_to(out).as_posix(): record for folder, record in records.items()}
    series = [record | {"page": page} for page, record in pages.items()]
    report = {"version": VERSION, "markeras": __version__, "series": series, "refused": refused, "not_ct": not_ct}
    with whole_file(out / JSON) as partial:
        partial.write_text(json.dumps(report), "utf-8")
    write_page(out / HTML, _TITLE, ["page.css"], [tag("main", *_body(series, refused, not_ct))])


def _body(series: list[Record], refused: list[str], not_ct: list[str]) -> Iterator[Markup]:
    changed = sum(one["slices_changed"] > 0 for one in series)
    yield tag("h1", _TITLE)
    yield tag("p", f"This folder holds {len(series)} series, and the correction changed {changed} of them.")
    if refused:
        yield section("refused", "Left out by the last run", bullets(refused, class_="warning"))
    if series:
        advice = tag("p", "Open a series to review it, and to print its record.", class_="quiet")
        yield section("series", "Series", advice, table(_HEADINGS, map(_row, series)))
    if not_ct:
        heading = tag("summary", f"The last run passed over {wording.count(len(not_ct), 'other file')}")
        yield tag("details", heading, bullets(not_ct), id="not-ct")
    yield caution()


def _row(record: Record) -> list[object]:
    warnings = findings.warnings(record)
    return [
        wording.patient(record),
        record["scan_date"] or "Not given",
        tag("a", wording.series(record), href=quote(os.fsencode(record["page"]))),
        summary(record),
        wording.changed(record),
        f"{record['written'][:16].replace('T', ' ')}, {record['method']}",
        bullets(warnings, class_="warning") if warnings else "None",
    ]
