"""One HTML file with no script, to print and to sign. It is built as a tree, so users' text can only be text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

from markeras.ct.commissioning import wording
from markeras.ct.commissioning.figures import Comparison
from markeras.ct.commissioning.listing import PIXEL_CHANGES
from markeras.ct.commissioning.record.pictures import DIFFERENCE_WINDOW_HU, Row, rows
from markeras.ct.commissioning.regions import Sphere

_TITLE = "Commissioning record of metal artifact reduction"
_IDENTITY = {
    "path": "Read from",
    "patient_id": "Patient ID",
    "description": "Description",
    "date": "Series date",
    "scanner": "Scanner",
    "kvp": "kVp",
    "kernel": "Kernel",
    "derivation": "Derivation",
    "series_uid": "Series UID",
}
_POINTS_IN_A_ROW = 12


def record_page(result: dict[str, Any], comparison: Comparison, titles: Mapping[str, str]) -> str:
    made = f"Evaluated by markeras {result['markeras']} on {result['evaluated'].replace('T', ' at ')}"
    regions, implants = ([Sphere(**one) for one in result["places"][kind]] for kind in ("regions", "implants"))
    style = files(__package__).joinpath("record.css").read_text("utf-8")
    # The margin of each printed sheet says which record it belongs to.
    style += f'@page {{ @bottom-left {{ content: "{made}"; }} }}'
    head = _tag("head", _tag("meta", charset="utf-8"), _tag("title", _TITLE), _tag("style", style))
    figures = (_figure(row, comparison) for row in rows(comparison, regions, implants))
    body = _tag(
        "body",
        _tag("h1", _TITLE),
        _tag("p", f"{made}."),
        *_verdict(result, {**titles, **PIXEL_CHANGES}),
        _section("Series", _series(result["series"])),
        _section("Pictures", *figures),
        _section("All figures", _figures(result, titles)),
        _section("How they were measured", *_method(result, regions, implants)),
        _section("Review", *_review()),
    )
    return "<!doctype html>\n" + tostring(_tag("html", head, body, lang="en"), "unicode", method="html")


def _tag(name: str, *content: Element | str, **attributes: object) -> Element:
    """`content` is one text, or elements. An attribute's trailing underscore is dropped."""
    element = Element(name, {key.rstrip("_"): str(value) for key, value in attributes.items()})
    element.text = "".join(one for one in content if isinstance(one, str))
    element.extend(one for one in content if isinstance(one, Element))
    return element


def _section(title: str, *content: Element) -> Element:
    return _tag("section", _tag("h2", title), *content)


def _table(kind: str, headings: Sequence[str], lines: Iterable[Sequence[str | Element]]) -> Element:
    head = _tag("thead", _tag("tr", *(_tag("th", one) for one in headings)))
    body = (_tag("tr", _tag("th", first), *(_tag("td", one) for one in rest)) for first, *rest in lines)
    return _tag("table", head, _tag("tbody", *body), class_=kind)


def _verdict(result: dict[str, Any], titles: Mapping[str, str]) -> Iterator[Element]:
    if not (verdict := result["verdict"]):
        yield _tag("div", _tag("b", "No verdict"), _tag("span", "No tolerances were given."), class_="verdict")
    else:
        word = "pass" if verdict["passed"] else "fail"
        yield _tag("div", _tag("b", word.upper()), _tag("span", wording.summary(verdict)), class_=f"verdict {word}")
        yield _tag("p", "The tolerances are the site's own" + (f": {verdict['title']}" if verdict["title"] else "."))
        lines = []
        for check in verdict["checks"]:
            of_figure = check["kind"] == "change" and check["figure"] not in PIXEL_CHANGES
            title = titles[check["figure"]] + (", change from the baseline" if of_figure else "")
            outcome = "Pass" if check["result"] == "pass" else _tag("strong", check["result"].upper())
            lines.append((title, wording.measured(check), wording.tolerance(check), outcome))
        yield _table("numbers", ("Figure", "Measured", "Tolerance", "Result"), lines)
    yield from (_tag("p", remark) for remark in wording.remarks(result))


def _series(series: dict[str, dict[str, str]]) -> Element:
    known = {key: title for key, title in _IDENTITY.items() if any(key in one for one in series.values())}
    lines = ([title, *(one.get(key, "") for one in series.values())] for key, title in known.items())
    return _table("series", ["", *map(str.capitalize, series)], lines)


