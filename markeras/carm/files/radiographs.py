"""Processed radiographs, as 8-bit pictures with bone bright."""

import sys
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from markeras.errors import InputError, blaming

_SUFFIXES = (".jpg", ".jpeg", ".png")


def read_radiograph(path: Path) -> Image.Image:
    with blaming(path, "not a whole picture"), Image.open(path) as picture:
        return picture.convert("L")


def find_radiographs(folder: Path) -> dict[Path, int]:
    """The pictures under a folder in the order of their paths, each with its longer side. Damaged ones are named."""
    paths, sides = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in _SUFFIXES), {}
    for path in tqdm(paths, "Checking radiographs", leave=False, delay=1, disable=None):
        try:
            sides[path] = max(read_radiograph(path).size)
        except InputError as error:
            tqdm.write(f"Left out: {error}", sys.stderr)
    if not sides:
        raise InputError(f"{folder}: no radiograph here; they are JPEG or PNG pictures")
    return sides
