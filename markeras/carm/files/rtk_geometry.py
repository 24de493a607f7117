"""RTK's XML, whose matrices end in mm on the detector and whose orbit turns about y."""

from xml.etree import ElementTree

import numpy as np

from markeras.errors import InputError
from markeras.io.stacks import Detector

# RTK's axes are those of IEC 61217. For a patient lying head first on their back, its y points to the head and its z
# to the front. This takes DICOM's (left, back, head) to them.
PATIENT_TO_RTK = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
# Along the axis, the isocentre falls within this fraction of the detector from its middle. A wrong origin makes it 0.5.
_MOST_OFF_CENTRE = 0.15


def rtk_matrices(root: ElementTree.Element, detector: Detector | None, shape: tuple[int, ...] | None) -> np.ndarray:
    """(views, 3, 4), from the patient's axes to the pixels of a detector of (rows, columns)."""
    if root.tag != "RTKThreeDCircularGeometry":
        raise InputError(f"expected RTK's <RTKThreeDCircularGeometry>, got <{root.tag}>")
    if any(float(element.text or 0) for element in root.iter("RadiusCylindricalDetector")):
        raise InputError("the detector is cylindrical; only flat ones are supported")
    if detector is None or shape is None:
        raise InputError("RTK's geometry is in mm, and the images do not give their pixel size; pass --pixel-mm")
    words = [view.findtext("Matrix", "").split() for view in root.iter("Projection")]
    if not words or any(len(matrix) != 12 for matrix in words):
        raise InputError("expected a <Matrix> of 12 numbers in each <Projection>")
    matrices, to_mm = np.array(words, float).reshape(-1, 3, 4), detector.to_mm.copy()
    if not detector.has_origin:
        to_mm[:2, 2] = _origin_mm(matrices, to_mm[:2, :2] @ (np.array(shape[::-1]) - 1))
    return np.linalg.inv(to_mm) @ matrices @ PATIENT_TO_RTK


def _origin_mm(matrices: np.ndarray, size_mm: np.ndarray) -> np.ndarray:
    """Where the first pixel lies, for images that do not say.

    RTK reads such images with their first pixel at zero, and its users either put the offset into the geometry or
    centre the images. Only one of the two leaves the isocentre near the middle of the detector.
    """
    isocentre = np.median(matrices[:, :2, 3] / matrices[:, 2:, 3], axis=0) / size_mm
    for origin in (-0.5, 0.0):
        off_centre = np.abs(isocentre - origin - 0.5)
        # A displaced detector is off centre across the axis alone.
        if off_centre[1] < _MOST_OFF_CENTRE and off_centre[0] < 0.5:
            return origin * size_mm
    raise InputError(
        "the images do not say where their first pixel lies, and the isocentre is far from the detector's middle "
        "whether that pixel or the middle is at zero; pass --origin-mm, or correct --pixel-mm"
    )
