"""`markeras evaluate slices`: correct the examples of held-out patients, and score them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tqdm import tqdm

from markeras.constants import BLOOM_PIXELS
from markeras.ct.correction.corrector import Corrector
from markeras.ct.correction.screen import metal_mask
from markeras.ct.learning.plan import KIND
from markeras.ct.learning.scores import score_slice, summarise
from markeras.errors import InputError
from markeras.training.records.manifest import Manifest
from markeras.training.records.stream import read_examples

UNCORRECTED = "uncorrected"


def score_slices(
    data: Path, split: str, correctors: Mapping[str, Corrector]
) -> tuple[dict[str, dict[str, float]], int]:
    """Each corrector's summary, and the number of examples. Binned examples and those without streaks do not count."""
    manifest = Manifest.read(data)
    if manifest.kind != KIND:
        raise InputError(f"{data}: holds {manifest.kind}; expected {KIND}")
    features = {
        name: manifest.features[name] for name in ("artifact", "clean", "residual", "share", "distance", "pixel_mm")
    }
    rows = []
    for path in tqdm(manifest.paths(data, split), "Scoring", unit="shard", leave=False, disable=None):
        for example in read_examples([path], features).as_numpy_iterator():
            hu, pixel_mm = example["artifact"].astype(np.float32), float(example["pixel_mm"])
            spacing_mm = (pixel_mm, pixel_mm)
            streaks = example["residual"][example["distance"] > BLOOM_PIXELS].any()
            if len(hu) == manifest.settings["matrix"] and streaks and metal_mask(hu, spacing_mm).any():
                images = {name: one.correct(hu[None], spacing_mm).hu[0] for name, one in correctors.items()}
                rows.append(score_slice(example, {UNCORRECTED: hu} | images, pixel_mm))
    if not rows:
        raise InputError(f"{data}: the {split} split has no full-size example with metal")
    return {name: summarise([row[name] for row in rows]) for name in rows[0]}, len(rows)
