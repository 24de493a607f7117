"""Metal artifact reduction for CT series and C-arm scans."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0.dev0"

__all__ = [
    "ConeGeometry",
    "InputError",
    "add_metal",
    "build_shards",
    "consistency_check",
    "evaluate_series",
    "limb_phantom",
    "line_integrals",
    "pelvis_phantom",
    "read_examples",
    "read_recipe",
    "read_series",
    "reconstruct",
    "reduce",
    "reduce_folder",
    "reduce_with_findings",
    "reduce_with_mask",
    "score_segmentation",
    "score_slices",
    "segment",
    "side_by_side",
    "train",
    "write_series",
]

if TYPE_CHECKING:
    from markeras.carm.api import consistency_check, line_integrals, reconstruct, segment
    from markeras.carm.samples import limb_phantom
    from markeras.ct.api import reduce, reduce_with_findings, reduce_with_mask
    from markeras.ct.commissioning.api import evaluate_series
    from markeras.ct.samples import pelvis_phantom, side_by_side
    from markeras.ct.series_api import read_series, reduce_folder, write_series
    from markeras.errors import InputError
    from markeras.learning import build_shards, read_examples, read_recipe, train
    from markeras.scoring import score_segmentation, score_slices
    from markeras.simulation.insertion import add_metal
    from markeras.tomography.cone_geometry import ConeGeometry
else:
    import_module("markeras.backend")  # so that TensorFlow loads quietly
    # Public names load on first use, so that `markeras --help` imports neither NumPy nor Keras.
    _HOMES = {
        "errors": ("InputError",),
        "ct.api": ("reduce", "reduce_with_findings", "reduce_with_mask"),
        "ct.series_api": ("read_series", "reduce_folder", "write_series"),
        "ct.commissioning.api": ("evaluate_series",),
        "ct.samples": ("pelvis_phantom", "side_by_side"),
        "carm.api": ("consistency_check", "line_integrals", "reconstruct", "segment"),
        "carm.samples": ("limb_phantom",),
        "learning": ("build_shards", "read_examples", "read_recipe", "train"),
        "scoring": ("score_segmentation", "score_slices"),
        "simulation.insertion": ("add_metal",),
        "tomography.cone_geometry": ("ConeGeometry",),
    }

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"markeras.{module}"), name)
        raise AttributeError(f"module 'markeras' has no attribute {name!r}")

    def __dir__() -> list[str]:
        """So that a notebook completes the names that have not loaded yet."""
        return sorted({*globals(), *__all__})
