"""Level the soft tissue of a body that is wider than the detector.

Views of a body's middle cannot tell its level, and scatter makes a trunk read lower in the middle than at the rim. So
the soft tissue itself is the reference: its slow change from the axis outwards is taken out, and it reads as water.
"""

import numpy as np

from markeras.tomography.cone_geometry import ConeGeometry, VoxelGrid

_CELLS = 32
# Fat and muscle lie within this fraction of water's attenuation from the level, and lung and most bone do not.
_TISSUE_SPREAD = 0.2
_WIDEST_SPREAD = 0.4
_LEAST_TISSUE_SHARE = 0.3
_SOUND_RADIUS, _SOUND_HEIGHT = 0.95, 0.7  # of the field's radius; further out, views or rows are missing


def level_tissue(volume: np.ndarray, grid: VoxelGrid, geometry: ConeGeometry, water_per_mm: float) -> None:
    """Change `volume`, of attenuation per mm, in place. With too little soft tissue in it, it stays as it is."""
    side = max(min(grid.shape) // _CELLS, 1)
    counts = np.array(grid.shape) // side
    whole = volume[tuple(slice(count * side) for count in counts)]
    cells = whole.reshape(counts[0], side, counts[1], side, counts[2], side).mean(axis=(1, 3, 5)) / water_per_mm
    z, y, x = ((np.arange(size) - (size - 1) / 2) * grid.voxel_mm / geometry.radius_mm for size in grid.shape)

    def place(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        height = geometry.axis[0] * x + geometry.axis[1] * y + geometry.axis[2] * z
        return x**2 + y**2 + z**2 - height**2, height

    middles = [
        line[: count * side].reshape(count, side).mean(axis=1) for line, count in zip((z, y, x), counts, strict=True)
    ]
    squared, height = place(middles[2], middles[1][:, None], middles[0][:, None, None])
    sound = (squared < _SOUND_RADIUS**2) & (np.abs(height) < _SOUND_HEIGHT)
    # A grid that shows only the middle of the field says nothing of the change towards the rim.
    if not sound.any() or squared[sound].max() < _SOUND_RADIUS**2 / 2:
        return
    values, squared, line = cells[sound], squared[sound], np.array([0.0, 1.0])
    for spread in (_WIDEST_SPREAD, _TISSUE_SPREAD, _TISSUE_SPREAD):
        tissue = np.abs(values - np.polyval(line, squared)) < spread
        if tissue.mean() < _LEAST_TISSUE_SHARE:
            return
        line = np.polyfit(squared[tissue], values[tissue], 1)
    for plane, along in zip(volume, z, strict=True):
        level = np.polyval(line, np.minimum(place(x, y[:, None], along)[0], 1)).astype(np.float32)
        # Air stays air, and what is denser than tissue moves as far as tissue does.
        plane += (1 / level - 1) * plane.clip(0, level * np.float32(water_per_mm))
