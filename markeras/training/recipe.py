"""Recipes: TOML files that say which network to train, on what data and how. docs/training.md lists the settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from markeras.errors import InputError
from markeras.networks.store import ModelFile, find_model, named_model
from markeras.settings import as_table, parse_settings, require_range
from markeras.training.recipe_files import FORMAT_VERSION, find_recipe, naming, nested, overlay, read_layers
from markeras.training.task import Task

_TABLES = ("network", "data", "training")


@dataclass(frozen=True)
class Training:
    steps: int = 20_000
    batch_size: int = 8
    patch_size: int = 128
    patches_per_example: int = 8
    optimizer: Literal["adam", "soap"] = "adam"
    learning_rate: float = 1e-3
    final_learning_rate: float = 1e-5
    warmup_steps: int = 0
    schedule_steps: int = 0
    weight_decay: float = 0.0
    clip_norm: float = 0.0
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "float32"
    validate_every: int = 500
    validation_batches: int = 16
    seed: int = 0
    start_from: str = ""
    average_steps: int = 0
    keep_at: tuple[int, ...] = ()
    stages: tuple[int, ...] = ()
    data_from: dict[int, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        counts = ("steps", "batch_size", "patch_size", "patches_per_example", "validate_every", "validation_batches")
        require_range(self, 1, math.inf, *counts)
        require_range(self, 1e-12, 1, "learning_rate")
        require_range(self, 0, self.learning_rate, "final_learning_rate")
        require_range(self, 0, math.inf, "warmup_steps", "schedule_steps", "weight_decay", "clip_norm", "average_steps")
        require_range(self, 0, 2**30, "seed")
        if list(self.stages) != sorted(set(self.stages)) or min(self.stages, default=1) < 1:
            raise InputError(f"stages must list the steps at which later stages begin, rising; got {list(self.stages)}")


@dataclass(frozen=True)
class Recipe:
    path: Path
    task_name: str
    task: Task
    data: Any
    training: Training
    stated: frozenset[str] = frozenset()  # the settings under [network] that are not left to their defaults

    def start(self) -> ModelFile | None:
        """The model that a new run starts from."""
        return find_model(named_model(self.training.start_from), self.task_name) if self.training.start_from else None

    def with_start(self) -> "Recipe":
        return self.with_network(start.settings) if (start := self.start()) else self

    def with_network(self, stored: Mapping[str, Any]) -> "Recipe":
        """With a stored network's settings wherever the recipe states none."""
        unstated = {name: stored[name] for name in self.task.inherited if name in stored and name not in self.stated}
        return replace(self, task=parse_settings(type(self.task), as_table(self.task) | unstated))

    def data_at(self, step: int) -> Any:
        """The [data] with every change that `data_from` makes up to this step."""
        changes = (table for start, table in sorted(self.training.data_from.items()) if start <= step)
        return parse_settings(type(self.data), reduce(overlay, changes, as_table(self.data)))

    def as_json(self) -> dict[str, Any]:
        tables = dict(zip(_TABLES, map(as_table, (self.task, self.data, self.training)), strict=True))
        return {"version": FORMAT_VERSION, "task": self.task_name, **tables}


def parse_recipe(name: Path | str, tasks: Mapping[str, type[Task]], settings: Mapping[str, Any]) -> Recipe:
    """`settings` override the recipe's, by dotted names such as training.steps."""
    path = find_recipe(name)
    layers = read_layers(path)
    documents = [*reversed(layers.values()), *(nested(*setting) for setting in settings.items())]
    # A bad value may come from any of these.
    sources = [*map(str, layers), *([f"the overridden {', '.join(settings)}"] if settings else [])]
    with naming(" with ".join(sources)):
        return _parse(path, reduce(overlay, documents), tasks)


def parse_data[Settings](kind: type[Settings], settings: Mapping[str, Any]) -> Settings:
    """A [data] table without a recipe: the defaults, and `settings` by dotted names such as data.seed."""
    if others := [name for name in settings if not name.startswith("data.")]:
        raise InputError(f"{others[0]}: without a recipe, only the settings data.NAME can be given")
    document: dict[str, Any] = reduce(overlay, (nested(*setting) for setting in settings.items()), {"data": {}})
    return parse_settings(kind, document["data"])


def _parse(path: Path, document: dict[str, Any], tasks: Mapping[str, type[Task]]) -> Recipe:
    for key, value in document.items():
        if key != "task" and not (key in _TABLES and isinstance(value, dict)):
            entries = "version, extends, task, [network], [data] and [training]"
            raise InputError(f"unknown entry {key!r}: a recipe has {entries}")
    name = str(document.get("task", ""))
    if name not in tasks:
        raise InputError(f"task must be one of {', '.join(tasks)}; got {name!r}")
    kind = tasks[name]
    training = parse_settings(Training, document.get("training", {}))
    if training.patch_size % kind.patch_multiple:
        raise InputError(f"patch_size must be a multiple of {kind.patch_multiple}; got {training.patch_size}")
    task = parse_settings(kind, document.get("network", {}))
    data: Any = parse_settings(kind.data_settings, document.get("data", {}))
    recipe = Recipe(path, name, task, data, training, frozenset(document.get("network", {})))
    # A mistake in a late stage must not wait hours to be found.
    for start in training.data_from:
        recipe.data_at(start)
    return recipe
