"""The pixels that each figure is taken over."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from markeras.constants import BLOOM_PIXELS, BONE_HU, NEAR_MM
from markeras.ct.commissioning.image_metrics import smooth
from markeras.ct.commissioning.scan import Scan

REGIONS = ("body", "near_metal", "far_from_metal", "soft_tissue", "bone", "lung")
SOFT_TISSUE_HU = (-150, 150)
LUNG_HU = (-900, -400)
_CALM_MM = 1.0
# The rim of any pocket of gas passes through lung's values, so a space is judged this far inside it.
_RIM_MM = 3.0
# For the inside of a lung, then of a lung plug: the least area in one slice in mm2, the lowest median, and the widest
# interquartile range in HU. Bowel gas is darker than either, and stool is smaller than a lung and rougher than a plug.
_LUNG_KINDS = ((1000, -920, 150), (100, -880, 40))


@dataclass(frozen=True)
class Sphere:
    """A place of the user's own, such as a plug of the phantom, in the corrected series' patient coordinates."""

    name: str
    centre_mm: tuple[float, float, float]
    radius_mm: float

    def inside(self, scan: Scan) -> np.ndarray:
        inside = np.zeros(scan.hu.shape, bool)
        for index in np.flatnonzero(np.abs((scan.origins_mm - self.centre_mm) @ scan.normal) <= self.radius_mm):
            distances_mm = np.linalg.norm(scan.slice_points_mm(int(index)) - self.centre_mm, axis=1)
            inside[index].flat = distances_mm <= self.radius_mm
        return inside


def tissue_regions(
    truth: np.ndarray, body: np.ndarray, metal: np.ndarray, pixel_mm: tuple[float, float], scored: np.ndarray
) -> dict[str, np.ndarray]:
    """REGIONS in the `scored` slices, less the metal and its bloom. Tissues are told by `truth`, clear of edges."""
    calm = smooth(truth, pixel_mm, _CALM_MM)
    # The tip of a lung is known only by the slices beyond it.
    lung = _lungs(calm, body, pixel_mm)[scored]
    calm, metal = calm[scored], metal[scored]
    near = np.zeros_like(metal)
    for index in np.flatnonzero(metal.any(axis=(1, 2))):
        near[index] = ndimage.distance_transform_edt(~metal[index], pixel_mm) <= NEAR_MM
    square = np.ones((1, 3, 3), bool)
    tissue = body[scored] & ~ndimage.binary_dilation(metal, square, BLOOM_PIXELS)

    def between(low: float, high: float) -> np.ndarray:
        return tissue & ndimage.binary_erosion((calm > low) & (calm < high), square)

    kinds = between(*SOFT_TISSUE_HU), between(BONE_HU, np.inf), between(*LUNG_HU) & lung
    return dict(zip(REGIONS, (tissue, tissue & near, tissue & ~near, *kinds), strict=True))


def _lungs(calm: np.ndarray, body: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """The insides of the airy spaces that are lungs or lung plugs, and not gas, stool or a gap."""
    inside = body & (calm < LUNG_HU[1])
    for index in np.flatnonzero(inside.any(axis=(1, 2))):
        inside[index] = ndimage.distance_transform_edt(inside[index], pixel_mm) > _RIM_MM
    labels = ndimage.label(inside)[0]
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        space = labels[box] == label
        area_mm2 = space.sum(axis=(1, 2)).max() * np.prod(pixel_mm)
        low, median, high = np.percentile(calm[box][space], [25, 50, 75])
        inside[box][space] = any(
            area_mm2 >= least_mm2 and median >= darkest_hu and high - low <= widest_hu
            for least_mm2, darkest_hu, widest_hu in _LUNG_KINDS
        )
    return inside
