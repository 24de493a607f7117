"""Slices side by side in one picture."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw


def side_by_side(slices: Mapping[str, np.ndarray], window_hu: tuple[float, float] = (-200, 300)) -> Image.Image:
    """The slices, all of one shape, in one grey window, each under its title. A notebook shows the result."""
    low, high = window_hu
    grey = np.hstack([np.clip((hu - low) / (high - low), 0, 1) for hu in slices.values()])
    picture = Image.fromarray(np.rint(grey * 255).astype(np.uint8))
    pen, width = ImageDraw.Draw(picture), picture.width // len(slices)
    for index, title in enumerate(slices):
        pen.text((index * width + 8, 6), title, 255, font_size=max(width // 28, 10), stroke_width=1, stroke_fill=0)
    return picture
