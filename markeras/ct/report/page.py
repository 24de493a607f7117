"""One self-contained HTML page, and the same figures as JSON, for the corrected series in a folder."""

import base64
import json
from importlib.resources import files
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from markeras import __version__
from markeras.ct.report.evidence import PICTURES, VERSION
from markeras.io.atomic import whole_file

HTML, JSON = "markeras-report.html", "markeras-report.json"
# Browsers open a page of this size in seconds. Past it, the pictures of the least changed slices are left out.
MAX_PICTURE_BYTES = 150_000_000


def write_report(out: Path, records: dict[Path, dict[str, Any]], refused: list[str], not_ct: list[str]) -> Path:
    """`records` are the series' figures by the folder of their evidence. Returns the page."""
    report = {
        "version": VERSION,
        "markeras": __version__,
        "series": list(records.values()),
        "refused": refused,
        "not_ct": not_ct,
    }
    figures = json.dumps(report)
    with whole_file(out / JSON) as partial:
        partial.write_text(figures, "utf-8")
    assets = files(__package__)
    top, bottom = (assets / "report.html").read_text("utf-8").split("<!-- data -->")
    with whole_file(out / HTML) as partial, partial.open("w", encoding="utf-8") as page:
        page.write(top.replace("/* style */", (assets / "report.css").read_text("utf-8")))
        # Nothing from a header is ever parsed as markup: it is JSON without "<" here, and textContent in the script.
        safe = figures.replace("<", "\\u003c")
        page.write(f'<script type="application/json" id="figures">{safe}</script>\n')
        shown = _pictures_that_fit(records)
        for number, folder in enumerate(records):
            with ZipFile(folder / PICTURES) as pictures:
                for name in (name for name in pictures.namelist() if (folder, name) in shown):
                    encoded = base64.b64encode(pictures.read(name)).decode()
                    page.write(f'<script type="text/plain" id="picture-{number}-{int(name)}">{encoded}</script>\n')
        page.write(bottom.replace("/* script */", (assets / "report.js").read_text("utf-8")))
    return out / HTML


def _pictures_that_fit(records: dict[Path, dict[str, Any]]) -> set[tuple[Path, str]]:
    """Series take turns, each giving its most changed slice first, so that none goes without pictures."""
    candidates = []
    for folder, record in records.items():
        with ZipFile(folder / PICTURES) as pictures:
            changes = {one: record["slices"][int(one.filename)]["mean_abs_change_hu"] for one in pictures.infolist()}
        ranked = sorted(changes, key=changes.__getitem__, reverse=True)
        candidates += [(rank, folder, one.filename, one.file_size) for rank, one in enumerate(ranked)]
    shown, total = set(), 0
    for _, folder, name, size in sorted(candidates):
        total += size
        if total <= MAX_PICTURE_BYTES:
            shown.add((folder, name))
    return shown
