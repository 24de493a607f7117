"""A picture of some views with their masks."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from markeras.carm.packed_masks import PackedMasks

_TILE = 488
_ACROSS = 3
_KEPT, _DISCARDED, _RESTORED = (0, 150, 255), (255, 60, 0), (255, 220, 0)


def spread_views(count: int, first: Sequence[int] = ()) -> list[int]:
    """Six views to show: up to three of `first`, and others from all along the scan."""
    wanted = [*first[:3], *(np.array([0, 3, 5, 2, 4, 1]) * count // 6).tolist()]
    return sorted(list(dict.fromkeys(wanted))[:6])


def overlay(
    views: np.ndarray | None,
    before: np.ndarray | PackedMasks,
    after: PackedMasks | None,
    shown: Sequence[int],
    names: Sequence[int] = (),
) -> Image.Image:
    """The masks `before` the check and `after` it, over the line integrals if there are any."""
    scale = _TILE * (2 if len(shown) == 1 else 1) / max(before.shape[1:])
    width, height = (max(round(size * scale), 1) for size in before.shape[:0:-1])
    across = min(len(shown), _ACROSS)
    sheet = Image.new("RGB", (max(across * (width + 4), 330), -(-len(shown) // across) * (height + 4) + 22))
    draw = ImageDraw.Draw(sheet)
    for place, view in enumerate(shown):
        grey = np.zeros(before.shape[1:])
        if views is not None:
            # Half equalised, so that neither the collimator nor thick metal takes all of the contrast.
            levels = np.unique(np.quantile(views[view, ::4, ::4], np.linspace(0.005, 0.995, 24)))
            greys = np.linspace(0, 1, len(levels)) + (levels - levels[0]) / max(np.ptp(levels), 1e-6)
            grey = 235 * (1 - np.interp(views[view], levels, greys / 2))
        colour = np.repeat(grey[..., None], 3, axis=2)
        old, new = before[view], (before if after is None else after)[view]
        for where, tint in ((old & new, _KEPT), (old & ~new, _DISCARDED), (new & ~old, _RESTORED)):
            colour[where] = 0.45 * colour[where] + 0.55 * np.array(tint)
        corner = (place % across * (width + 4) + 2, place // across * (height + 4) + 24)
        sheet.paste(Image.fromarray(colour.astype(np.uint8)).resize((width, height), Image.Resampling.BOX), corner)
        draw.text(
            (corner[0] + 4, corner[1] + 2),
            f"view {(names or range(len(before)))[view]}",
            font_size=14,
            stroke_width=2,
            stroke_fill="black",
        )
    legend = [("metal", _KEPT), ("discarded by the check", _DISCARDED), ("restored by it", _RESTORED)]
    for left, (text, tint) in zip((4, 56, 220), legend[: 1 if after is None else 3], strict=False):
        draw.text((left, 3), text, tint, font_size=14)
    return sheet
