"""A site's table from HU to stopping power or density, as a planning system or a spreadsheet saves it."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from markeras.constants import AIR_HU
from markeras.errors import InputError, blaming

MAX_BYTES = 2**20
# Water is 1 at 0 HU, and a table through plastic plugs misses that by a few percent.
_WATER = (0.9, 1.1)
# Measured plugs can be a little out of order, as fat and acrylic are. A larger fall is a slip of the pen.
_MAX_FALL = 0.1
# The CT numbers reach at least this far to both sides of water, which no other column does.
_HU_REACH = 30
_DELIMITERS = ("\t", ";", ",", "|")
_Rows = list[list[str]]


@dataclass(frozen=True)
class Calibration:
    """Straight lines between the points, and the last value beyond them."""

    hu: tuple[float, ...]
    relative_to_water: tuple[float, ...]
    columns: tuple[str, str]

    def __call__(self, hu: np.ndarray) -> np.ndarray:
        # A table of plugs alone stops at lung, and a dark streak goes further.
        air = self.hu[0] > AIR_HU
        return np.interp(hu, (AIR_HU,) * air + self.hu, (0,) * air + self.relative_to_water)


def read_calibration(path: Path, columns: Sequence[str] = ()) -> Calibration:
    """`columns` are headings, which choose where the table has several of HU or several of values."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods") or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: not a small table of text; save the sheet with the calibration as CSV")
    data = path.read_bytes()
    # UTF-8, 16 or 32. In a Windows code page the numbers read the same, and only a heading's accents are lost.
    text = data.decode(json.detect_encoding(data), "replace")
    with blaming(path, "not a table"):
        rows, numbers = _best_reading(text)
    try:
        return _calibration(rows, numbers, columns)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _best_reading(text: str) -> tuple[_Rows, np.ndarray]:
    """The cells and their numbers. The right delimiter gives the most points, and the right mark the most numbers."""
    lines = text.splitlines()
    splits = [
        [next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for line in lines] for mark in _DELIMITERS
    ]
    splits += [[re.split(gap, line.strip()) for line in lines] for gap in (r"\s{2,}", r"\s+")]
    readings = []
    for split in splits:
        width = max([2, *map(len, split)])
        rows = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in split]
        by_mark = (np.reshape([_numbers(row, decimal) for row in rows], (-1, width)) for decimal in ".,")
        readings.append((rows, max(by_mark, key=lambda numbers: np.isfinite(numbers).sum())))
    return max(readings, key=lambda reading: np.sort(np.isfinite(_data(reading[1])).sum(axis=0))[-2])


def _numbers(row: list[str], decimal: str) -> list[float]:
    return [np.nan if _is_comment(row) else _number(cell, decimal) for cell in row]


def _is_comment(row: list[str]) -> bool:
    """It may still hold the headings. A cell such as #3 numbers a plug."""
    return bool(re.match(r"#(?!\d+$)", row[0]))


def _number(cell: str, decimal: str) -> float:
    """NaN for a cell that is no number. The mark that is not the decimal one can only group thousands."""
    cell = re.sub(r"^[\u2212\u2013]", "-", cell).removesuffix("HU").strip()
    group = r"[\s'\u2019" + ("," if decimal == "." else ".") + "]"
    if not re.fullmatch(rf"[+-]?(?=[.,]?\d)([1-9]\d?{group}\d{{3}}|\d*)([{decimal}]\d*)?([eE][+-]?\d{{1,2}})?", cell):
        return np.nan
    return float(re.sub(group, "", cell).replace(",", "."))


def _data(numbers: np.ndarray) -> np.ndarray:
    return numbers[np.isfinite(numbers).sum(axis=1) >= 2]


