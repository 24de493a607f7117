"""The separate metal objects of a series, measured as its slices stream by. Only one slice's labels are held."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from markeras.constants import METAL_HU
from markeras.ct.files.slices import CtSlice

SMALL_NAME, CONTRAST_NAME = "Metal_Small", "Maybe_Contrast"
# Seeds, markers and clips are under this length even with their bloom. More than a few of them share one name.
SMALL_MM, _FEW = 12.0, 3
# No scanner makes thicker slices, so slices further apart than this have a gap between them.
_LONGEST_STEP_MM = 10.0
# Where 12-bit scales end. Another ceiling shows as a plateau: noise does not give this many pixels one top value.
_CEILINGS_HU, _PLATEAU_PIXELS = (2976.0, 3071.0), 4
# Metal this thick fills its central pixels, and even titanium then reads higher than undiluted iodine does.
_RESOLVED_MM, CONTRAST_PEAK_HU = 3.0, 6000.0
# A length is the greatest width along this many directions, which misses the true one by under 0.5%.
_DIRECTION_COUNT = 512


def _half_sphere(count: int) -> np.ndarray:
    height, turn = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - height**2)
    return np.stack([radius * np.cos(turn), radius * np.sin(turn), height])


_DIRECTIONS = _half_sphere(_DIRECTION_COUNT)


@dataclass(frozen=True)
class Implant:
    """Voxels of the metal mask that touch, if only by a corner."""

    name: str
    volume_mm3: float | None  # None in a lone slice, whose thickness no neighbour gives
    centre_mm: tuple[float, ...]  # in DICOM's patient coordinates
    length_mm: float  # the longest straight line between two of its points
    peak_hu: float
    clipped: bool  # it reaches the top of the HU scale, so its true peak is unknown
    possible_contrast: bool
    voxel: tuple[int, int, int]  # the slice, row and column of a voxel deep inside it; its centre may lie outside
    pieces: tuple[tuple[int, int], ...]  # each slice's index with a label that `label_pieces` gives there, in order


def label_pieces(metal: np.ndarray) -> np.ndarray:
    """Number the separate pieces of one slice's mask from 1."""
    from scipy import ndimage

    return ndimage.label(metal, np.ones((3, 3)))[0]


@dataclass(eq=False)
class _Growing:
    """Sums and extremes, which two pieces can pool when a later slice joins them."""

    volume_mm3: float
    moment: np.ndarray
    reach_mm: np.ndarray  # how far it goes along, and against, each of the directions
    peak_hu: float
    thickness_mm: float  # of the part that is as bright as metal
    widest: tuple[int, tuple[int, int, int]]  # its largest piece's pixel count and deepest voxel
    pieces: list[tuple[int, int]] = field(default_factory=list)

    def absorb(self, other: "_Growing") -> None:
        self.volume_mm3 += other.volume_mm3
        self.moment = self.moment + other.moment
        self.reach_mm = np.maximum(self.reach_mm, other.reach_mm)
        self.peak_hu = max(self.peak_hu, other.peak_hu)
        self.thickness_mm = max(self.thickness_mm, other.thickness_mm)
        self.widest = max(self.widest, other.widest)
        self.pieces += other.pieces


