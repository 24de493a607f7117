"""Scores of metal masks, and the tables of Gottschalk et al. (2021)."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

_BINS = 4096
COLUMNS = {
    "iou": "IoU, metal",
    "iou_both": "IoU, both classes",
    "dice": "Dice",
    "precision": "Precision",
    "recall": "Recall",
    "recall_k-wire": "Recall, K-wires",
    "recall_outside": "Recall, outside the field",
}


def mask_scores(
    found: np.ndarray, truth: np.ndarray, parts: Mapping[str, np.ndarray] | None = None
) -> dict[str, float]:
    """Over all pixels of a scan. `iou_both`, the paper's IoU, is the mean for metal and for background."""
    hits, marked, metal = (int(np.count_nonzero(mask)) for mask in (found & truth, found, truth))
    union = marked + metal - hits
    scores = {
        "iou": _ratio(hits, union),
        "iou_both": (_ratio(hits, union) + _ratio(truth.size - union, truth.size - hits)) / 2,
        "dice": _ratio(2 * hits, marked + metal),
        "precision": _ratio(hits, marked) if marked else float(not metal),
        "recall": _ratio(hits, metal),
    }
    return scores | {f"recall_{name}": float(found[part].mean()) for name, part in (parts or {}).items() if part.any()}


def area_under_curve(probabilities: Iterable[np.ndarray], truths: Iterable[np.ndarray]) -> float:
    """Of the ROC over all pixels, or NaN without both classes. Ranks are binned by logit, to resolve both ends."""
    counts = np.zeros(2 * _BINS)
    for probability, truth in zip(probabilities, truths, strict=True):
        clipped = np.clip(probability.astype(float), 1e-13, 1 - 1e-13)
        bins = ((np.log(clipped / (1 - clipped)) / 64 + 0.5) * _BINS).astype(int)
        counts += np.bincount((bins + truth * _BINS).ravel(), minlength=2 * _BINS)
    background, metal = counts.reshape(2, -1)
    pairs = background.sum() * metal.sum()
    return float(metal @ (np.cumsum(background) - background / 2) / pairs) if pairs else np.nan


def auc_table(rows: Mapping[str, Sequence[float]]) -> str:
    lines = [
        [name, *(f"{pick(values):.5f}" if values else "" for pick in (np.mean, np.min, np.max))]
        for name, values in rows.items()
    ]
    return _markdown(["Patch size", "Mean AUC", "Least", "Most"], lines)


def score_table(rows: Mapping[tuple[int, bool], Sequence[Mapping[str, float]]]) -> str:
    """Mean and standard deviation over scans, for each (threshold, checked)."""
    columns = [key for key in COLUMNS if any(key in scan for scans in rows.values() for scan in scans)]
    lines = []
    for (threshold, checked), scans in rows.items():
        values = [[scan[key] for scan in scans if key in scan] for key in columns]
        cells = [f"{np.mean(some):.3f} ± {np.std(some):.3f}" if some else "" for some in values]
        lines.append([str(threshold), "yes" if checked else "no", *cells])
    return _markdown(["Threshold", "Check", *(COLUMNS[key] for key in columns)], lines)


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 1.0


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    rows = (header, ["-" * width for width in widths], *lines)
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
