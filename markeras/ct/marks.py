"""What the user says is metal, and what must keep its values: from mask files, or from contours in the input."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from markeras.ct.files.implant_mask import mask_files, read_implant_mask
from markeras.ct.files.series import Series
from markeras.ct.streaming import Marks
from markeras.ct.structures.contours import Planes, named_contours, to_pixels
from markeras.ct.structures.outlines import filled
from markeras.errors import InputError, blaming
from markeras.io.dicom_file import code, numbers, open_dicom

Region = Callable[[int], np.ndarray | None]


@dataclass(frozen=True)
class Marked:
    """Each entry is the path of a mask file, if there is such a file, and else the name of a contour."""

    metal: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.metal or self.protect)

    def files(self) -> list[Path]:
        return [file for one in (*self.metal, *self.protect) if Path(one).is_file() for file in mask_files(Path(one))]

    def on(self, series: Series, structure_sets: Sequence[Path]) -> Marks:
        def union(entries: Sequence[str]) -> Region:
            regions = [_region(entry, series, structure_sets) for entry in entries]

            def at(index: int) -> np.ndarray | None:
                masks = [mask for region in regions if (mask := region(index)) is not None]
                return np.any(masks, axis=0) if masks else None

            return at

        return Marks(union(self.metal), union(self.protect))


def _region(entry: str, series: Series, structure_sets: Sequence[Path]) -> Region:
    if Path(entry).is_file():
        share = read_implant_mask(Path(entry), series)
        return lambda index: share[index] >= 0.5
    by_slice = _outlines_named(entry, series, structure_sets)
    return lambda index: filled(by_slice[index], series.slices[0].shape) if index in by_slice else None


def _outlines_named(name: str, series: Series, structure_sets: Sequence[Path]) -> dict[int, list[np.ndarray]]:
    known, drawn = set[str](), []
    for path in structure_sets:
        with blaming(path, "truncated or damaged structure set"):
            for title, contours in named_contours(open_dicom(path), series.dicom_slices[0].frame_of_reference_uid):
                known.add(title)
                if title.casefold() == name.casefold():
                    closed = [one for one in contours if code(one, "ContourGeometricType").startswith("CLOSED")]
                    drawn.append([np.reshape(numbers(one, "ContourData"), (-1, 3)) for one in closed])
    if not drawn:
        has = f"its contours are {', '.join(sorted(known))}" if known else "it has no structure set"
        raise InputError(f"{series.path}: {name!r} is neither a file nor a contour of this series; {has}")
    if any(len(one) != len(drawn[0]) or not all(map(np.array_equal, one, drawn[0])) for one in drawn):
        raise InputError(f"{series.path}: {len(drawn)} different contours are called {name!r}; rename all but one")
    planes, by_slice = Planes(series.dicom_slices), defaultdict(list)
    for points_mm in drawn[0]:
        for index in planes.holding(points_mm):
            by_slice[index].append(to_pixels(series.slices[index], points_mm))
    if not by_slice:
        raise InputError(f"{series.path}: the contour {name!r} has no closed outline on a slice of this series")
    return by_slice
