"""Training for both jobs: the tasks that a recipe may name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from markeras.carm.learning.task import SegmentationTask
from markeras.ct.learning.tasks import GuidedUnetTask, RlArcnnTask
from markeras.training.recipe import Recipe, parse_recipe
from markeras.training.task import Task

TASKS: dict[str, type[Task]] = {"unet": GuidedUnetTask, "rl-arcnn": RlArcnnTask, "segmentation": SegmentationTask}


def read_recipe(recipe: Path | str, settings: Mapping[str, Any] | None = None) -> Recipe:
    return parse_recipe(recipe, TASKS, settings or {})
