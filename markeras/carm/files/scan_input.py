"""What the C-arm jobs read: views as line integrals, with their geometry."""

from dataclasses import dataclass, field
from pathlib import Path

from markeras.carm.detector.polarity import require_line_integrals
from markeras.carm.files.geometry_file import read_geometry
from markeras.carm.files.projections import Exposure
from markeras.errors import InputError
from markeras.io.stacks import Stack, centred_detector
from markeras.tomography.cone_geometry import ConeGeometry


@dataclass(frozen=True)
class ScanInput:
    """`pixel_mm` is for RTK's geometry, when the images do not give their pixel size."""

    images: Path
    geometry: Path | None
    exposure: Exposure = field(default_factory=Exposure)
    pixel_mm: float | None = None
    trust_polarity: bool = False

    def placed(self, stack: Stack) -> tuple[Stack, ConeGeometry | None]:
        if self.pixel_mm:
            stack = Stack(stack.values, centred_detector(stack.values.shape, self.pixel_mm, self.pixel_mm))
        return stack, read_geometry(self.geometry, stack.values.shape, stack.to_mm) if self.geometry else None

    def line_integrals(self) -> tuple[Stack, ConeGeometry | None]:
        stack, geometry = self.placed(self.exposure.read_views(self.images))
        try:
            views = self.exposure.apply(stack.values)
            if not self.trust_polarity:
                known = bool(self.exposure.flat or self.exposure.i0)
                require_line_integrals(
                    stack.values, views, are_line_integrals=self.exposure.line_integrals, i0_known=known
                )
        except InputError as error:
            raise InputError(f"{self.images}: {error}") from error
        return Stack(views, stack.to_mm), geometry
