"""Every figure by one name, which the table, the tolerances and the record share."""

from collections.abc import Iterable, Iterator
from typing import Any

from markeras.ct.commissioning.regions import REGIONS

COLUMNS = ("reference", "uncorrected", "baseline", "corrected")
PIXEL_CHANGES = {
    "pixels_changed": "Pixels that differ from the baseline",
    "largest_change_hu": "Largest difference from the baseline (HU)",
    "rms_change_hu": "RMS difference from the baseline in the body (HU)",
}
_OF_A_REGION = {"bias_hu": "mean error (HU)", "rmse_hu": "RMS error (HU)"}
_OF_AN_IMPLANT = {
    "diameter_mm": "diameter (mm)",
    "diameter_error_mm": "diameter less the true one (mm)",
    "widest_mm": "widest extent in the slice (mm)",
}
_OF_THE_SERIES = {
    "psnr_db": "PSNR without the metal (dB)",
    "psnr_with_metal_db": "PSNR with the metal (dB)",
    "ssim": "Structural similarity",
    "noise_hu": "Noise in soft tissue (HU)",
    "streak_amplitude_hu": "Streak amplitude (HU)",
    "bone_dice": "Overlap of bone (Dice)",
    "water_path_error_mm mean": "Water-equivalent path: mean error (mm)",
    "water_path_error_mm mean_absolute": "Water-equivalent path: mean absolute error (mm)",
    "water_path_error_mm percentile_95": "Water-equivalent path: 95th percentile of error (mm)",
    "water_path_error_mm largest": "Water-equivalent path: largest error (mm)",
    "metal pixels": "Metal: pixels",
    "metal objects": "Metal: separate objects",
    "metal share_kept": "Metal: fraction of pixels kept",
    "metal objects_lost": "Metal: objects lost",
    "metal largest_shift_mm": "Metal: largest shift of an object (mm)",
}
_PLACES = {"ssim": 4, "bone_dice": 3, "share_kept": 3}


def titles(regions: Iterable[str], implants: Iterable[str]) -> dict[str, str]:
    """The name and the title of each figure that can be asked for, with the user's own regions and implants."""
    places = {name: name.replace("_", " ").capitalize() for name in REGIONS} | {name: name for name in regions}
    return (
        {f"{name} {key}": f"{place}: {what}" for name, place in places.items() for key, what in _OF_A_REGION.items()}
        | _OF_THE_SERIES
        | {f"{name} {key}": f"{name}: {what}" for name in implants for key, what in _OF_AN_IMPLANT.items()}
    )


def by_name(figures: dict[str, Any]) -> dict[str, Any]:
    """One series' figures, without their nesting."""
    return dict(_flat(figures))


def _flat(figures: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in figures.items():
        if name in ("regions", "implants"):
            yield from ((f"{place} {key}", one[key]) for place, one in value.items() for key in one if key != "pixels")
        elif isinstance(value, dict):
            yield from ((f"{name} {key}", one) for key, one in value.items())
        else:
            yield name, value


def rounded(value: float, name: str) -> float:
    return round(value, _PLACES.get(name.rpartition(" ")[2], 2)) + 0  # the sum turns -0.0 into 0.0
