"""Choose the record's slices, and draw them as a radiologist would hang them."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from markeras.ct.commissioning.figures import Comparison
from markeras.ct.commissioning.image_metrics import rmse
from markeras.ct.commissioning.regions import Sphere
from markeras.ct.commissioning.scan import Scan
from markeras.ct.report.pictures import side_by_side

TISSUE_WINDOW_HU = (-200, 300)
DIFFERENCE_WINDOW_HU = (-100, 100)
_MARGIN_MM = 10.0
_CLOSE_UP_RADII = 3
Outline = tuple[str, float, float, float]  # a circle's name, x, y and radius


@dataclass(frozen=True)
class Row:
    """One slice of each series, all cut to one box."""

    reason: str
    index: int
    box_mm: tuple[float, float, float, float]  # left, top, width and height in the patient's x and y
    window_hu: tuple[float, float]
    pictures: dict[str, str]  # PNG in base64, by title
    outlines: list[Outline]


def rows(comparison: Comparison, regions: Sequence[Sphere], implants: Sequence[Sphere]) -> Iterator[Row]:
    scans, reference = comparison.scans, comparison.alignment.reference
    scan = scans["corrected"]
    reasons: dict[int, list[str]] = {}
    if comparison.metal.any():
        reasons[int(comparison.metal.sum(axis=(1, 2)).argmax())] = ["the most metal"]
    errors = [rmse(scan.hu[i], reference[i], on) for i, on in zip(comparison.scored, comparison.tissue, strict=True)]
    reasons.setdefault(int(comparison.scored[np.nan_to_num(errors).argmax()]), []).append("the largest RMS error")
    if "baseline" in scans and (changes := np.abs(scan.hu - scans["baseline"].hu).max(axis=(1, 2))).any():
        reasons.setdefault(int(changes.argmax()), []).append("the largest change from the baseline")
    for region in regions:
        if not any(_outlines(scan, index, [region]) for index in reasons):
            reasons.setdefault(scan.nearest_slice(region.centre_mm), []).append(f"the region {region.name}")
    body = comparison.tissue.any(axis=0)
    for index, why in reasons.items():
        images = {name.capitalize(): one.hu[index] for name, one in scans.items()} | {"Reference": reference[index]}
        error = np.where(comparison.alignment.covered[index], scan.hu[index] - reference[index], 0)
        differences = {"Corrected minus reference": error}
        if "baseline" in scans:
            differences["Corrected minus baseline"] = scan.hu[index] - scans["baseline"].hu[index]
        points_mm = scan.slice_points_mm(index)[body.ravel(), :2]
        corners_mm = points_mm.min(axis=0) - _MARGIN_MM, points_mm.max(axis=0) + _MARGIN_MM
        reason = f"The slice with {' and '.join(why)}"
        outlines = _outlines(scan, index, regions)
        yield _row(reason, scan, index, corners_mm, TISSUE_WINDOW_HU, images, differences, outlines)
    for implant in implants:
        index, centre_mm = scan.nearest_slice(implant.centre_mm), np.array(implant.centre_mm[:2])
        reach_mm = max(_CLOSE_UP_RADII * implant.radius_mm, _MARGIN_MM)
        images = {name.capitalize(): one.hu[index] for name, one in scans.items()}
        window_hu = (0.0, max(float(max(hu.max() for hu in images.values())), TISSUE_WINDOW_HU[1]))
        reason = f"The implant {implant.name}, with its true diameter drawn about the point given"
        outlines = [("", *implant.centre_mm[:2], implant.radius_mm)]
        yield _row(reason, scan, index, (centre_mm - reach_mm, centre_mm + reach_mm), window_hu, images, {}, outlines)


def _row(
    reason: str,
    scan: Scan,
    index: int,
    corners_mm: tuple[np.ndarray, np.ndarray],
    window_hu: tuple[float, float],
    images: dict[str, np.ndarray],
    differences: dict[str, np.ndarray],
    outlines: list[Outline],
) -> Row:
    # The nearest pixel on a grid along the patient's x and y, so that a prone, flipped or oblong one hangs alike.
    step_mm = min(*scan.pixel_mm, float(np.ptp(corners_mm, axis=0).max()) / 200)
    x, y = (np.arange(low, high, step_mm) + step_mm / 2 for low, high in zip(*corners_mm, strict=True))
    points_mm = np.stack(np.meshgrid(x, y), axis=-1) - scan.origins_mm[index, :2]
    pixels = np.rint(points_mm @ np.linalg.inv(scan.steps_mm[:, :2])).astype(int)
    on_image = ((pixels >= 0) & (pixels < scan.hu.shape[1:])).all(axis=-1)
    row, column = np.moveaxis(pixels * on_image[..., None], -1, 0)

    def png(hu: np.ndarray, window_hu: tuple[float, float]) -> str:
        file = io.BytesIO()
        side_by_side({"": np.where(on_image, hu[row, column], window_hu[0])}, window_hu).save(file, "PNG")
        return base64.b64encode(file.getvalue()).decode()

    pictures = {title: png(hu, window_hu) for title, hu in images.items()}
    pictures |= {title: png(hu, DIFFERENCE_WINDOW_HU) for title, hu in differences.items()}
    box_mm = (float(corners_mm[0][0]), float(corners_mm[0][1]), len(x) * step_mm, len(y) * step_mm)
    return Row(reason, index, box_mm, window_hu, pictures, outlines)


def _outlines(scan: Scan, index: int, places: Sequence[Sphere]) -> list[Outline]:
    heights_mm = [(scan.origins_mm[index] - one.centre_mm) @ scan.normal for one in places]
    return [
        (one.name, *one.centre_mm[:2], float(np.sqrt(one.radius_mm**2 - height**2)))
        for one, height in zip(places, heights_mm, strict=True)
        if abs(height) < one.radius_mm
    ]
