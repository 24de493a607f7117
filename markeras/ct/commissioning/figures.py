"""The figures that a physicist takes from a phantom scanned with and without metal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from markeras.constants import BONE_HU, HU_RANGE, METAL_HU
from markeras.ct.commissioning import image_metrics as metrics
from markeras.ct.commissioning.alignment import Alignment, align
from markeras.ct.commissioning.implant_size import implant_size
from markeras.ct.commissioning.listing import by_name
from markeras.ct.commissioning.regions import Sphere, tissue_regions
from markeras.ct.commissioning.scan import Scan
from markeras.errors import InputError


@dataclass(frozen=True)
class Comparison:
    figures: dict[str, Any]  # not rounded, and NaN where there was nothing to measure
    scans: dict[str, Scan]  # all but the reference, on one grid
    alignment: Alignment
    metal: np.ndarray
    scored: np.ndarray  # the slices' indices
    tissue: np.ndarray  # the region `body` in those slices


def compare(
    corrected: Scan,
    reference: Scan,
    uncorrected: Scan | None = None,
    baseline: Scan | None = None,
    *,
    window_hu: tuple[float, float] = HU_RANGE,
    spheres: Sequence[Sphere] = (),
    implants: Sequence[Sphere] = (),
    calibration: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Comparison:
    """Figures for `corrected`, and for the others on its grid over the same pixels, on the slices that have metal."""
    try:
        alignment = align(corrected, reference)
    except InputError as error:
        raise InputError(f"the two cannot be aligned: {error}") from error
    given = {"uncorrected": uncorrected, "baseline": baseline, "corrected": corrected}
    scans = {name: scan for name, scan in given.items() if scan}
    body = metrics.body_mask(alignment.reference) & alignment.covered
    under_bright = corrected.hu[(alignment.reference >= METAL_HU) & body]
    if under_bright.size and np.median(under_bright) < BONE_HU:
        raise InputError("the reference has metal where the corrected series has soft tissue; are the two swapped?")
    # What is as bright in the reference is enamel or contrast.
    metal = {
        name: (scan.hu >= METAL_HU) & (alignment.reference < METAL_HU - 500) & body for name, scan in scans.items()
    }
    # The baseline has no say in the regions, or giving one would change the figures of the others.
    any_metal = metal["corrected"] | metal.get("uncorrected", False)
    scored = np.flatnonzero((any_metal if any_metal.any() else body).any(axis=(1, 2)))
    truth, pixel_mm = alignment.reference[scored], corrected.pixel_mm
    regions = tissue_regions(alignment.reference, body, any_metal, pixel_mm, scored)
    motion = ("resampled", "shift_mm", "rotation_degrees", "undetermined")
    result: dict[str, Any] = {
        "window_hu": list(window_hu),
        "slices_scored": len(scored),
        "alignment": {name: getattr(alignment, name) for name in motion},
        "reference": {"noise_hu": metrics.noise(truth, pixel_mm, regions["soft_tissue"])},
    }
    calibration = calibration or metrics.relative_stopping_power
    for name, scan in scans.items():
        result[name] = _figures(scan.hu[scored], truth, regions, body[scored], pixel_mm, window_hu, calibration)
        result[name]["metal"] = _metal_figures(metal[name], metal.get("uncorrected"), corrected)
        result[name]["implants"] = {one.name: implant_size(scan, one) for one in implants}
    for sphere in spheres:
        if sphere.name in result["corrected"]["regions"]:
            raise InputError(f"region {sphere.name}: that name is taken")
        inside = sphere.inside(corrected) & alignment.covered & ~any_metal
        if not inside.any():
            raise InputError(f"region {sphere.name}: it holds no pixel that both series cover")
        for name, scan in scans.items():
            result[name]["regions"][sphere.name] = _region_figures(scan.hu, alignment.reference, inside)
    if baseline:
        result["changes"] = _pixel_changes(corrected.hu, baseline.hu, body) | _figure_changes(result)
    return Comparison(result, scans, alignment, any_metal, scored, regions["body"])


def _pixel_changes(hu: np.ndarray, earlier: np.ndarray, body: np.ndarray) -> dict[str, float]:
    """Over every slice, and with the metal: a change can hide from all the figures."""
    return {
        "pixels_changed": int(np.count_nonzero(hu != earlier)),
        "largest_change_hu": float(np.abs(hu - earlier).max()),
        "rms_change_hu": metrics.rmse(hu, earlier, body),
    }


def _figure_changes(result: dict[str, Any]) -> dict[str, float]:
    now, earlier = by_name(result["corrected"]), by_name(result["baseline"])
    # Two infinite PSNRs have not changed either.
    return {
        name: 0 if value == earlier[name] else value - earlier[name]
        for name, value in now.items()
        if not isinstance(value, bool)
    }


def _region_figures(hu: np.ndarray, truth: np.ndarray, where: np.ndarray) -> dict[str, float]:
    return {
        "pixels": int(where.sum()),
        "bias_hu": metrics.bias(hu, truth, where),
        "rmse_hu": metrics.rmse(hu, truth, where),
    }


def _figures(
    hu: np.ndarray,
    truth: np.ndarray,
    regions: dict[str, np.ndarray],
    whole_body: np.ndarray,
    pixel_mm: tuple[float, float],
    window_hu: tuple[float, float],
    calibration: Callable[[np.ndarray], np.ndarray],
) -> dict[str, Any]:
    body = regions["body"]
    paths_mm = np.concatenate(
        [
            metrics.water_path_errors_mm(a, b, pixel_mm, c, calibration=calibration)
            for a, b, c in zip(hu, truth, body, strict=True)
        ]
    )
    return {
        "regions": {name: _region_figures(hu, truth, where) for name, where in regions.items() if where.any()},
        "psnr_db": metrics.psnr(hu, truth, body, window_hu=window_hu),
        "psnr_with_metal_db": metrics.psnr(hu, truth, whole_body, window_hu=window_hu),
        # The metal is blanked first, or it would count in the windows beside it.
        "ssim": metrics.ssim(np.where(whole_body & ~body, truth, hu), truth, body, window_hu=window_hu),
        "noise_hu": metrics.noise(np.where(whole_body & ~body, truth, hu), pixel_mm, regions["soft_tissue"]),
        "streak_amplitude_hu": metrics.streak_amplitude(hu, truth, pixel_mm, regions["soft_tissue"]),
        "bone_dice": metrics.dice((hu >= BONE_HU) & body, (truth >= BONE_HU) & body),
        "water_path_error_mm": {
            "mean": float(paths_mm.mean()),
            "mean_absolute": float(np.abs(paths_mm).mean()),
            "percentile_95": float(np.percentile(np.abs(paths_mm), 95)),
            "largest": float(np.abs(paths_mm).max()),
        },
    }


def _metal_figures(metal: np.ndarray, before: np.ndarray | None, scan: Scan) -> dict[str, float]:
    """With `before`, also how each separate bright object of the uncorrected series has fared."""
    touching = np.ones((3, 3, 3), bool)
    figures: dict[str, float] = {"pixels": int(metal.sum()), "objects": ndimage.label(metal, touching)[1]}
    if before is None or not before.any():
        return figures
    labels, count = ndimage.label(before, touching)
    labels, points, kept = labels[before] - 1, scan.points_mm(np.argwhere(before)), metal[before]
    sizes, kept_sizes = np.bincount(labels), np.bincount(labels, kept)
    centres, kept_centres = (np.array([np.bincount(labels, axis * on) for axis in points.T]) for on in (1, kept))
    left = kept_sizes > 0
    shifts_mm = np.linalg.norm(centres[:, left] / sizes[left] - kept_centres[:, left] / kept_sizes[left], axis=0)
    return figures | {
        "share_kept": float(kept.mean()),
        "objects_lost": count - int(left.sum()),
        "largest_shift_mm": float(shifts_mm.max()) if left.any() else math.nan,
    }
