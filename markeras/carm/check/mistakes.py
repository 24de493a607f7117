"""The usual ways in which views and their geometry disagree, and when a check's losses point to one."""

from collections.abc import Callable

import tensorflow as tf

from markeras.backend import Tensor

# Metal shows in nearly every view, whatever the geometry. Bone that passes for it does so from some angles only, so a
# scan without metal has this fraction of views with no more than specks, and no object that lasts so long.
SPECKS_SHARE = 2e-4
FLEETING_VIEWS = 0.25
# A flipped or reversed scan nearly fits a mirror image of the metal, so thick implants only lose their edges.
SUSPECT_SHARE = 0.03
TRIAL_VIEWS = 30
UNKNOWN_CAUSE = (
    "the geometry does not fit the masks (wrong file or pixel size, flipped detector, reversed views), "
    "the patient moved too far, the grid is too coarse or too small, or none of it is metal"
)


def _transposed(masks: Tensor) -> Tensor:
    return tf.cond(tf.shape(masks)[1] == tf.shape(masks)[2], lambda: tf.transpose(masks, (0, 2, 1)), lambda: masks)


# Each undoes a mistake in some views' masks, or in the matrices of all views. So every trial judges the same masks.
MISTAKES: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "the views are in reverse order (--reverse-views)": lambda masks, matrices: (masks, matrices[::-1]),
    "the detector is flipped left to right (--flip-left-right)": lambda masks, matrices: (masks[:, :, ::-1], matrices),
    "the detector is flipped top to bottom (--flip-top-bottom)": lambda masks, matrices: (masks[:, ::-1], matrices),
    "rows and columns are swapped (--transpose)": lambda masks, matrices: (_transposed(masks), matrices),
}


def mostly_lost(total: Tensor, kept: Tensor, lasting: Tensor) -> Tensor:
    """From counts of pixels. Blobs that flicker may well outweigh a wire, and discarding them is the check's job."""
    return (kept < total / 2) & ((lasting > kept) | (kept < total / 10))


def is_saved(lost_share: Tensor, lost_share_undone: Tensor) -> Tensor:
    """Whether undoing a mistake saves most of what is discarded."""
    return lost_share_undone < lost_share / 2 - 0.01
