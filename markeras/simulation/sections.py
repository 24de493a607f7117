"""Metal cut through one plane, as the edges of its outline, and the length of each ray inside them."""

from typing import NamedTuple

import numpy as np
from skimage.measure import find_contours

from markeras.simulation.shapes import Shape
from markeras.tomography.beam import Beam

# For each material, [edges, 4]: the middle (x, y) of each edge in mm, and the step along it.
type Section = dict[str, np.ndarray]

SUBRAYS = 2
_LONGEST_EDGE_MM = 0.4


class Cut(NamedTuple):
    """A shape's signed distance on a fine grid of one plane."""

    distance_mm: np.ndarray
    x_mm: np.ndarray
    y_mm: np.ndarray
    step_mm: float

    def cover(self) -> np.ndarray:
        """The fraction of each cell of the grid that lies inside."""
        down, across = np.gradient(self.distance_mm)
        return np.clip(0.5 - self.distance_mm / (np.sqrt(down * down + across * across) + 1e-9), 0, 1)

    def edges(self) -> np.ndarray:
        outlines = [np.vstack([line[:-1:2], line[:1]])[:, ::-1] for line in find_contours(self.distance_mm, 0.0)]
        starts, ends = (np.vstack([line[part] for line in outlines]) for part in (np.s_[:-1], np.s_[1:]))
        middles = (starts + ends) / 2 * self.step_mm + (self.x_mm[0], self.y_mm[0])
        return np.hstack([middles, (ends - starts) * self.step_mm]).astype(np.float32)


def cut(shape: Shape, z_mm: float, step_mm: float) -> Cut | None:
    """None if the shape misses the plane."""
    boxes = [(solid, points) for solid in shape.solids if len(points := solid.outline_of_box_mm(z_mm))]
    if not boxes:
        return None
    ends = np.array([(points.min(0), points.max(0)) for _, points in boxes]) / step_mm
    first, last = np.floor(ends[:, 0]).astype(int) - 2, np.ceil(ends[:, 1]).astype(int) + 3
    corner = first.min(0)
    x, y = (np.arange(low, high, dtype=np.float32) * step_mm for low, high in zip(corner, last.max(0), strict=True))
    distance = np.full((len(y), len(x)), 2 * step_mm, np.float32)
    for (solid, _), (left, top), (right, bottom) in zip(boxes, first - corner, last - corner, strict=True):
        window = distance[top:bottom, left:right]
        np.minimum(window, solid.distance_mm(x[left:right], y[top:bottom, None], float(z_mm)), out=window)
    return Cut(distance, x, y, step_mm) if distance.min() < 0 else None


def edges_of_pixels(share: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The sides of the pixels, each weighted by the change in `share` across it, so that fractions count as such."""
    pieces = int(np.ceil(pixel_mm / _LONGEST_EDGE_MM))
    along = ((np.arange(pieces) + 0.5) / pieces - 0.5)[:, None, None]
    edges = []
    for axis, direction in enumerate(np.array([[1.0, 0], [0, -1]])):
        change = np.diff(share, axis=axis, prepend=0, append=0)
        index = np.argwhere(change)
        middles = (index - (np.array(change.shape) - 1) / 2)[:, ::-1] + along * direction
        steps = np.broadcast_to(change[tuple(index.T)][:, None] * direction / pieces, middles.shape)
        edges.append(np.concatenate([middles, steps], -1).reshape(-1, 4))
    return (np.vstack(edges) * pixel_mm).astype(np.float32)


def chords_mm(edges: np.ndarray, beam: Beam, first: np.ndarray, width: int) -> np.ndarray:
    """Each subray's length inside the edges, as [views, width * SUBRAYS] from each view's `first` channel.

    A chord is the sum of the depths of the edges that lie to one side of the ray, so it costs one step for each edge.
    """
    depth_mm = np.stack([np.sin(beam.angles_rad), np.cos(beam.angles_rad)], 1).astype(np.float32) @ edges[:, 2:].T
    subrays = width * SUBRAYS
    channel = beam.channel_of(edges[:, 0], edges[:, 1]) - (first - 0.5).astype(np.float32)
    position = np.clip(channel * SUBRAYS, 0, subrays - 2)
    whole = np.floor(position)
    index = (whole.astype(np.intp) + np.arange(beam.views)[:, None] * subrays).ravel()
    late_mm = (depth_mm * (position - whole)).ravel()
    steps = np.zeros(beam.views * subrays, np.float32)
    np.add.at(steps, index, depth_mm.ravel() - late_mm)
    np.add.at(steps[1:], index, late_mm)
    return np.abs(np.cumsum(steps.reshape(beam.views, subrays), 1))