def _calibration(rows: _Rows, numbers: np.ndarray, wanted: Sequence[str]) -> Calibration:
    data = _data(numbers)
    filled = np.flatnonzero(np.isfinite(data).sum(axis=0) > len(data) / 3).tolist()
    if len(data) < 2 or len(filled) < 2:
        raise InputError("expected a row for each point, with a column of HU and one of stopping power or density")
    is_text = np.isnan(numbers) & (np.array(rows) != "")
    first = int(np.argmax(np.isfinite(numbers[:, filled]).sum(axis=1) >= 2))
    # Headings may take two lines, as with units below them. A title has no text above most columns.
    above = [index for index in range(first) if is_text[index, filled].sum() >= 2][-2:]
    headings = {c: " ".join(rows[index][c] for index in above).strip("# ") or f"column {c + 1}" for c in filled}
    hu, value = _columns(data, headings, wanted)
    start = above[-1] + 1 if above else 0
    points = start + np.flatnonzero(np.isfinite(numbers[start:, [hu, value]]).all(axis=1))
    for index in sorted({*range(start, len(rows))} - {*points}):
        cells = rows[index][hu], rows[index][value]
        half_a_point = any(re.fullmatch(r"[^a-zA-Z]*\d[^a-zA-Z]*", cell) for cell in cells)
        among_points = points[0] < index < points[-1] and is_text[index, value]
        if (half_a_point or among_points) and not _is_comment(rows[index]):
            raise InputError(
                f"line {index + 1}: expected two numbers, and got {cells[0]!r} and {cells[1]!r}; "
                "complete the row or remove it, and keep one table in the file"
            )
    # In 800,1,5 the decimals pass for a column, which then is empty wherever a value has a fraction.
    beside = np.isfinite(numbers[points, value + 1 : value + 2]).any(axis=1) & (value + 1 != hu)
    if beside.any() and not (numbers[points[beside], value] % 1).any():
        raise InputError(
            f"line {points[beside][0] + 1}: a decimal comma seems to split a value in two; write decimal points"
        )
    return Calibration(*_in_order(numbers[points][:, [hu, value]], points + 1), (headings[hu], headings[value]))


def _columns(data: np.ndarray, headings: dict[int, str], wanted: Sequence[str]) -> tuple[int, int]:
    """Those of HU and of the values. Their numbers tell them, whatever the language of the headings."""
    spans = [c for c in headings if np.nanmin(data[:, c]) < -_HU_REACH and np.nanmax(data[:, c]) > _HU_REACH]
    what = "HU from below 0, written as -700, to above 0. If water is 1000 or 1024, subtract that"
    hu = _choose(spans, headings, wanted, what)
    like_water = [c for c in headings if c not in spans and _WATER[0] <= _at_water(data[:, [hu, c]]) <= _WATER[1]]
    usable = {c: headings[c] for c in spans + like_water}
    for name in wanted:
        if not any(_same(name, heading) for heading in usable.values()):
            raise InputError(f"no column of HU or of values is headed {name!r}; they are {_listed(usable)}")
    value = _choose(like_water, headings, wanted, "values relative to water, which are about 1 at 0 HU")
    return hu, value


def _same(name: str, heading: str) -> bool:
    """A letter of the heading that could not be decoded matches any."""
    pattern = re.escape("".join(heading.split())).replace("\ufffd", ".")
    return bool(re.fullmatch(pattern, "".join(name.split()), re.IGNORECASE))


def _listed(headings: dict[int, str]) -> str:
    return ", ".join(map(repr, headings.values()))


def _at_water(pairs: np.ndarray) -> float:
    pairs = np.unique(pairs[np.isfinite(pairs).all(axis=1)], axis=0)
    return float(np.interp(0, *pairs.T)) if len(pairs) else np.nan


def _choose(columns: list[int], headings: dict[int, str], wanted: Sequence[str], what: str) -> int:
    columns = [one for one in columns if any(_same(name, headings[one]) for name in wanted)] or columns
    if not columns:
        raise InputError(f"no column holds {what}")
    if len(columns) > 1:
        names = _listed({one: headings[one] for one in columns})
        raise InputError(f"the columns {names} could each be meant; name one with --calibration-column")
    return columns[0]


def _in_order(pairs: np.ndarray, lines: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    pairs, kept = np.unique(pairs, axis=0, return_index=True)
    hu, values = pairs.T
    for index in np.flatnonzero((np.diff(hu) == 0) | (np.diff(values) < -_MAX_FALL) | (values[:-1] < 0)):
        one, other = (f"line {lines[kept[at]]} has {values[at]:g} at {hu[at]:g} HU" for at in (index, index + 1))
        raise InputError(f"{one}, and {other}; each HU needs one value, and the values must rise from 0 with HU")
    return tuple(hu.tolist()), tuple(values.tolist())
