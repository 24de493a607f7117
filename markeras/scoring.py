"""Score methods and models against the truth, for both jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from markeras.ct.correction.corrector import METHODS, Corrector
from markeras.ct.learning.scores import score_table
from markeras.errors import InputError
from markeras.io.paths import existing
from markeras.networks.store import find_model


@dataclass(frozen=True)
class Scores:
    """The figures of each method and model, over `slices` examples. It prints as a Markdown table."""

    figures: dict[str, dict[str, float]]
    slices: int

    def __str__(self) -> str:
        return score_table(self.figures)

    _repr_markdown_ = __str__


def score_slices(
    shards: Path | str,
    *,
    methods: str | Sequence[str] = (),
    models: Path | str | Sequence[Path | str] | Mapping[str, Path | str] = (),
    split: str = "validation",
) -> Scores:
    """Correct the examples of held-out patients and compare them with the truth, as `markeras evaluate slices` does.

    Parameters
    ----------
    shards : str or Path
        A folder of shards of slices, such as the `records` folder of a run.
    methods : str or sequence of str, optional
        Some of "unet", "rl-arcnn", "nmar" and "li". With neither `methods` nor `models`, all four are scored.
    models : str, Path, sequence or dict, optional
        Your own model files or runs. A dictionary gives each one its name in the table.
    split : {"validation", "test"}, optional
        Whose examples to score.

    Returns
    -------
    Scores
        `figures` has a row for "uncorrected" and for each method and model, with RMSE in HU and PSNR in dB.
        `slices` counts the examples. Printed, or shown in a notebook, it is a table.

    Examples
    --------
    The folder `records` holds shards of slices.

    >>> scores = markeras.score_slices("records", methods=["li"])
    >>> list(scores.figures), scores.figures["li"]["body_rmse_hu"] > 0
    (['uncorrected', 'li'], True)
    """
    from markeras.ct.learning import evaluate

    if split not in ("validation", "test"):
        raise InputError(f"split must be validation or test; got {split!r}")
    named = models if isinstance(models, Mapping) else {str(model): model for model in _several(models)}
    correctors = {
        str(method): Corrector(str(method)) for method in _several(methods) or ([] if named else METHODS[::-1])
    }
    for name, model in named.items():
        if (task := find_model(model).task) not in METHODS:
            raise InputError(f"{model}: is a model for {task}, and corrects no slices")
        correctors[name] = Corrector(task, model)
    return Scores(*evaluate.score_slices(existing(shards), split, correctors))


def score_segmentation(
    scans: Path | str, *, models: Path | str | Sequence[Path | str] = (), sliding: bool = False
) -> str:
    """Segment labelled C-arm scans and compare the masks with the truth, as `markeras evaluate segmentation` does.

    Parameters
    ----------
    scans : str or Path
        A scan's folder, or a folder of them. Each has `projections`, and either `masks` or `without-metal`.
    models : str, Path or sequence, optional
        Your own model files or runs, in place of the shipped model.
    sliding : bool, optional
        Run each network on sliding windows, as the paper does, instead of on whole views.

    Returns
    -------
    str
        Two Markdown tables: each model's area under the ROC curve, and the first model's IoU, Dice, precision and
        recall at three thresholds.

    Examples
    --------
    >>> import tifffile
    >>> scan = markeras.limb_phantom(views=2, pixels=96)
    >>> tifffile.imwrite("projections.tif", scan.intensities)
    >>> tifffile.imwrite("masks.tif", scan.masks.astype("uint8"))
    >>> print(markeras.score_segmentation("."))  # doctest: +ELLIPSIS
    Scans: 1. Patients: 1.
    ...
    """
    from markeras.carm.learning.evaluate import evaluate_segmentation

    return evaluate_segmentation(existing(scans), list(map(Path, _several(models))), sliding=sliding)


def _several(given: Path | str | Sequence[Path | str]) -> list[Path | str]:
    """One name would otherwise pass for a sequence of letters."""
    return [given] if isinstance(given, Path | str) else list(given)
