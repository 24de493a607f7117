"""HTML in which every string is text, unless this module made it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import chain
from pathlib import Path

from markeras.io.atomic import whole_file

# Nothing is fetched or sent, whatever a page comes to hold.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"
_CAUTION = (
    "markeras is research software, not a medical device. Check a corrected series against its source before it is "
    "used."
)


class Markup(str):
    """Safe to write into a page as it is."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`class_` and `data_voxel` give the attributes class and data-voxel. None gives nothing."""
    pairs = "".join(f' {key.strip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items())
    inner = "".join(one if isinstance(one, Markup) else escape(str(one)) for one in children if one is not None)
    return Markup(f"<{name}{pairs}>{inner}</{name}>")


def bullets(lines: Iterable[object], **attributes: object) -> Markup:
    return tag("ul", *(tag("li", line) for line in lines), **attributes)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", heading, scope="col") for heading in headings)))
    return tag("table", head, tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows)))


def section(name: str, heading: str, *children: object) -> Markup:
    return tag("section", tag("h2", heading), *children, id=name)


def asset(*names: str) -> Markup:
    return Markup("\n".join((files(__package__) / "assets" / name).read_text("utf-8") for name in names))


def data(name: str, value: object) -> Markup:
    """JSON for the page's script. Without a "<" it cannot end its element."""
    return tag("script", Markup(json.dumps(value).replace("<", "\\u003c")), type="application/json", id=name)


def caution() -> Markup:
    return tag("footer", _CAUTION)


def write_page(path: Path, title: str, styles: Sequence[str], body: Iterable[Markup]) -> None:
    """`body` is written piece by piece, so that its pictures are never all in memory."""
    top = (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n<link rel="icon" href="data:,">\n'
        f"{tag('title', title)}\n{tag('style', asset(*styles))}\n</head>\n<body>"
    )
    pieces: Iterator[str] = chain([top], body, ["</body>\n</html>"])
    # A file's name may hold bytes that are not UTF-8.
    with whole_file(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as page:
        page.writelines(f"{piece}\n" for piece in pieces)
