"""Sort slices on one grid into phases, each with one slice at a position, or refuse to guess."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from hashlib import sha256
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from markeras.ct.files.dicom_slices import DicomSlice
from markeras.errors import InputError
from markeras.io.dicom_file import code

# No scanner's slices are closer than 0.05 mm, and the positions of two phases differ by less through rounding.
SAME_POSITION_MM = 0.049
# Acquisitions that overlap by no more than this continue one another. They are not two series.
_SEAM_MM = 20.0
# What may name the phase of a slice, most telling first.
_LABELS = (
    "NominalPercentageOfRespiratoryPhase",
    "NominalPercentageOfCardiacPhase",
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
    "StackID",
    "MultienergyCTCharacteristicsSequence",
    "ImageType",
    "ConvolutionKernel",
    "SliceThickness",
    "KVP",
    "AcquisitionNumber",
    "SeriesDescription",
    "ImageComments",
)
# What may put the slices at one position in order, most telling first.
_CLOCKS = (
    ("TriggerTime",),
    ("FrameAcquisitionDateTime",),
    ("AcquisitionDateTime",),
    ("AcquisitionDate", "AcquisitionTime"),
    ("ContentDate", "ContentTime"),
)

Stack = list[DicomSlice]


class _Marks(NamedTuple):
    labels: tuple[Hashable, ...]
    times: tuple[tuple[float, ...], ...]


_MarksOf = Callable[[DicomSlice], _Marks]


def groups[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def by_position(slices: Stack) -> list[Stack]:
    places: list[Stack] = []
    for one in sorted(slices, key=lambda one: one.position_mm):
        if places and one.position_mm - places[-1][-1].position_mm < SAME_POSITION_MM:
            places[-1].append(one)
        else:
            places.append([one])
    return places


def phases(slices: Stack, notes: list[str]) -> list[Stack]:
    """Each phase in order of position. A file that was exported twice counts once, and gets a line in `notes`."""
    marks = cache(_read_marks)
    slices = _without_copies(slices, lambda one: (one.key, one.origin_mm), notes)
    if _depth(slices) > 1:
        slices = _without_copies(slices, lambda one: (one.origin_mm, one.number, marks(one)), notes)
    places = by_position(slices)
    if len(places) == 1 < len(slices) and np.ptp([one.position_mm for one in slices]) < SAME_POSITION_MM:
        raise refusal(slices[0], f"all {len(slices)} slices lie at one position", "export it with its true positions")
    for place in places:
        if (span_mm := place[-1].position_mm - place[0].position_mm) >= SAME_POSITION_MM:
            cause = f"its slices are {span_mm / (len(place) - 1):.2g} mm apart, which no scanner's are"
            raise refusal(place[0], cause, "export it with its true positions in mm")
    return _split(slices, marks)


def refusal(one: DicomSlice, cause: str, remedy: str) -> InputError:
    return InputError(f"{one.path}: its series is left out, because {cause}; {remedy}")


def _read_marks(one: DicomSlice) -> _Marks:
    header = one.header()

    def moment(keyword: str) -> float:
        try:
            # Old files write 12:00:00, and a date with a time may end in the time zone.
            value = code(header, keyword).replace(":", "")
            return float(value[0] + value[1:].replace("-", "+").partition("+")[0])
        except (ValueError, IndexError):
            return 0

    centre = round(one.origin_mm[0]), round(one.origin_mm[1])
    labels = (*(str(header.get(keyword, "")) for keyword in _LABELS), centre)
    return _Marks(labels, tuple(tuple(map(moment, clock)) for clock in _CLOCKS))


def _without_copies(slices: Stack, key: Callable[[DicomSlice], Hashable], notes: list[str]) -> Stack:
    """The header alone does not prove that a slice is a copy: anonymisers reuse UIDs."""
    kept: Stack = []
    for same in groups(slices, key):
        originals: dict[bytes, DicomSlice] = {}
        for one in same if len(same) > 1 else []:
            if (original := originals.setdefault(sha256(one.read().hu.data).digest(), one)) is not one:
                notes.append(f"{one.path}: a copy of {original.path}")
        kept += originals.values() or same
    return kept


def _depth(slices: Stack) -> int:
    return max(map(len, by_position(slices)))


def _numbered_in_order(stack: Stack) -> bool:
    steps = [later.number > earlier.number for earlier, later in pairwise(stack) if later.number != earlier.number]
    return len(set(steps)) <= 1 and len(steps) in (0, len(stack) - 1)


def _split(slices: Stack, marks: _MarksOf) -> list[Stack]:
    places = by_position(slices)
    slices, depth = [one for place in places for one in place], max(map(len, places))
    if depth == 1 and _numbered_in_order(slices):
        return [slices]
    columns = zip(*(marks(one).labels + marks(one).times for one in slices), strict=True)
    for index, values in enumerate(columns):
        parts = groups(slices, dict(zip(slices, values, strict=True)).get)
        if len(parts) == 1 or not _cover_the_same_anatomy(parts):
            continue
        if depth == 1:
            found = _interleaved(parts, values)
        elif index < len(marks(slices[0]).labels):
            # A cine scan counts acquisitions along the table, which would shred each phase.
            found = len(parts) <= depth and max(map(_depth, parts)) < depth
        else:
            # A clock runs on during a phase, so it names one only if it has just one value for each.
            found = len(parts) == depth and max(map(_depth, parts)) == 1
        if found:
            parts.sort(key=lambda part: min((one.number, marks(one).times) for one in part))
            return [phase for part in parts for phase in _split(part, marks)]
    return [slices] if depth == 1 else _by_rank(places, marks)


def _cover_the_same_anatomy(parts: list[Stack]) -> bool:
    starts, ends = np.array([(part[0].position_mm, part[-1].position_mm) for part in parts]).T
    return min(map(len, parts)) > 1 and bool(ends.min() - starts.max() > min(_SEAM_MM, (ends - starts).min() / 2))


def _interleaved(parts: list[Stack], values: tuple[Hashable, ...]) -> bool:
    """Whether these are scans at slightly different positions, as opposed to one scan with a part filled in."""
    turns = sum(earlier != later for earlier, later in pairwise(values))
    return turns > max(min(map(len, parts)), 2) and all(map(_numbered_in_order, parts))


def _by_rank(places: list[Stack], marks: _MarksOf) -> list[Stack]:
    """The first slice taken at each position is the first phase. That holds only if no position lacks a slice."""
    fullest, emptiest = max(places, key=len), min(places, key=len)
    shared = f"it shares the position {fullest[0].position_mm:g} mm with {fullest[1].path.name}"
    if len(emptiest) < len(fullest):
        cause = (
            f"{shared}, but {emptiest[0].position_mm:g} mm has {len(emptiest)} of {len(fullest)} slices: "
            "two acquisitions overlap, or a phase has lost a file"
        )
        raise refusal(fullest[0], cause, "remove the slices that repeat, or export every phase whole")

    def ranked(key: Callable[[DicomSlice], Any]) -> list[Stack] | None:
        if all(len(set(map(key, place))) == len(place) for place in places):
            return [list(phase) for phase in zip(*(sorted(place, key=key) for place in places), strict=True)]
        return None

    times = [{one: marks(one).times[index] for place in places for one in place} for index in range(len(_CLOCKS))]
    *acquired, written = (ranked(clock.__getitem__) for clock in times)
    if found := next(filter(None, acquired), None):
        return found
    # Exporters renumber, and images may be written out of turn, so neither of these overrules the other.
    numbered = ranked(lambda one: one.number)
    if (found := numbered or written) and all(phase in found for phase in written or []):
        return found
    raise refusal(fullest[0], f"{shared}, and no tag tells the phases apart", "export each phase as its own series")
