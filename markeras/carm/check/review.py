"""The consistency check with its verdict: what it discarded, and whether the geometry can be right."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from markeras.carm.check.consistency import COVERAGE_DEG, Checked, check
from markeras.carm.check.discards import Discarded, persistent_discards
from markeras.errors import InputError
from markeras.tomography.cone_geometry import ConeGeometry

# Metal shows in nearly every view, whatever the geometry. Bone that passes for it does so from some angles only, so a
# scan without metal has this share of views with no more than specks, and no object that lasts so long.
_SPECKS_SHARE = 2e-4
_FLEETING_VIEWS = 0.25
_SUSPECT_SHARE = 0.03
_TRIAL_VIEWS = 30
_UNKNOWN_CAUSE = (
    "the geometry does not fit the masks (wrong file or pixel size, flipped detector, reversed views), "
    "the patient moved, the grid is too coarse or too small, or none of it is metal"
)


@dataclass(frozen=True, eq=False)
class Review:
    """`fault` is empty unless so much was discarded that the masks must not be used."""

    checked: Checked
    discarded: list[Discarded]
    discarded_share: float
    fault: str

    def accepted(self) -> Checked:
        if self.fault:
            raise InputError(self.fault)
        return self.checked


def review(masks: np.ndarray, geometry: ConeGeometry, *, sure: np.ndarray | None = None, **settings: Any) -> Review:
    """Check `masks` with the `settings` of `check`. The verdict rests on the `sure` part of them, by default all."""
    checked = check(masks, geometry, **settings)
    discarded = persistent_discards(
        masks, checked.masks, geometry, checked.grid, settings.get("coverage_deg", COVERAGE_DEG)
    )
    sure = masks if sure is None else sure
    total, kept = _overlap(sure, checked.masks)
    lasting = sum(one.views * one.mean_pixels for one in discarded)
    # Blobs that flicker may well outweigh a wire, and discarding them is the check's job.
    wrong = kept < total / 2 and (lasting > kept or kept < total / 10)
    bare = np.mean([np.count_nonzero(mask) < _SPECKS_SHARE * mask.size for mask in sure])
    specks = bare >= _FLEETING_VIEWS and all(one.views < _FLEETING_VIEWS * len(masks) for one in discarded)
    # A flipped or reversed scan nearly fits a mirror image of the metal, so thick implants only lose their edges.
    suspect = not specks and (wrong or min(lasting, total - kept) > _SUSPECT_SHARE * total)
    mistakes = _mistakes(sure, geometry, settings) if suspect else []
    fault = ""
    if mistakes or (wrong and not specks):
        cause = f"it looks as if {', or '.join(mistakes)}" if mistakes else _UNKNOWN_CAUSE
        fault = f"the consistency check discarded {1 - kept / total:.0%} of the metal: {cause}"
    total, kept = _overlap(masks, checked.masks)
    return Review(checked, discarded, 1 - kept / total if total else 0.0, fault)


def _overlap(masks: np.ndarray, others: np.ndarray) -> tuple[int, int]:
    return int(np.count_nonzero(masks)), sum(int(np.count_nonzero(a & b)) for a, b in zip(masks, others, strict=True))


def _mistakes(masks: np.ndarray, geometry: ConeGeometry, settings: dict[str, Any]) -> list[str]:
    """The usual mistakes whose undoing, on a few views, would save most of what is discarded."""
    settings = settings | {"visible": None}
    some = np.s_[:: max(len(masks) // _TRIAL_VIEWS, 1)]

    def lost(trial: np.ndarray) -> float:
        total, kept = _overlap(trial[some], check(trial[some], geometry[some], **settings).masks)
        return 1 - kept / max(total, 1)

    trials = {
        "the views are in reverse order (--reverse-views)": masks[::-1],
        "the detector is flipped left to right (--flip-left-right)": masks[:, :, ::-1],
        "the detector is flipped top to bottom (--flip-top-bottom)": masks[:, ::-1],
    }
    if masks.shape[1] == masks.shape[2]:
        trials["rows and columns are swapped (--transpose)"] = masks.swapaxes(1, 2)
    now, losses = lost(masks), {mistake: lost(trial) for mistake, trial in trials.items()}
    return [mistake for mistake in sorted(losses, key=losses.__getitem__) if losses[mistake] < now / 2 - 0.01]
