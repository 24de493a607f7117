"""The order of file names."""

import re
from pathlib import Path


def natural_order(path: Path) -> list[int | str]:
    """A key that sorts IM2 before IM10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name.lower())]
