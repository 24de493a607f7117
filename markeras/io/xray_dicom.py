"""What the header of an X-ray image says of its pixels: their scale, their polarity and the open field."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut

from markeras.io.dicom_file import codes, numbers

# A header that closes more of the field than this holds placeholders.
_MOST_CLOSED = 0.98


@dataclass(frozen=True)
class Scale:
    """`sign` is 1 if values rise with the beam's intensity, -1 if they fall, and 0 if the file does not say.

    `curve` is the header's word for values that are not in proportion to that intensity: LOG or DISP.
    """

    sign: int = 0
    curve: str = ""


class XrayHeader:
    """A file's tags, wherever an enhanced file's functional groups keep them."""

    def __init__(self, dataset: Dataset) -> None:
        self._sets = [dataset, *dataset.get("PixelIntensityRelationshipLUTSequence", [])]
        for group in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
            for item in dataset.get(group, [])[:1]:
                self._sets += [inner for macro in item if macro.VR == "SQ" for inner in macro.value]

    def numbers(self, *keywords: str) -> list[float]:
        return next((found for keyword in keywords for one in self._sets if (found := numbers(one, keyword))), [])

    def _value(self, keyword: str) -> Any:
        return next((found for one in self._sets if (found := one.get(keyword)) is not None), None)

    def _codes(self, keyword: str) -> list[str]:
        return next((found for one in self._sets if (found := codes(one, keyword))), [])

    def scaled(self, stored: np.ndarray) -> tuple[np.ndarray, Scale]:
        """The values after the header's table or rescaling, as intensities if the header tells how to get those."""
        dataset, relationship = self._sets[0], "".join(self._codes("PixelIntensityRelationship"))
        to_linear = [one for one in self._sets if one.get("LUTFunction") == "TO_LINEAR"]
        if tables := to_linear or dataset.get("ModalityLUTSequence"):
            holder = Dataset()
            holder.ModalityLUTSequence, holder.file_meta = [tables[0]], dataset.file_meta
            # In a LOG image, the Modality LUT is there to lead back to the beam's intensity.
            linear = to_linear or relationship in ("LIN", "LOG")
            return apply_modality_lut(stored, holder), Scale(1) if linear else Scale(0, relationship)
        sign = int(np.sign(self._value("PixelIntensityRelationshipSign") or 0))
        if relationship == "LIN" and sign < 0:
            stored, sign = 2 ** (dataset.BitsStored - dataset.PixelRepresentation) - 1 - stored.astype(np.float32), 1
        slope, intercept = (self.numbers("RescaleSlope") or [1])[0], (self.numbers("RescaleIntercept") or [0])[0]
        values = stored if (slope, intercept) == (1, 0) else stored * np.float32(slope) + np.float32(intercept)
        return values, Scale(-sign if slope < 0 else sign, relationship if relationship in ("LOG", "DISP") else "")

    def field(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """The pixels that the display's shutters and the collimator leave open, if the header has any."""
        if not (self._codes("ShutterShape") or self._codes("CollimatorShape")):
            return None
        from skimage.draw import polygon2mask

        row, column = np.ogrid[1 : shape[0] + 1, 1 : shape[1] + 1]  # DICOM counts from 1
        lit = np.ones(shape, bool)
        for kind in ("Shutter", "Collimator"):
            shapes = self._codes(f"{kind}Shape")
            sides = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
            edges = [edge for side in sides for edge in self.numbers(f"{kind}{side}Edge")]
            circle = self.numbers(f"CenterOfCircular{kind}") + self.numbers(f"RadiusOfCircular{kind}")
            corners = self.numbers(f"VerticesOfThePolygonal{kind}")
            if "RECTANGULAR" in shapes and len(edges) == 4:
                lit &= (column >= edges[0]) & (column <= edges[1]) & (row >= edges[2]) & (row <= edges[3])
            if "CIRCULAR" in shapes and len(circle) == 3:
                lit &= np.hypot(row - circle[0], column - circle[1]) <= circle[2]
            if "POLYGONAL" in shapes and len(corners) >= 6:
                lit &= polygon2mask(shape, np.reshape(corners, (-1, 2)) - 1)
        return lit if 0 < 1 - lit.mean() < _MOST_CLOSED else None
