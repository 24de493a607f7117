"""The change in each slice, as a drawing that scales to the screen or the paper."""

import math

from markeras.ct.report import wording
from markeras.ct.report.evidence import Record
from markeras.ct.report.markup import Markup, tag

_WIDTH, _HEIGHT = 900, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 892, 10, 130
_LINE_HEIGHT, _WIDEST_BAR = 14, 40


def chart(record: Record) -> Markup:
    slices = record["slices"]
    most = math.ceil(max(1, *(one["mean_abs_change_hu"] for one in slices)))
    least = math.floor(min(0, *(one["mean_change_hu"] for one in slices)))
    step = (_RIGHT - _LEFT) / len(slices)

    def y(hu: float) -> float:
        return round(_BOTTOM - (hu - least) / (most - least) * (_BOTTOM - _TOP), 1)

    def bars(kind: str, start: float, ends: list[float], share: float) -> Markup:
        lines = (f"M{_LEFT + (at + 0.5) * step:.2f} {start}V{end}" for at, end in enumerate(ends) if end != start)
        return tag("path", d="".join(lines), class_=kind, stroke_width=f"{max(1, min(step, _WIDEST_BAR) * share):.2f}")

    def end(index: int, x: int, anchor: str) -> Markup:
        label = f"{wording.image(record, index)}, at {slices[index]['position_mm']:g} mm"
        return tag("text", label, x=x, y=_HEIGHT - 6, text_anchor=anchor)

    levels = [0, most, *([least] if y(least) - y(0) > _LINE_HEIGHT else [])]
    return tag(
        "svg",
        *(tag("path", d=f"M{_LEFT} {y(hu)}H{_RIGHT}", class_="level") for hu in levels),
        *(tag("text", f"{hu} HU", x=_LEFT - 6, y=y(hu) + 4, text_anchor="end") for hu in levels),
        bars("absolute", y(0), [y(one["mean_abs_change_hu"]) for one in slices], 0.85),
        bars("signed", y(0), [y(one["mean_change_hu"]) for one in slices], 0.35),
        bars("with-metal", _BOTTOM + 6, [_BOTTOM + (14 if one["metal_pixels"] else 6) for one in slices], 0.85),
        end(0, _LEFT, "start"),
        end(len(slices) - 1, _RIGHT, "end"),
        tag("rect", id="plot", x=_LEFT, y=_TOP, width=_RIGHT - _LEFT, height=_BOTTOM + 14 - _TOP),
        tag("path", id="cursor", d=f"M0 {_TOP}V{_BOTTOM + 14}"),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="The change in each slice",
    )
