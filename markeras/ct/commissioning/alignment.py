"""Lay a reference scan over another scan of the same object, or refuse the pair."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from markeras.constants import BONE_HU
from markeras.ct.commissioning.image_metrics import body_mask, dice, smooth
from markeras.ct.commissioning.motion import ARM_MM, find_motion, moved
from markeras.ct.commissioning.scan import Scan
from markeras.errors import InputError

MAX_ROTATION_DEGREES = 15
MIN_BODY_DICE, MIN_BONE_FOUND = 0.95, 0.6
# A smaller motion than this is within the fit's error, and resampling for it would only blur the reference.
NEGLIGIBLE_PIXELS = 0.25


@dataclass(frozen=True)
class Alignment:
    reference: np.ndarray  # on the scan's grid
    covered: np.ndarray
    shift_mm: tuple[float, ...]  # of the body's centre, from the scan to the reference
    rotation_degrees: tuple[float, ...]
    resampled: bool
    undetermined: tuple[str, ...]  # the motions that the object cannot show, such as "shift along z"


def align(scan: Scan, reference: Scan) -> Alignment:
    """`reference` on the grid of `scan`. Raises InputError if no rigid motion makes them one object."""
    motion, centre, undetermined = find_motion(scan, reference)
    turn = np.degrees(motion[3:] / ARM_MM)
    if (degrees := np.linalg.norm(turn)) > MAX_ROTATION_DEGREES:
        raise InputError(f"they differ by a turn of {degrees:.0f} degrees, past the limit of {MAX_ROTATION_DEGREES}")
    pixel_mm = min(scan.pixel_mm)
    in_pixels = motion / [pixel_mm, pixel_mm, *[scan.slice_mm] * 3, pixel_mm]
    if scan.same_grid(reference) and np.abs(in_pixels).max() < NEGLIGIBLE_PIXELS:
        result = Alignment(reference.hu, np.ones(scan.hu.shape, bool), (0, 0, 0), (0, 0, 0), False, undetermined)
    else:
        hu, covered = np.empty_like(scan.hu), np.empty(scan.hu.shape, bool)
        spline = ndimage.spline_filter(reference.hu, output=np.float32, mode="mirror")
        for index in range(len(hu)):
            indices, covered[index].flat = reference.indices(moved(scan.slice_points_mm(index), motion, centre))
            hu[index].flat = ndimage.map_coordinates(spline, indices, mode="mirror", prefilter=False)
        result = Alignment(hu, covered, tuple(motion[:3].tolist()), tuple(turn.tolist()), True, undetermined)
    _check_one_object(scan, reference, result)
    return result


def _check_one_object(scan: Scan, reference: Scan, alignment: Alignment) -> None:
    covered = alignment.covered
    body, reference_body = body_mask(scan.hu) & covered, body_mask(alignment.reference) & covered
    # Any two cylinders match if only their ends overlap.
    planes_mm = scan.origins_mm @ scan.normal
    shared_mm = planes_mm[reference_body.any(axis=(1, 2))]
    shorter_mm = min(np.ptp(planes_mm), np.ptp(reference.origins_mm @ reference.normal))
    if (
        not (body.any() and shared_mm.size)
        or np.ptp(shared_mm) + 2 * np.diff(planes_mm).max(initial=0) < shorter_mm / 2
    ):
        raise InputError("less than half of the shorter one overlaps the other")
    if (overlap := dice(body, reference_body)) < MIN_BODY_DICE:
        raise InputError(f"their outlines overlap by a Dice of {overlap:.2f} at best, under {MIN_BODY_DICE}")
    # On one grid and in one place, lost bone is the correction's fault, and is reported as such.
    bone = (smooth(alignment.reference, scan.pixel_mm, 1.0) > BONE_HU) & body
    if alignment.resampled and bone.sum() > 0.005 * body.sum():
        found = float((scan.hu[bone] > BONE_HU / 2).mean())
        if found < MIN_BONE_FOUND:
            raise InputError(f"only {found:.0%} of the reference's bone lies on bone")
