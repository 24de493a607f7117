"""`markeras evaluate slices`: correct the examples of held-out patients, and score them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tqdm import tqdm

from markeras.constants import BLOOM_PIXELS
from markeras.ct.correction.corrector import Corrected, Corrector
from markeras.ct.files.slices import ArraySlice
from markeras.ct.learning.plan import KIND
from markeras.ct.learning.scores import score_slice, summarise
from markeras.ct.streaming import FAR_APART_MM, corrected_slices
from markeras.errors import InputError
from markeras.training.plan import Example
from markeras.training.records.manifest import Manifest
from markeras.training.records.stream import read_examples

UNCORRECTED = "uncorrected"
_NEEDED = ("artifact", "clean", "residual", "share", "distance", "pixel_mm", "position_mm")


def score_slices(
    data: Path, split: str, correctors: Mapping[str, Corrector]
) -> tuple[dict[str, dict[str, float]], int]:
    """Each corrector's summary, and the number of examples. Binned examples and those without streaks do not count."""
    manifest = Manifest.read(data)
    if manifest.kind != KIND:
        raise InputError(f"{data}: holds {manifest.kind}; expected {KIND}")
    features = {name: kind for name, kind in manifest.features.items() if name in _NEEDED}
    rows = []
    for path in tqdm(manifest.paths(data, split), "Scoring", unit="shard", leave=False, disable=None):
        examples = read_examples([path], features).as_numpy_iterator()
        if whole := [one for one in examples if len(one["artifact"]) == manifest.settings["matrix"]]:
            rows += _score_shard(whole, correctors)
    if not rows:
        raise InputError(f"{data}: the {split} split has no full-size example with metal")
    return {name: summarise([row[name] for row in rows]) for name in rows[0]}, len(rows)


def _score_shard(examples: list[Example], correctors: Mapping[str, Corrector]) -> list[dict[str, dict[str, float]]]:
    """The examples of one shard have one pixel size, and those of a run lie side by side."""
    hu, pixel_mm = [one["artifact"].astype(np.float32) for one in examples], float(examples[0]["pixel_mm"])
    positions_mm = [float(one.get("position_mm", index * FAR_APART_MM)) for index, one in enumerate(examples)]
    results = [{UNCORRECTED: Corrected(image, np.zeros(image.shape, bool))} for image in hu]
    for name, corrector in correctors.items():
        slices = ArraySlice.stack(hu, (pixel_mm, pixel_mm), positions_mm)
        for found, outcome in zip(results, corrected_slices(slices, corrector), strict=True):
            after = outcome.after.values
            found[name] = (
                found[UNCORRECTED]
                if outcome.metal is None
                else Corrected(after, outcome.metal, outcome.share, outcome.error_hu)
            )
    return [
        score_slice(example, found, pixel_mm)
        for example, found in zip(examples, results, strict=True)
        if example["share"].any() and example["residual"][example["distance"] > BLOOM_PIXELS].any()
    ]
