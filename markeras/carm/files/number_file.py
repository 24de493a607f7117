"""Tables of numbers in text or .npy files."""

import json
import re
from pathlib import Path

import numpy as np

from markeras.errors import InputError


def read_numbers(path: Path) -> np.ndarray:
    """Raises ValueError, whose message does not name the file."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return np.lib.format.read_array(file).astype(float)
    content = path.read_bytes()
    return _table(content.decode(json.detect_encoding(content), errors="replace"))


def _table(text: str) -> np.ndarray:
    """A table of numbers between spaces, commas or semicolons. Titles above it and comments after # are left out."""
    rows: list[list[float]] = []
    for number, line in enumerate(text.splitlines(), 1):
        # A spreadsheet's error, such as #REF!, is no comment.
        line = re.sub(r"#(?![A-Z/0]+[!?]|N/A).*|[][\"']", " ", line).replace("\N{MINUS SIGN}", "-").strip()
        # A comma is a decimal point where something else parts the numbers.
        if not re.search(r"\.|,\s|,[^\s;]*,", line) and re.search(r"[^\s;][\s;]+[^\s;]", line):
            line = line.replace(",", ".")
        words = re.sub("[,;]", " ", line).split()
        try:
            rows += [list(map(float, words))] if words else []
        except ValueError:
            if rows or sum(bool(re.match(r"[-+.]?\d", word)) for word in words) > len(words) / 2:
                raise InputError(f"line {number}: expected only numbers, got {line[:60]!r}") from None
        if rows and len(rows[-1]) != len(rows[0]):
            raise InputError(f"line {number}: expected {len(rows[0])} numbers like the first row, got {len(rows[-1])}")
    return np.array(rows)
