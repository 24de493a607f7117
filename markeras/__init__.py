"""Metal artifact reduction for CT series and C-arm scans."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

__all__ = [
    "ConeGeometry",
    "InputError",
    "add_metal",
    "consistency_check",
    "line_integrals",
    "reconstruct",
    "reduce",
    "reduce_with_mask",
    "segment",
]

if TYPE_CHECKING:
    from markeras.carm.api import consistency_check, line_integrals, reconstruct, segment
    from markeras.ct.api import reduce, reduce_with_mask
    from markeras.errors import InputError
    from markeras.simulation.insertion import add_metal
    from markeras.tomography.cone_geometry import ConeGeometry
else:
    # Public names load on first use, so that `markeras --help` imports neither NumPy nor Keras.
    _HOMES = {
        "errors": ("InputError",),
        "ct.api": ("reduce", "reduce_with_mask"),
        "carm.api": ("consistency_check", "line_integrals", "reconstruct", "segment"),
        "simulation.insertion": ("add_metal",),
        "tomography.cone_geometry": ("ConeGeometry",),
    }

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"markeras.{module}"), name)
        raise AttributeError(f"module 'markeras' has no attribute {name!r}")
