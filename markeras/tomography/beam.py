"""The geometry of a scan of one slice. docs/conventions.md fixes the axes and the angles."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from markeras.errors import InputError


@dataclass(frozen=True, eq=False)
class Beam:
    """A fan beam on a flat detector, or a parallel beam, whose source is infinitely far away.

    At angle 0 the rays run down the image's columns and the channels run along its rows.

    Parameters
    ----------
    angles_rad : array_like
        Each view's angle.
    channels : int
        The number of detector channels.
    channel_mm : float, optional
        The detector's pitch at the centre of rotation.
    source_mm : float, optional
        The distance from the source to the centre of rotation. The default gives a parallel beam.
    offset_mm : float, optional
        The position of the detector's middle.

    Examples
    --------
    >>> from markeras.tomography.beam import Beam
    >>> Beam([0, np.pi / 2], channels=3, offset_mm=0.25).positions_mm.tolist()
    [-0.75, 0.25, 1.25]
    """

    angles_rad: np.ndarray
    channels: int
    channel_mm: float = 1.0
    source_mm: float = math.inf
    offset_mm: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "angles_rad", np.asarray(self.angles_rad, np.float64))
        if self.angles_rad.ndim != 1 or not self.angles_rad.size or not np.isfinite(self.angles_rad).all():
            raise InputError(f"angles_rad must be a list of finite angles; got {self.angles_rad!r}")
        for name in ("channels", "channel_mm", "source_mm"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} must be positive; got {getattr(self, name)}")

    @classmethod
    def parallel(cls, views: int, channels: int, channel_mm: float = 1.0) -> "Beam":
        """A parallel beam with evenly spaced views over half a turn.

        Parameters
        ----------
        views : int
            The number of views.
        channels : int
            The number of detector channels.
        channel_mm : float, optional
            The detector's pitch at the centre of rotation.

        Examples
        --------
        >>> from markeras.tomography.beam import Beam
        >>> np.degrees(Beam.parallel(views=4, channels=48).angles_rad).tolist()
        [0.0, 45.0, 90.0, 135.0]
        """
        return cls(np.arange(views) * np.pi / views, channels, channel_mm)

    @classmethod
    def fan(cls, views: int, channels: int, channel_mm: float, source_mm: float) -> "Beam":
        """A fan beam with evenly spaced views over a whole turn.

        Parameters
        ----------
        views : int
            The number of views.
        channels : int
            The number of detector channels.
        channel_mm : float
            The detector's pitch at the centre of rotation.
        source_mm : float
            The distance from the source to the centre of rotation.

        Examples
        --------
        >>> from markeras.tomography.beam import Beam
        >>> np.degrees(Beam.fan(views=4, channels=48, channel_mm=0.8, source_mm=595).angles_rad).tolist()
        [0.0, 90.0, 180.0, 270.0]
        """
        return cls(np.arange(views) * 2 * np.pi / views, channels, channel_mm, source_mm)

    @property
    def views(self) -> int:
        return len(self.angles_rad)

    @property
    def positions_mm(self) -> np.ndarray:
        """Where each channel's ray crosses the line through the centre of rotation that faces the source."""
        return (np.arange(self.channels) - (self.channels - 1) / 2) * self.channel_mm + self.offset_mm

    def channel_of(self, x_mm: ArrayLike, y_mm: ArrayLike) -> np.ndarray:
        """The fractional channel on which each point falls, as [views, points].

        Parameters
        ----------
        x_mm, y_mm : array_like
            The points, from the centre of rotation. x grows with the column and y with the row.

        Examples
        --------
        >>> from markeras.tomography.beam import Beam
        >>> Beam.parallel(views=2, channels=5).channel_of([1.5], [0]).tolist()
        [[3.5], [2.0]]
        """
        cos, sin = np.cos(self.angles_rad), np.sin(self.angles_rad)
        points = np.stack([x_mm, y_mm]).astype(np.float32)
        across = (np.stack([cos, -sin], 1) / self.channel_mm).astype(np.float32) @ points
        if math.isfinite(self.source_mm):
            across /= 1 + (np.stack([sin, cos], 1) / self.source_mm).astype(np.float32) @ points
        return across - np.float32(self.positions_mm[0] / self.channel_mm)

    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        """Rays as lines x cos(angle) - y sin(angle) = distance: angles [views, channels], distances [channels].

        Examples
        --------
        >>> from markeras.tomography.beam import Beam
        >>> angles_rad, distances_mm = Beam.parallel(views=2, channels=3).rays()
        >>> angles_rad.shape, distances_mm.tolist()
        ((2, 3), [-1.0, 0.0, 1.0])
        """
        fan_rad = np.arctan(self.positions_mm / self.source_mm)
        return self.angles_rad[:, None] + fan_rad, self.positions_mm * np.cos(fan_rad)
