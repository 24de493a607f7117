"""What the consistency check threw away, followed from view to view, so that real metal never vanishes silently."""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from markeras.carm.check.consistency import view_weights
from markeras.carm.packed_masks import PackedMasks
from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid

INCONSISTENT, TOO_FEW, OUTSIDE_GRID = "inconsistent", "seen from too few views", "outside the grid"
_LEAST_VIEWS = 4
_LEAST_DEG = 4.0
_LEAST_PIXELS = 3
_MOST_SPOTS = 100  # the largest in each view
_MOST_GAP = 3


@dataclass(frozen=True)
class Discarded:
    """An object in `views` of the views from `first_view` to `last_view`. It is largest at `view`, `row`, `column`."""

    reason: str
    first_view: int
    last_view: int
    views: int
    mean_pixels: int
    view: int
    row: int
    column: int
    position_mm: list[float]


@dataclass(frozen=True)
class _Spot:
    view: int
    pixels: float
    centre: np.ndarray  # column, row
    half: np.ndarray


@dataclass
class _Track:
    spots: list[_Spot] = field(default_factory=list)

    def expected(self, view: int) -> np.ndarray:
        last, earlier = self.spots[-1], self.spots[max(len(self.spots) - 3, 0)]
        return last.centre + (last.centre - earlier.centre) / max(last.view - earlier.view, 1) * (view - last.view)


def persistent_discards(
    lost: PackedMasks, geometry: ConeGeometry, grid: VoxelGrid, coverage_deg: float
) -> list[Discarded]:
    """The objects in the `lost` pixels that persist across views, largest first."""
    weights, least_weight = (np.asarray(x) for x in view_weights(geometry.matrices, np.float64(coverage_deg)))
    corners = geometry.locate((np.argwhere(np.ones((2, 2, 2))) - 0.5) * geometry.field_mm)
    motions = 2 * np.abs(np.diff(corners, axis=0, prepend=corners[:1])).max(axis=1)
    tracks: list[_Track] = []
    active: list[_Track] = []
    for view, mask in enumerate(lost):
        active = [track for track in active if view - track.spots[-1].view <= _MOST_GAP]
        started = _follow(active, _spots(mask, view), motions[view])
        active, tracks = active + started, tracks + started
    lasting = [
        track.spots
        for track in tracks
        if len(track.spots) >= min(_LEAST_VIEWS, len(lost))
        and weights[[spot.view for spot in track.spots]].sum() >= min(_LEAST_DEG * 1000, least_weight)
    ]
    found = [_describe(spots, geometry, grid, weights / max(least_weight, 1)) for spots in lasting]
    return sorted(found, key=lambda one: -one.views * one.mean_pixels)


def _spots(mask: np.ndarray, view: int) -> list[_Spot]:
    rows, columns = np.divmod(np.flatnonzero(mask), mask.shape[1])
    if not len(rows):
        return []
    cell = max(min(mask.shape) // 240, 1)
    cells = np.zeros(np.array(mask.shape) // cell + 1, bool)
    cells[rows // cell, columns // cell] = True
    labels, _ = ndimage.label(cells, np.ones((3, 3)))
    boxes, owner = ndimage.find_objects(labels), labels[rows // cell, columns // cell] - 1
    areas = np.bincount(owner)
    centres = np.stack([np.bincount(owner, columns), np.bincount(owner, rows)], axis=1) / areas[:, None]
    return [
        _Spot(view, areas[k], centres[k], np.array([box.stop - box.start for box in boxes[k][::-1]]) * cell / 2)
        for k in np.argsort(-areas)[:_MOST_SPOTS]
        if areas[k] >= _LEAST_PIXELS
    ]


def _follow(tracks: list[_Track], spots: list[_Spot], motion: np.ndarray) -> list[_Track]:
    """Give each spot to the nearest track that could have moved there, and return new tracks for the others."""
    if not tracks or not spots:
        return [_Track([spot]) for spot in spots]
    view, started = spots[0].view, []
    expected = np.array([track.expected(view) for track in tracks])
    reach = np.array([t.spots[-1].half + 2 + motion * (1 if len(t.spots) == 1 else 0.15) for t in tracks])
    areas = np.array([track.spots[-1].pixels for track in tracks], float)
    late = np.array([view - track.spots[-1].view - 1 for track in tracks], float)
    for spot in spots:
        distance = (np.abs(expected - spot.centre) / (reach + spot.half)).max(axis=1)
        change = np.abs(np.log(areas / spot.pixels))
        cost = np.where((distance <= 1) & (change < np.log(4)), distance + change + late, np.inf)
        if np.isfinite(cost.min()):
            tracks[cost.argmin()].spots.append(spot)
            late[cost.argmin()] = np.inf
        else:
            started.append(_Track([spot]))
    return started


def _describe(spots: list[_Spot], geometry: ConeGeometry, grid: VoxelGrid, coverages: np.ndarray) -> Discarded:
    """Where the object's rays meet tells why it went. `coverages` are fractions of the least that is needed."""
    matrices = geometry.matrices[[spot.view for spot in spots]]
    planes = (matrices[:, :2] - np.array([spot.centre for spot in spots])[:, :, None] * matrices[:, 2:]).reshape(-1, 4)
    point = np.linalg.lstsq(planes[:, :3], -planes[:, 3])[0]
    pixels = geometry.locate(point)[:, 0] + 0.5
    coverage = coverages[((pixels >= 0) & (pixels < geometry.shape[::-1])).all(axis=1)].sum()
    beyond = np.abs(point).max() > grid.shape[0] * grid.voxel_mm / 2
    reason = TOO_FEW if coverage < (2 if beyond else 1.1) else OUTSIDE_GRID if beyond else INCONSISTENT
    largest = max(spots, key=lambda spot: spot.pixels)
    return Discarded(
        reason=reason,
        first_view=spots[0].view,
        last_view=spots[-1].view,
        views=len(spots),
        mean_pixels=round(float(np.mean([spot.pixels for spot in spots]))),
        view=largest.view,
        row=round(largest.centre[1]),
        column=round(largest.centre[0]),
        position_mm=point.round(1).tolist(),
    )
