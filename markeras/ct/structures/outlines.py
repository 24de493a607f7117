"""Between a slice's mask and its outlines, which are polygons of (row, column) with pixel centres at whole numbers."""

from collections.abc import Iterable

import numpy as np

_Corner = tuple[float, float]


def outlines(mask: np.ndarray) -> list[np.ndarray]:
    """One polygon along the pixels' edges for each piece of the mask, so that it has exactly their area.

    A channel without width joins each hole to the outside, as the standard's keyhole technique does. Readers differ on
    whether a contour inside another is a hole, and all of them read a keyhole alike.
    """
    from scipy import ndimage

    labels, polygons = ndimage.label(mask)[0], []
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        piece = np.pad(labels[box] == label, 1)
        polygons.append(_turning_points(_keyholed(piece)) + np.array([box[0].start, box[1].start]) - 1)
    return polygons


def filled(polygons: Iterable[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """The pixels whose centres are inside. A polygon inside another is a hole, and a tiny one still marks a pixel."""
    from skimage.draw import polygon2mask

    mask = np.zeros(shape, bool)
    for polygon in polygons:
        inside, middle = polygon2mask(shape, polygon), np.rint(polygon.mean(0)).astype(int)
        if not inside.any() and (middle >= 0).all() and (middle < shape).all():
            inside[tuple(middle)] = True
        mask ^= inside
    return mask


def _keyholed(piece: np.ndarray) -> list[_Corner]:
    from skimage.measure import find_contours

    outline, *holes = sorted(map(_corners, find_contours(piece, 0.5)))
    for hole in holes:
        # Going up from a hole, the first edge is that of the outside or of a higher hole, which is already joined.
        row, column = hole[0]
        while piece[int(row), int(column) : int(column) + 2].all():
            row -= 1
        at = outline.index((row, column))
        outline[at + 1 : at + 1] = [*hole, hole[0], (row, column)]
    return outline


def _corners(middles: np.ndarray) -> list[_Corner]:
    """From the middles of a closed run of pixel edges to the corners between them, starting at the top left."""
    one, following = middles[:-1], middles[1:]
    between = np.where(one % 1, one, np.where(following % 1, following, (one + following) / 2))
    corners = [(row, column) for row, column in between.tolist()]
    first = corners.index(min(corners))
    return corners[first:] + corners[:first]


def _turning_points(corners: list[_Corner]) -> np.ndarray:
    points = np.array(corners)
    steps = np.sign(points - np.roll(points, 1, 0))
    return points[(steps != np.roll(steps, -1, 0)).any(1)]