class ImplantFinder:
    """Call `add` for each slice with metal, in order, and then `implants`."""

    def __init__(self, slices: Sequence[CtSlice]) -> None:
        self._slices = slices
        self._last: tuple[int, np.ndarray] | None = None
        self._growing: dict[int, _Growing] = {}  # by their labels in the last slice
        self._ended: list[Implant] = []
        self._ceilings_hu: set[float] = set()

    def add(self, index: int, hu: np.ndarray, metal: np.ndarray) -> None:
        """`hu` is the slice before correction."""
        if not metal.any():
            return
        from scipy import ndimage

        if (top := hu[metal].max()) >= min(_CEILINGS_HU) and np.count_nonzero(hu[metal] == top) >= _PLATEAU_PIXELS:
            self._ceilings_hu.add(float(top))
        labels = label_pieces(metal)
        follows = self._last and self._last[0] == index - 1 and self._step_mm(index - 1)
        below = self._last[1] if self._last and follows else np.zeros_like(labels)
        earlier, current = self._growing, dict[int, _Growing]()
        for label, tight in enumerate(ndimage.find_objects(labels), 1):
            box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in tight)
            piece = labels[box] == label
            current[label] = own = self._measured(index, label, piece, hu[box], (box[0].start, box[1].start))
            for touched in np.unique(below[box][ndimage.binary_dilation(piece, np.ones((3, 3)))]).tolist():
                if touched and (other := earlier[touched]) is not own:
                    own.absorb(other)
                    for table in (earlier, current):
                        table.update({key: own for key, one in table.items() if one is other})
        going_on = set(current.values())
        self._ended += [self._closed(one) for one in dict.fromkeys(earlier.values()) if one not in going_on]
        self._last, self._growing = (index, labels), current

    def implants(self) -> list[Implant]:
        """Those with a name of their own come first, and the largest first among each kind."""
        found = [*self._ended, *map(self._closed, dict.fromkeys(self._growing.values()))]
        ceilings = self._ceilings_hu | ({max((one.peak_hu for one in found), default=0)} & set(_CEILINGS_HU))
        # A thin object is as faint whether it is metal or not. It is in doubt only where a thick one shows contrast.
        has_contrast = any(one.possible_contrast and one.peak_hu not in ceilings for one in found)
        for at, one in enumerate(found):
            clipped = one.peak_hu in ceilings
            doubted = has_contrast and one.peak_hu < CONTRAST_PEAK_HU and not clipped
            found[at] = replace(one, clipped=clipped, possible_contrast=doubted)
        small_count = sum(one.length_mm < SMALL_MM and not one.possible_contrast for one in found)

        def shared_name(one: Implant) -> str:
            small = small_count > _FEW and one.length_mm < SMALL_MM
            return CONTRAST_NAME if one.possible_contrast else SMALL_NAME if small else ""

        found.sort(key=lambda one: (bool(shared_name(one)), -(one.volume_mm3 or 0), -one.length_mm))
        return [replace(one, name=shared_name(one) or f"Metal_{number}") for number, one in enumerate(found, 1)]

    def _step_mm(self, index: int) -> float:
        """From a slice to the next, or 0 if they are not neighbours in one volume."""
        if not 0 <= index < len(self._slices) - 1:
            return 0
        low, high = self._slices[index], self._slices[index + 1]
        step_mm = high.position_mm - low.position_mm
        return step_mm if low.phase == high.phase and round(step_mm, 1) <= _LONGEST_STEP_MM else 0

    def _slice_mm(self, index: int) -> float:
        """A slice reaches halfway to each neighbour. 0 if it has none."""
        steps = [step for step in (self._step_mm(index - 1), self._step_mm(index)) if step]
        return sum(steps) / max(len(steps), 1)

    def _measured(self, index: int, label: int, piece: np.ndarray, hu: np.ndarray, corner: tuple[int, int]) -> _Growing:
        where = self._slices[index]
        steps_mm = where.steps_mm()
        start_mm = where.origin_mm + np.array(corner) @ steps_mm
        slice_mm = self._slice_mm(index) or min(where.pixel_mm)
        pixels = np.argwhere(piece)
        volume_mm3 = len(pixels) * where.pixel_mm[0] * where.pixel_mm[1] * slice_mm
        # Only the two ends of a row can be the furthest in any direction.
        firsts = np.flatnonzero(np.diff(pixels[:, 0], prepend=-1))
        along_mm = (start_mm + pixels[[*firsts, *(firsts - 1)]] @ steps_mm) @ _DIRECTIONS
        edges_mm = np.vstack([steps_mm, np.cross(*np.reshape(where.orientation, (2, 3))) * slice_mm])
        half_voxel_mm = np.linalg.norm(edges_mm @ _DIRECTIONS, axis=0) / 2
        row, column = np.add(np.unravel_index(_depth_mm(piece, where).argmax(), piece.shape), corner).tolist()
        return _Growing(
            volume_mm3=volume_mm3,
            moment=volume_mm3 * (start_mm + pixels.mean(0) @ steps_mm),
            reach_mm=np.stack([along_mm.max(0), -along_mm.min(0)]) + half_voxel_mm,
            peak_hu=float(hu[piece].max()),
            thickness_mm=2 * float(_depth_mm(piece & (hu >= METAL_HU), where).max()) - min(where.pixel_mm),
            widest=(len(pixels), (index, row, column)),
            pieces=[(index, label)],
        )

    def _closed(self, one: _Growing) -> Implant:
        """Its name, whether it is clipped, and the last word on contrast wait for the rest of the series."""
        return Implant(
            name="",
            volume_mm3=round(one.volume_mm3, 2) if self._slice_mm(one.pieces[0][0]) else None,
            centre_mm=tuple((one.moment / one.volume_mm3).round(2).tolist()),
            length_mm=round(float(one.reach_mm.sum(0).max()), 1),
            peak_hu=one.peak_hu,
            clipped=False,
            possible_contrast=one.thickness_mm >= _RESOLVED_MM and one.peak_hu < CONTRAST_PEAK_HU,
            voxel=one.widest[1],
            pieces=tuple(sorted(one.pieces)),
        )


def _depth_mm(mask: np.ndarray, where: CtSlice) -> np.ndarray:
    """From each pixel's centre to that of the nearest pixel outside the mask."""
    from scipy import ndimage

    return ndimage.distance_transform_edt(np.pad(mask, 1), where.pixel_mm)[1:-1, 1:-1]
