"""Sort the slices of one series UID into stacks, or refuse a series that would come out in pieces."""

from collections.abc import Callable, Hashable

import numpy as np

from markeras.ct.files.dicom_slices import DicomSlice
from markeras.ct.files.phases import Stack, by_position, groups, phases, refusal
from markeras.ct.files.slices import check_slice_count
from markeras.errors import InputError
from markeras.io.dicom_file import code

# Pixel sizes in mm, and direction cosines, differ by less than this through rounding.
_SAME_GRID = 1e-3
_REMEDY = "export the series again, without changing its files one by one"


def by_series_uid(slices: Stack, refused: list[str]) -> list[Stack]:
    """The slices of each UID, less the splinters of a scan: an anonymiser may give every file a UID of its own."""
    series, splinters = groups(slices, lambda one: one.series_uid), set[str]()
    for alike in groups(series, lambda own: (own[0].path.parent, own[0].patient_id, own[0].pixel_mm)):
        for scan in groups(alike, _title) if len(alike) > 1 == min(map(len, alike)) else []:
            main = max(scan, key=len)
            frame = main[0].frame_of_reference_uid if len(main) > 1 else None
            singles = [own[0] for own in scan if len(own) == 1 and own is not main]
            if lone := [one for one in singles if one.frame_of_reference_uid == frame or _fills_in([one], main)]:
                others = f" (and {len(lone) - 1} more files)" if len(lone) > 1 else ""
                cause = f"it is of the same scan as {main[0].path.name}, but its SeriesInstanceUID differs{others}"
                refused.append(f"{lone[0].path}: {cause}; {_REMEDY}")
                splinters.update(one.series_uid for one in (lone + main if len(main) == 1 else lone))
    return [own for own in series if own[0].series_uid not in splinters]


def _title(slices: Stack) -> Hashable:
    try:
        header = slices[0].header()
    except (InputError, OSError):  # the series is refused when it is next read
        return slices[0].series_uid
    return code(header, "SeriesNumber"), code(header, "SeriesDescription")


def stacks(slices: Stack, notes: list[str], refused: list[str]) -> list[Stack]:
    """One stack for each patient, frame of reference, grid and phase. A lone image of another kind is `refused`."""
    check_slice_count(slices[0].path, len(slices))
    scans = [slices]
    for what, split in (
        ("PatientID", _by(lambda one: one.patient_id)),
        ("FrameOfReferenceUID", _by(lambda one: one.frame_of_reference_uid)),
        ("matrix, pixel size or orientation", _grids),
    ):
        scans = [part for scan in scans for part in _whole_parts(split(scan), what, split is _grids, refused)]
    return [phase for scan in scans for phase in phases(scan, notes)]


def _by(key: Callable[[DicomSlice], Hashable]) -> Callable[[Stack], list[Stack]]:
    return lambda slices: groups(slices, key)


def _grids(slices: Stack) -> list[Stack]:
    grids: list[Stack] = []
    known = np.empty((0, 10))
    for same in groups(slices, lambda one: (one.shape, one.pixel_mm, one.orientation)):
        grid = np.array([*same[0].shape, *same[0].pixel_mm, *same[0].orientation])
        if len(matches := np.flatnonzero(np.abs(known - grid).max(axis=1) <= _SAME_GRID)):
            grids[matches[0]] += same
        else:
            grids.append(same)
            known = np.vstack([known, grid])
    return grids


def _whole_parts(parts: list[Stack], what: str, may_continue: bool, refused: list[str]) -> list[Stack]:
    """Anonymisers give several scans one UID, but they also give the slices of one scan several identities.

    With `may_continue`, a part may follow on from another, as a neck does from a chest in a smaller field.
    """
    main = max(parts, key=len)
    positions = [one.position_mm for one in main]
    for part in (part for part in parts if part is not main):
        inside = any(min(positions) < one.position_mm < max(positions) for one in part)
        if len(main) == 1 or ((inside or not may_continue) and _fills_in(part, main)):
            raise refusal(part[0], f"its {what} differs from that of {main[0].path.name}", _REMEDY)
    lone = [part[0] for part in parts if len(part) == 1 and part is not main]
    refused += [f"{one.path}: its {what} differs from the rest of its series; {_REMEDY}" for one in lone]
    return [part for part in parts if len(part) > 1 or part is main]


def _fills_in(part: Stack, main: Stack) -> bool:
    """Two scans have positions or instance numbers in common. The pieces of one have neither."""
    numbers = [{one.number for one in stack} for stack in (part, main)]
    numbered_twice = len(numbers[1]) > 1 and not numbers[0].isdisjoint(numbers[1])
    return not numbered_twice and len(by_position(part + main)) == len(by_position(part)) + len(by_position(main))
