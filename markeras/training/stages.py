"""A run in stages, each of which trains on new examples, made with the weights that the last one left."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from markeras.errors import InputError
from markeras.training.feed import RECORDS
from markeras.training.recipe import Recipe
from markeras.training.records.manifest import Manifest


@dataclass(frozen=True)
class Stage:
    number: int
    end: int  # its last step
    recipe: Recipe  # with its own [data]


def remaining_stages(
    recipe: Recipe, data: Path, run: Path, step: int, save_weights: Callable[[Path], None]
) -> Iterator[Stage]:
    """The stages from `step` on. Ask for each only once the last has ended: it deletes that one's shards."""
    steps = recipe.training.steps
    starts = [start for start in recipe.training.stages if start < steps]
    if starts and Manifest.gather(data):
        raise InputError(
            f"{data}: holds shards, but each stage makes its own; give the clean data, or set training.stages=[]"
        )
    for number, (start, end) in enumerate(pairwise([0, *starts, steps])):
        if end <= step:
            continue
        model = run / f"stage-{number}.keras" if number else None
        if model and not model.exists():
            shutil.rmtree(run / RECORDS, ignore_errors=True)
            save_weights(model)
        settings = recipe.data_at(start)
        settings = recipe.task.in_stage(settings, number, (end - start) / steps, model) if starts else settings
        yield Stage(number, end, replace(recipe, data=settings))
