"""`markeras evaluate series`: a corrected series against a scan without metal."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from markeras.ct.commissioning.alignment import Scan
from markeras.ct.commissioning.figures import Sphere, compare
from markeras.ct.files.series import only_series
from markeras.errors import InputError
from markeras.io.atomic import whole_file

MAX_VOXELS = 2**28
_PLACES = {"ssim": 4, "bone_dice": 3, "share_kept": 3}


def read_scan(path: Path) -> Scan:
    slices = only_series(path).slices
    first = slices[0]
    if slices[-1].phase:
        raise InputError(f"{path}: holds {slices[-1].phase + 1} volumes; give a file with only one")
    if len(slices) * math.prod(first.shape) > MAX_VOXELS:
        raise InputError(f"{path}: {len(slices)} slices of {first.shape} are past the limit of {MAX_VOXELS} voxels")
    hu = np.empty((len(slices), *first.shape), np.float32)
    for index, one in enumerate(slices):
        hu[index] = one.read().padding_as_air()
    steps_mm = np.reshape(first.orientation, (2, 3))[::-1] * np.array(first.pixel_mm)[:, None]
    return Scan(hu, np.array([one.origin_mm for one in slices]), steps_mm)


def compare_series(
    corrected: Path,
    reference: Path,
    uncorrected: Path | None = None,
    *,
    window_hu: tuple[float, float],
    spheres: Sequence[Sphere] = (),
) -> dict[str, Any]:
    after, truth = read_scan(corrected), read_scan(reference)
    before = read_scan(uncorrected) if uncorrected else None
    if before and not before.same_grid(after):
        raise InputError(f"{uncorrected}: not on the grid of {corrected}, so it is not its source")
    try:
        return _plain(compare(after, truth, before, window_hu=window_hu, spheres=spheres))
    except InputError as error:
        raise InputError(f"{corrected} and {reference}: {error}") from error


def _plain(value: Any, name: str = "") -> Any:
    """Rounded, and with None for what JSON cannot hold: a figure of no pixels, or the PSNR of equal images."""
    if isinstance(value, dict):
        return {key: _plain(one, key) for key, one in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(one) for one in value]
    if isinstance(value, float):
        return round(value, _PLACES.get(name, 2)) + 0.0 if math.isfinite(value) else None
    return value


def write_json(result: dict[str, Any], path: Path) -> None:
    with whole_file(path) as partial:
        partial.write_text(json.dumps(result, indent=1), "utf-8")


def table(result: dict[str, Any]) -> Iterator[str]:
    """The figures as lines of text."""
    alignment = result["alignment"]
    if alignment["resampled"]:
        yield f"Reference resampled: shift {alignment['shift_mm']} mm, turn {alignment['rotation_degrees']} degrees"
    else:
        yield "Reference compared pixel by pixel: the same grid, and no motion found"
    low, high = result["window_hu"]
    yield f"Slices scored: {result['slices_scored']}. PSNR and SSIM in the window {low:g} to {high:g} HU."
    columns = {name: dict(_flat(result[name])) for name in ("reference", "uncorrected", "corrected") if name in result}
    yield f"{'':38}" + "".join(f"{name:>13}" for name in columns)
    for row in columns["corrected"]:
        cells = ("-" if (value := column.get(row, "")) is None else str(value) for column in columns.values())
        yield f"{row:38}" + "".join(f"{cell:>13}" for cell in cells)


def _flat(figures: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in figures.items():
        if isinstance(value, dict):
            yield from _flat(value, "" if name == "regions" else f"{name} ")
        elif name != "pixels" or prefix == "metal ":
            yield prefix + name, value
