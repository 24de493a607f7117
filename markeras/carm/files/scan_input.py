"""What the C-arm jobs read: views as line integrals, with their geometry."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from markeras.carm.detector.polarity import require_polarity, require_range
from markeras.carm.files.geometry_file import read_geometry
from markeras.carm.files.projections import Exposure
from markeras.errors import InputError
from markeras.io.stacks import Detector, Stack
from markeras.tomography.cone_geometry import ConeGeometry


@dataclass(frozen=True)
class Layout:
    """How the stored views differ from what their geometry describes. The views themselves stay as they are stored.

    The views are transposed first and then flipped. `pixel_mm` and `origin_mm` are for RTK's geometry.
    """

    pixel_mm: float | None = None
    origin_mm: tuple[float, float] | None = None
    transpose: bool = False
    flip_left_right: bool = False
    flip_top_bottom: bool = False
    reverse_views: bool = False

    def detector(self, stack: Stack) -> Detector | None:
        detector = stack.detector
        if self.pixel_mm:
            detector = (detector or Detector.of_pitch(1, 1)).with_pitch(self.pixel_mm, stack.values.shape)
        if detector and self.origin_mm:
            detector = Detector(np.column_stack([detector.to_mm[:, :2], (*self.origin_mm, 1)]))
        return detector

    def geometry(self, path: Path, stack: Stack) -> ConeGeometry:
        views, *stored = stack.values.shape
        rows, columns = stored[::-1] if self.transpose else stored
        swap = np.eye(3)[[1, 0, 2] if self.transpose else [0, 1, 2]]
        detector = stack.detector and replace(stack.detector, to_mm=swap @ stack.detector.to_mm @ swap)
        geometry = read_geometry(path, (views, rows, columns), detector)
        flips = np.eye(3)
        for axis, (flipped, size) in enumerate(((self.flip_left_right, columns), (self.flip_top_bottom, rows))):
            flips[axis, [axis, 2]] = (-1, size - 1) if flipped else (1, 0)
        return geometry.remapped(swap @ flips, (stored[0], stored[1]))[:: -1 if self.reverse_views else 1]


@dataclass(frozen=True)
class ScanInput:
    images: Path
    geometry: Path | None
    exposure: Exposure = field(default_factory=Exposure)
    layout: Layout = field(default_factory=Layout)
    trust_polarity: bool = False

    def placed(self, stack: Stack) -> tuple[Stack, ConeGeometry | None]:
        stack = replace(stack, detector=self.layout.detector(stack))
        return stack, self.layout.geometry(self.geometry, stack) if self.geometry else None

    def line_integrals(self, *, exact: bool = False) -> tuple[Stack, ConeGeometry | None]:
        """Masks need only the look of the views. A volume needs `exact` values, which a display's scale has lost."""
        stack, geometry = self.placed(self.exposure.read_views(self.images))
        given = self.exposure.line_integrals
        try:
            if exact and stack.scale.curve and not given:
                raise InputError(
                    f"PixelIntensityRelationship is {stack.scale.curve}, and no table leads back to the beam's "
                    "intensity, so the HU would be wrong. Export linear images, or convert these to -ln(I / I0) and "
                    "use --line-integrals"
                )
            views = self.exposure.apply(stack)
            if not self.trust_polarity:
                if given and stack.scale.sign > 0:
                    raise InputError("the header says that values rise with the beam, so they are not -ln(I / I0)")
                known = bool(self.exposure.flat or self.exposure.i0)
                require_range(stack.values, views, are_line_integrals=given, i0_known=known)
                if not stack.scale.sign:
                    require_polarity(stack.values, views, are_line_integrals=given)
        except InputError as error:
            raise InputError(f"{self.images}: {error}") from error
        return replace(stack, values=views), geometry
