"""The consistency check with its verdict: what it discarded, and whether the geometry can be right."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from markeras.carm.check.consistency import COVERAGE_DEG, Checked, check
from markeras.carm.check.discards import Discarded, persistent_discards
from markeras.carm.check.mistakes import (
    FLEETING_VIEWS,
    MISTAKES,
    SPECKS_SHARE,
    SUSPECT_SHARE,
    TRIAL_VIEWS,
    UNKNOWN_CAUSE,
    is_saved,
    mostly_lost,
)
from markeras.carm.check.motion import Motion, find_motion
from markeras.carm.check.tolerant import tolerant_check
from markeras.carm.packed_masks import PackedMasks
from markeras.errors import InputError
from markeras.tomography.cone_geometry import ConeGeometry

_STEADY_SHARE = 0.6  # of the usual area of metal, which nine views in ten reach
_MISPLACED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Review:
    """`fault` is empty unless so much was discarded that the masks must not be used."""

    checked: Checked
    discarded: list[Discarded]
    discarded_share: float
    fault: str
    motion: Motion | None = None

    def accepted(self) -> Checked:
        if self.fault:
            raise InputError(self.fault)
        return self.checked


def review(
    masks: np.ndarray | PackedMasks,
    geometry: ConeGeometry,
    *,
    sure: np.ndarray | PackedMasks | None = None,
    exact: bool = True,
    **settings: Any,
) -> Review:
    """Check `masks`. The verdict rests on the `sure` part of them, by default all.

    The `exact` check is the paper's, with the `settings` of `check`. The other tolerates motion and missed views, and
    takes only `visible`.
    """
    masks, motion = PackedMasks.of(masks), None
    sure = masks if sure is None else PackedMasks.of(sure)
    if exact:
        checked = check(masks, geometry, **settings)
    else:
        visible = settings.get("visible", np.ones(geometry.shape, bool))
        motion = find_motion(masks, geometry, visible)
        checked = tolerant_check(masks, sure, motion.followed, visible)
    discarded = persistent_discards(
        masks - checked.masks, checked.geometry, checked.grid, settings.get("coverage_deg", COVERAGE_DEG)
    )
    total, kept = _overlap(sure, checked.masks)
    lasting = sum(one.views * one.mean_pixels for one in discarded)
    areas = sure.areas()
    bare = np.mean(areas < SPECKS_SHARE * sure[0].size)
    # Masks that are there in every view, and yet agree only along stretches of the orbit, were not missed by a network.
    steady = np.quantile(areas, 0.1) > _STEADY_SHARE * np.median(areas)
    misplaced = steady and checked.mended_share > 0.5 and min(lasting, total - kept) > _MISPLACED_SHARE * total
    has_metal = bare < FLEETING_VIEWS or any(one.views >= FLEETING_VIEWS * len(masks) for one in discarded)
    wrong = has_metal and (misplaced or mostly_lost(total, kept, lasting))
    # The tolerant check may explain a mirror image away, as motion or as metal that some views missed.
    strained = checked.mended_share > SUSPECT_SHARE or (motion is not None and motion.largest_mm > 0)
    suspect = wrong or (has_metal and (strained or min(lasting, total - kept) > SUSPECT_SHARE * total))
    mistakes = _mistakes(sure, geometry, settings) if suspect else []
    fault = ""
    if mistakes:
        fault = f"the masks are not consistent in this geometry: it looks as if {', or '.join(mistakes)}"
    elif wrong:
        fault = f"the consistency check discarded {1 - kept / total:.0%} of the metal: {UNKNOWN_CAUSE}"
    total, kept = _overlap(masks, checked.masks)
    return Review(checked, discarded, 1 - kept / total if total else 0.0, fault, motion)


def _overlap(masks: PackedMasks, others: PackedMasks) -> tuple[int, int]:
    return masks.count(), (masks & others).count()


def _mistakes(masks: PackedMasks, geometry: ConeGeometry, settings: dict[str, Any]) -> list[str]:
    """The usual mistakes whose undoing, on a few views, would save most of what is discarded."""
    settings = settings | {"visible": None}
    step = max(len(masks) // TRIAL_VIEWS, 1)
    some = np.asarray(masks.every(step))

    def lost(marked: np.ndarray, matrices: np.ndarray) -> float:
        trial = PackedMasks.of(np.asarray(marked))
        total, kept = _overlap(trial, check(trial, ConeGeometry(matrices[::step], geometry.shape), **settings).masks)
        return 1 - kept / max(total, 1)

    now = lost(some, geometry.matrices)
    losses = {mistake: lost(*undo(some, geometry.matrices)) for mistake, undo in MISTAKES.items()}
    return [mistake for mistake in sorted(losses, key=losses.__getitem__) if is_saved(now, losses[mistake])]