def _figure(row: Row, comparison: Comparison) -> Element:
    left, top, width, height = row.box_mm
    size = width / 20  # of the letters
    tiles = []
    for title, png in row.pictures.items():
        parts = [_tag("image", href=f"data:image/png;base64,{png}", x=left, y=top, width=width, height=height)]
        letters = [("R", left + size, top + height / 2), ("L", left + width - size, top + height / 2)]
        letters.append(("A", left + width / 2, top + size))
        for name, x, y, radius in row.outlines:
            parts.append(_tag("circle", cx=x, cy=y, r=radius))
            letters.append((name, x, y - radius - size / 3))
        parts += [_tag("text", text, x=x, y=y) for text, x, y in letters]
        box = " ".join(map(str, row.box_mm))
        style = f"font-size: {size}px; stroke-width: {size / 6}px"
        tiles.append(_tag("div", _tag("div", title), _tag("svg", *parts, viewBox=box, style=style, role="img")))
    scan = comparison.scans["corrected"]
    z_mm = scan.slice_points_mm(row.index)[:, 2].mean()
    caption = (
        f"{row.reason}, at z = {z_mm:.1f} mm. Each picture is {width:.0f} mm wide. Grey runs from "
        f"{row.window_hu[0]:g} to {row.window_hu[1]:g} HU"
    )
    if any("minus" in title for title in row.pictures):
        caption += ", and in a difference from {} to {} HU".format(*DIFFERENCE_WINDOW_HU)
    return _tag("figure", _tag("figcaption", f"{caption}."), _tag("div", *tiles, class_=f"tiles of-{len(tiles)}"))


def _figures(result: dict[str, Any], titles: Mapping[str, str]) -> Element:
    columns = wording.figure_columns(result)
    names = [name for name in titles if name in columns["corrected"]]
    lines = ([titles[name], *(wording.cell(column, name) for column in columns.values())] for name in names)
    return _table("numbers", ["Figure", *map(str.capitalize, columns)], lines)


def _method(result: dict[str, Any], regions: Sequence[Sphere], implants: Sequence[Sphere]) -> Iterator[Element]:
    alignment, (low, high) = result["alignment"], result["window_hu"]
    moved = "was compared pixel by pixel, because it is on the same grid and had not moved"
    if alignment["resampled"]:
        shift, turn = _xyz(alignment["shift_mm"]), _xyz(alignment["rotation_degrees"])
        moved = f"was resampled for a shift of {shift} mm along x, y and z, and a turn of {turn} degrees about them"
    yield _tag(
        "p",
        f"The reference {moved}. Errors are differences from the reference, so they include the noise of both scans. "
        f"They cover the slices with metal, or all if none has any: {result['slices_scored']} here. The metal and two "
        f"pixels around it are left out. PSNR and structural similarity use the window from {low:g} to {high:g} HU. "
        "A dash marks a figure that could not be measured, or the infinite PSNR of equal images.",
    )
    for one in regions:
        yield _tag(
            "p", f"The region {one.name} is a sphere of {one.radius_mm:g} mm radius at {_xyz(one.centre_mm)} mm."
        )
    for one in implants:
        yield _tag(
            "p",
            f"The implant {one.name} at {_xyz(one.centre_mm)} mm has a true diameter of {2 * one.radius_mm:g} mm. Its "
            "measured diameter is its narrowest width in that slice, halfway between its level and its surroundings.",
        )
    yield _tag("p", wording.calibration_used(result))
    if own := result["calibration"]:
        for start in range(0, len(own["hu"]), _POINTS_IN_A_ROW):
            hu, values = (
                [f"{x:g}" for x in own[key][start:][:_POINTS_IN_A_ROW]] for key in ("hu", "relative_to_water")
            )
            yield _table("numbers points", ["HU", *hu], [["Relative to water", *values]])


def _xyz(values: Sequence[float]) -> str:
    return "({:g}, {:g}, {:g})".format(*values)


def _review() -> Iterator[Element]:
    yield _tag(
        "p", "\u2610 Accepted for clinical use \u2003 \u2610 Accepted with conditions \u2003 \u2610 Not accepted"
    )
    yield _tag("div", "Conditions and remarks", class_="blank")
    yield _tag("div", *(_tag("div", one, class_="blank") for one in ("Physicist", "Signature", "Date")), class_="tiles")
