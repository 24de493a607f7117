"""A run in stages, each of which trains on new examples, made with the weights that the last one left."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from markeras.errors import InputError
from markeras.networks.store import MODEL_NAME
from markeras.training.feed import RECORDS
from markeras.training.recipe import Recipe
from markeras.training.records.manifest import Manifest


@dataclass(frozen=True)
class Stage:
    number: int
    end: int  # its last step
    recipe: Recipe  # with its own [data]
    later: Iterator[Recipe]  # the next stages', with the present weights in place of those that they will have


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
    spans = list(pairwise([0, *starts, steps]))

    def own_recipe(number: int, model: Path | None) -> Recipe:
        start, end = spans[number]
        settings = recipe.data_at(start)
        settings = recipe.task.in_stage(settings, number, (end - start) / steps, model) if starts else settings
        return replace(recipe, data=settings)

    def later(first: int) -> Iterator[Recipe]:
        with TemporaryDirectory() as scratch:
            save_weights(model := Path(scratch, MODEL_NAME))
            yield from (own_recipe(number, model) for number in range(first, len(spans)))

    for number, (_, end) in enumerate(spans):
        if end <= step:
            continue
        model = run / f"stage-{number}.keras" if number else None
        if model and not model.exists():
            shutil.rmtree(run / RECORDS, ignore_errors=True)
            save_weights(model)
        yield Stage(number, end, own_recipe(number, model), later(number + 1))
