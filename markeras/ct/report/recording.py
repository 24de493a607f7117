"""Take down the figures, the implants and the pictures of a series while it is corrected."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from markeras.constants import BODY_HU
from markeras.ct.files.slices import CtSlice
from markeras.ct.report import packing
from markeras.ct.report.evidence import Pictures, Record
from markeras.ct.streaming import Outcome
from markeras.ct.structures.found import UNCERTAIN_HU, Tracer, uncertain_region
from markeras.ct.structures.implants import Implant, ImplantFinder

# Unchanged slices this near to a corrected one are kept whole, as they show what the anatomy should look like.
CONTEXT_MM = 15.0
# How many other slices get a small picture: enough to scroll through, or to recognise a series without metal.
_REDUCED_WITH_METAL, _REDUCED_WITHOUT = 120, 3
_UNCHANGED = {
    "metal_pixels": 0,
    "changed_pixels": 0,
    "uncertain_pixels": 0,
    "mean_change_hu": 0.0,
    "mean_abs_change_hu": 0.0,
    "max_abs_change_hu": 0.0,
}


class Recorder:
    """Call `add` for each slice in order, and then `finish`."""

    def __init__(self, slices: Sequence[CtSlice], pictures: Pictures, *, with_structures: bool) -> None:
        self._slices, self._pictures, self._finder = slices, pictures, ImplantFinder(slices)
        self._tracer = Tracer() if with_structures else None
        self._figures: dict[int, dict[str, Any]] = {}
        self._true_size = self._has_error = False

    def add(self, outcome: Outcome) -> None:
        if outcome.metal is None:
            return
        before, after, metal = outcome.before.hu(), outcome.after.hu(), outcome.metal
        marks, uncertain = metal * np.uint8(packing.METAL), None
        self._true_size |= outcome.share is not None
        if outcome.error_hu is not None:
            self._has_error, uncertain = True, uncertain_region(outcome.error_hu, metal)
            marks |= uncertain * np.uint8(packing.UNCERTAIN)
            self._pictures.add_error(outcome.index, outcome.error_hu)
        picture = packing.Picture(before, after, marks)
        self._figures[outcome.index] = _figures(picture, metal)
        self._pictures.add(outcome.index, picture)
        self._finder.add(outcome.index, before, metal)
        if self._tracer:
            self._tracer.add(outcome.index, metal, uncertain)

    def finish(self) -> Record:
        """The record's fields on what was found and changed."""
        for index, reduced in self._plain_slices().items():
            self._pictures.add(index, packing.plain(self._slices[index].load().hu(), reduced=reduced))
        implants = self._finder.implants()
        structures = self._tracer.structures(implants, true_size=self._true_size) if self._tracer else []
        self._pictures.add_structures(structures)
        return {
            "slices_with_metal": sum(one["metal_pixels"] > 0 for one in self._figures.values()),
            "slices_changed": sum(one["changed_pixels"] > 0 for one in self._figures.values()),
            "metal_at_true_size": self._true_size,
            "uncertain_above_hu": UNCERTAIN_HU if self._has_error else None,
            "implants": list(map(implant_fields, implants)),
            "structures": [one.name for one in structures],
            "slices": [self._figures.get(index, _UNCHANGED) for index in range(len(self._slices))],
        }

    def _plain_slices(self) -> dict[int, bool]:
        """The uncorrected slices that get a picture, and whether it is a small one."""
        positions = np.array([one.position_mm for one in self._slices])
        phases = np.array([one.phase for one in self._slices])
        near = np.zeros(len(positions), bool)
        for index in self._figures:
            near |= (np.abs(positions - positions[index]) <= CONTEXT_MM) & (phases == phases[index])
        far = np.flatnonzero(~near)
        wanted = min(len(far), _REDUCED_WITH_METAL if self._figures else _REDUCED_WITHOUT)
        small = {int(part[len(part) // 2]): True for part in np.array_split(far, wanted)} if wanted else {}
        return small | {index: False for index in np.flatnonzero(near).tolist() if index not in self._figures}


def implant_fields(implant: Implant) -> Record:
    fields = asdict(implant)
    pieces = fields.pop("pieces")
    return fields | {"first_slice": pieces[0][0], "last_slice": pieces[-1][0]}


def _figures(picture: packing.Picture, metal: np.ndarray) -> dict[str, Any]:
    """The means are over the body without its metal."""
    change = picture.after - picture.before
    in_body = change[(np.maximum(picture.before, picture.after) > BODY_HU) & ~metal]
    return {
        "metal_pixels": int(np.count_nonzero(metal)),
        "changed_pixels": int(np.count_nonzero(change)),
        "uncertain_pixels": int(np.count_nonzero(picture.marks & packing.UNCERTAIN)),
        "mean_change_hu": round(float(in_body.sum(dtype=float)) / max(in_body.size, 1), 2),
        "mean_abs_change_hu": round(float(np.abs(in_body).sum(dtype=float)) / max(in_body.size, 1), 2),
        "max_abs_change_hu": round(float(np.abs(change).max()), 2),
    }
