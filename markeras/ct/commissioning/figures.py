"""The figures that a physicist takes from a phantom scanned with and without metal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from markeras.constants import BLOOM_PIXELS, BONE_HU, HU_RANGE, METAL_HU, NEAR_MM
from markeras.ct.commissioning import image_metrics as metrics
from markeras.ct.commissioning.alignment import Scan, align
from markeras.errors import InputError

VERSION = 1
SOFT_TISSUE_HU = (-150, 150)
LUNG_HU = (-900, -400)


@dataclass(frozen=True)
class Sphere:
    """A region of the user's own, such as a plug of the phantom, in the corrected series' patient coordinates."""

    name: str
    centre_mm: tuple[float, float, float]
    radius_mm: float


def compare(
    corrected: Scan,
    reference: Scan,
    uncorrected: Scan | None = None,
    *,
    window_hu: tuple[float, float] = HU_RANGE,
    spheres: Sequence[Sphere] = (),
) -> dict[str, Any]:
    """Figures for `corrected`, and for `uncorrected` over the same pixels, on the slices that have metal."""
    try:
        alignment = align(corrected, reference)
    except InputError as error:
        raise InputError(f"the two cannot be aligned: {error}") from error
    scans = {"uncorrected": uncorrected, "corrected": corrected} if uncorrected else {"corrected": corrected}
    body = metrics.body_mask(alignment.reference) & alignment.covered
    under_bright = corrected.hu[(alignment.reference >= METAL_HU) & body]
    if under_bright.size and np.median(under_bright) < BONE_HU:
        raise InputError("the reference has metal where the corrected series has soft tissue; are the two swapped?")
    # What is as bright in the reference is enamel or contrast.
    metal = {
        name: (scan.hu >= METAL_HU) & (alignment.reference < METAL_HU - 500) & body for name, scan in scans.items()
    }
    any_metal = np.any(list(metal.values()), axis=0)
    scored = np.flatnonzero((any_metal if any_metal.any() else body).any(axis=(1, 2)))
    truth, pixel_mm = alignment.reference[scored], corrected.pixel_mm
    regions = _regions(truth, body[scored], any_metal[scored], pixel_mm)
    result: dict[str, Any] = {
        "version": VERSION,
        "window_hu": list(window_hu),
        "slices_scored": len(scored),
        "alignment": {name: getattr(alignment, name) for name in ("resampled", "shift_mm", "rotation_degrees")},
        "reference": {"noise_hu": metrics.noise(truth, pixel_mm, regions["soft_tissue"])},
    }
    for name, scan in scans.items():
        result[name] = _figures(scan.hu[scored], truth, regions, body[scored], pixel_mm, window_hu)
        result[name]["metal"] = _metal_figures(metal[name], metal.get("uncorrected"), corrected)
    for sphere in spheres:
        if sphere.name in result["corrected"]["regions"]:
            raise InputError(f"region {sphere.name}: that name is taken")
        inside = _inside(sphere, corrected) & alignment.covered & ~any_metal
        if not inside.any():
            raise InputError(f"region {sphere.name}: it holds no pixel that both series cover")
        for name, scan in scans.items():
            result[name]["regions"][sphere.name] = _region_figures(scan.hu, alignment.reference, inside)
    return result


def _regions(
    truth: np.ndarray, body: np.ndarray, metal: np.ndarray, pixel_mm: tuple[float, float]
) -> dict[str, np.ndarray]:
    """Each leaves out the metal and its bloom. Tissues are told by the reference, and keep clear of their edges."""
    near = np.zeros_like(metal)
    for index in np.flatnonzero(metal.any(axis=(1, 2))):
        near[index] = ndimage.distance_transform_edt(~metal[index], pixel_mm) <= NEAR_MM
    square = np.ones((1, 3, 3), bool)
    tissue = body & ~ndimage.binary_dilation(metal, square, BLOOM_PIXELS)
    calm = metrics.smooth(truth, pixel_mm, 1.0)

    def between(low: float, high: float) -> np.ndarray:
        return tissue & ndimage.binary_erosion((calm > low) & (calm < high), square)

    return {
        "body": tissue,
        "near_metal": tissue & near,
        "far_from_metal": tissue & ~near,
        "soft_tissue": between(*SOFT_TISSUE_HU),
        "bone": between(BONE_HU, np.inf),
        "lung": between(*LUNG_HU),
    }


def _inside(sphere: Sphere, scan: Scan) -> np.ndarray:
    inside = np.zeros(scan.hu.shape, bool)
    for index in np.flatnonzero(np.abs((scan.origins_mm - sphere.centre_mm) @ scan.normal) <= sphere.radius_mm):
        inside[index].flat = (
            np.linalg.norm(scan.slice_points_mm(int(index)) - sphere.centre_mm, axis=1) <= sphere.radius_mm
        )
    return inside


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
) -> dict[str, Any]:
    body = regions["body"]
    paths_mm = np.concatenate(
        [metrics.water_path_errors_mm(a, b, pixel_mm, c) for a, b, c in zip(hu, truth, body, strict=True)]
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
        "largest_shift_mm": float(shifts_mm.max(initial=0)),
    }
