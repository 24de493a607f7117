"""Find where a series lacks slices, and whether a file that cannot be read was one of them."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from markeras.ct.files.finding import Stray
from markeras.ct.files.phases import Stack
from markeras.io.dicom_file import numbers
from markeras.io.names import natural_order

# A step this many times the usual one means that a slice is missing, or that the spacing is uneven.
_GAP_STEPS = 1.5
# Where the numbering skips as well, less is enough.
_NUMBERED_GAP_STEPS = 1.2
# What differs between the names of one export's files: a hash, a number or a UID.
_SERIAL = re.compile(r"(?:[0-9a-f-]{16,}|\d)(?:\d|\.(?=\d))*", re.IGNORECASE)


def gaps_in(slices: Stack, *, is_phase: bool) -> list[str]:
    """Where slices seem to be missing. A change of spacing, with no hole in the numbering, is not a gap."""
    if len(slices) < 2:
        return []
    steps = np.diff([one.position_mm for one in slices])
    skips = np.abs(np.diff([one.instance_number for one in slices]))
    usual_mm, usual_skip = np.quantile([steps, skips], 0.5, axis=1, method="lower")
    if skips.all() and (skips == usual_skip).mean() >= 0.5:
        missing = (skips > usual_skip) & (steps > _NUMBERED_GAP_STEPS * steps.min())
        beside = np.pad(steps, 1, "reflect")
        missing |= steps > _GAP_STEPS * np.maximum(beside[:-2], beside[2:])
    else:
        missing = steps > _GAP_STEPS * usual_mm
    # With every other slice missing, both spacing and numbering are even.
    with suppress(ValueError):
        for thickness_mm in numbers(slices[0].header(), "SliceThickness")[:1] if not is_phase else []:
            missing |= (skips > 1) & (steps > _GAP_STEPS * (thickness_mm or np.inf))
    return [
        f"between {slices[at].position_mm:g} and {slices[at + 1].position_mm:g} mm" for at in np.flatnonzero(missing)
    ]


def lost_slices(series: list[list[Stack]], strays: list[Stray]) -> dict[int, str]:
    """The refusal of each series, by its index, that one of `strays` seems to belong to.

    A stray belongs to a series in its folder whose files are named like it. One that shows signs of damage also
    belongs to any series there that has a gap.
    """
    folders: dict[Path, dict[Path, int]] = {stray.path.parent: {} for stray in strays}
    for index, stacks in enumerate(series):
        for one in (one for stack in stacks for one in stack):
            folders.get(one.path.parent, {})[one.path] = index
    patterns = {folder: {(_pattern(path), index) for path, index in own.items()} for folder, own in folders.items()}

    @cache
    def has_gap(index: int) -> bool:
        return any(gaps_in(stack, is_phase=len(series[index]) > 1) for stack in series[index])

    refusals: dict[int, str] = {}
    for stray in strays:
        owners, name = folders[stray.path.parent], _pattern(stray.path)
        suspects = {index for pattern, index in patterns[stray.path.parent] if pattern == name}
        if len(suspects) > 1 and len(around := _around(stray.path, owners)) == 1 and all(map(has_gap, around)):
            suspects = around
        elif not suspects and stray.damaged:
            suspects = set(filter(has_gap, set(owners.values())))
        for index in suspects:
            message = (
                f"{stray.path}: {stray.what}, and seems to be a slice of {series[index][0][0].path.name}'s series, "
                "which is left out; export the series again, or remove this file if it is no part of it"
            )
            refusals.setdefault(index, message)
    return refusals


def _pattern(path: Path) -> str:
    return _SERIAL.sub("#", path.name)


def _around(path: Path, owners: dict[Path, int]) -> set[int]:
    """The series of the files before and after `path` by name, or nothing if it comes first or last."""
    names = sorted([path, *owners], key=natural_order)
    at = names.index(path)
    return {owners[names[at - 1]], owners[names[at + 1]]} if 0 < at < len(owners) else set()
