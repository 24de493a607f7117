"""What an example of slices holds, and how each image is stored. docs/training.md describes the features."""

from types import ModuleType
from typing import Any

import numpy as np

from markeras.training.plan import NUMBER

# What one unit of each image is stored as, in a byte.
BYTES_PER_UNIT = {
    **dict.fromkeys(("metal", "distance"), 1.0),
    **dict.fromkeys(("shadow", "share", "nearby_metal"), 255.0),
    **dict.fromkeys(("prior_error", "below_error", "above_error"), 0.25),
    **dict.fromkeys(("below_mm", "above_mm"), 20.0),
}
FEATURES = {
    **dict.fromkeys(("artifact", "clean", "residual", "implant", "li", "nmar", "prior", "below", "above"), "int16"),
    **dict.fromkeys(BYTES_PER_UNIT, "uint8"),
    **dict.fromkeys(("pixel_mm", "position_mm"), NUMBER),
}


def stored(name: str, image: Any, xp: ModuleType = np) -> Any:
    kind = np.iinfo(FEATURES[name])
    return xp.rint(image * BYTES_PER_UNIT.get(name, 1)).clip(kind.min, kind.max).astype(kind.dtype)
