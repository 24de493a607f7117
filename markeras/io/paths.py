"""Paths that a program gives to the public functions."""

from pathlib import Path

from markeras.errors import InputError


def existing(path: Path | str) -> Path:
    """Without this, a misspelt path would pass for a folder with nothing in it."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such file or folder")
    return Path(path)
