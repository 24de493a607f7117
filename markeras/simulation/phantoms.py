"""A female pelvis made of ellipses, for the demo, the notebooks and the tests."""

import numpy as np
from scipy import ndimage

from markeras.constants import AIR_HU
from markeras.simulation.shapes import Metal, Part, Soft, ball, moved, rod

FIELD_MM = 410.0
# Centre x, centre y, half width, half height (mm), turn (rad) and HU. Those off the midline are mirrored.
_ORGANS = (
    (0, 0, 176, 112, 0, 20),  # skin
    (0, 0, 174, 110, 0, -105),  # fat
    (0, 2, 152, 88, 0, 48),  # muscle
    (0, -4, 62, 76, 0, -95),  # pelvic fat
    (112, 52, 42, 3, -0.7, -90),  # fat between muscles
    (84, -62, 20, 12, 0.4, -95),
    (80, -62, 5, 5, 0, 130),  # vessel
    (0, -46, 40, 26, 0, 8),  # bladder
    (0, 6, 36, 22, 0, 55),  # cervix
    (0, 48, 17, 15, 0, 35),  # rectum
    (0, 46, 9, 6, 0, -950),
    (80, 0, 19, 50, 0, 850),  # acetabulum
    (80, 0, 15, 46, 0, 200),
    (97, -2, 27, 27, 0, 70),
    (97, -2, 23, 23, 0, 750),  # femoral head
    (97, -2, 21, 21, 0, 290),
    (0, 82, 24, 8, 0, 600),  # sacrum
    (0, 82, 21, 5, 0, 170),
)


def pelvis(matrix: int = 512, *, seed: int = 0, noise_hu: float = 8.0) -> np.ndarray:
    """Draw one axial slice of a female pelvis, on a field of FIELD_MM.

    Parameters
    ----------
    matrix : int
        The number of rows and of columns.
    seed : int
        Each seed gives a patient of another build, with other noise.
    noise_hu : float
        The noise's standard deviation.

    Returns
    -------
    numpy.ndarray
        float32 HU.

    Examples
    --------
    >>> from markeras.simulation.phantoms import pelvis
    >>> float(pelvis(64, noise_hu=0)[0, 0])
    -1000.0
    """
    rng = np.random.default_rng(seed)
    pixel_mm = FIELD_MM / matrix
    y, x = (np.indices((matrix, matrix), np.float32) - (matrix - 1) / 2) * pixel_mm
    wide, deep = rng.uniform(0.9, 1.08, 2)
    x, y = np.abs(x) / wide, y / deep
    hu = np.full((matrix, matrix), AIR_HU)
    for centre_x, centre_y, half_width, half_height, turn, value in _ORGANS:
        along = (x - centre_x) * np.cos(turn) + (y - centre_y) * np.sin(turn)
        aside = (y - centre_y) * np.cos(turn) - (x - centre_x) * np.sin(turn)
        depth_mm = (1 - np.hypot(along / half_width, aside / half_height)) * min(half_width, half_height)
        hu += np.clip(0.5 + depth_mm / pixel_mm, 0, 1) * (value - hu)
    noise = ndimage.gaussian_filter(rng.standard_normal(hu.shape), 0.6)
    return np.rint(ndimage.gaussian_filter(hu, 0.6) + noise * noise_hu / noise.std()).clip(-1024).astype(np.float32)


def tandem_and_ovoids() -> list[Part]:
    """A steel applicator in the phantom's cervix, with plastic caps and a contrast balloon in the bladder."""

    def channel(diameter_mm: float, length_mm: float, tilt_rad: float) -> list[Part]:
        lumen = rod(diameter_mm - 3, length_mm - 3, tilt_rad=tilt_rad)
        return [Soft(lumen, AIR_HU), Metal(rod(diameter_mm, length_mm, tilt_rad=tilt_rad) - lumen, "steel")]

    ovoid = [Soft(rod(22, 30, tilt_rad=1.2), 150), *channel(7, 22, 1.2)]
    balloon: list[Part] = [Soft(ball(22), 700)]
    return [*moved(balloon, 0, -40), *moved(ovoid, -18, 8), *moved(ovoid, 18, 8), *channel(6.5, 200, 0.3)]
