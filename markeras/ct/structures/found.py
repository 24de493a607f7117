"""The structures that a correction finds: the metal, and the region in which the values are uncertain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from markeras.ct.structures.implants import CONTRAST_NAME, SMALL_NAME, Implant, label_pieces
from markeras.ct.structures.outlines import outlines

UNCERTAIN_NAME = "MAR_Uncertain"
# The uncertain region is where the expected absolute error is above this. It is meant to hold most errors over 150 HU,
# and single errors scatter well above their expected size.
UNCERTAIN_HU = 55
_RED, _YELLOW, _VIOLET = (255, 64, 64), (255, 220, 0), (190, 110, 255)


@dataclass(frozen=True)
class Structure:
    name: str
    description: str  # at most 64 characters
    colour: Sequence[int]
    outlines: Sequence[tuple[int, Sequence[Sequence[float]]]]  # each with the index of its slice


def uncertain_region(error_hu: np.ndarray, metal: np.ndarray) -> np.ndarray:
    """Without the metal, so that overriding this region's density never overrides the implant's."""
    # An error that is not a number is no ground for trust.
    return ~(error_hu <= UNCERTAIN_HU) & ~metal


class Tracer:
    """Call `add` for each corrected slice, and then `structures`."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[int, int], list[np.ndarray]] = {}
        self._uncertain: list[tuple[int, np.ndarray]] = []

    def add(self, index: int, metal: np.ndarray, uncertain: np.ndarray | None) -> None:
        from scipy import ndimage

        labels = label_pieces(metal)
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            corner = np.array([side.start for side in box])
            self._pieces[index, label] = [polygon + corner for polygon in outlines(labels[box] == label)]
        if uncertain is not None:
            self._uncertain += [(index, polygon) for polygon in outlines(uncertain)]

    def structures(self, implants: Sequence[Implant], *, true_size: bool) -> list[Structure]:
        size = "at true size" if true_size else "with the bloom around it"
        descriptions: Mapping[str, str] = {
            SMALL_NAME: f"Small metal objects, {size}",
            CONTRAST_NAME: "As bright as metal, but may be contrast or enamel",
        }
        found = []
        for name in dict.fromkeys(one.name for one in implants):
            pieces = sorted(piece for one in implants if one.name == name for piece in one.pieces)
            polygons = [(piece[0], polygon.tolist()) for piece in pieces for polygon in self._pieces[piece]]
            colour = _VIOLET if name == CONTRAST_NAME else _RED
            found.append(Structure(name, descriptions.get(name, f"Metal, {size}"), colour, polygons))
        if self._uncertain:
            polygons = [(index, polygon.tolist()) for index, polygon in self._uncertain]
            found.append(
                Structure(UNCERTAIN_NAME, "The corrected value may be wrong by over 150 HU", _YELLOW, polygons)
            )
        return found
