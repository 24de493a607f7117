"""Checkpoints: every variable of the network and its optimiser in one .npz file, which either back end reads."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from markeras.errors import InputError, blaming, check_version
from markeras.io.atomic import whole_file

FORMAT_VERSION = 2
CHECKPOINT = "checkpoint.npz"


@dataclass
class Progress:
    """How far a run has come. `identity` is its recipe and data, and `history` has a row for each validation."""

    identity: dict[str, Any]
    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)


def save_checkpoint(run: Path, network: keras.Model, progress: Progress) -> None:
    state = json.dumps({"version": FORMAT_VERSION, **asdict(progress)})
    with whole_file(run / CHECKPOINT, durable=True) as partial:
        np.savez(partial, *(keras.ops.convert_to_numpy(variable) for variable in _variables(network)), state=state)


def read_checkpoint(run: Path) -> tuple[Progress, dict[str, np.ndarray]]:
    """How far the run has come, and its variables for `restore`."""
    path = run / CHECKPOINT
    with blaming(path, "the checkpoint is damaged"), path.open("rb") as file:
        arrays = dict(np.load(file))
        state = json.loads(arrays.pop("state").item())
    version = check_version("checkpoint", state.pop("version", None), FORMAT_VERSION, path)
    if version < 2:
        # The kinds of implant that a recipe gets by default have grown. The data set's digest covers the examples.
        state["identity"]["data"].pop("implants", None)
    return Progress(**state), arrays


def restore(network: keras.Model, arrays: dict[str, np.ndarray]) -> None:
    for index, variable in enumerate(_variables(network)):
        variable.assign(arrays[f"arr_{index}"])


def require_unchanged(run: Path, stored: dict[str, Any], current: dict[str, Any]) -> None:
    if changed := _changes(stored, current):
        raise InputError(f"{run}: was started with another {changed[0]}; choose another folder")


def _changes(stored: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """The stored entries that differ now. A setting that a later release adds is no change."""
    changed = []
    for name, value in stored.items():
        if isinstance(value, dict):
            changed += _changes(value, current.get(name, {}))
        elif value != current.get(name):
            changed.append(name)
    return changed


def _variables(network: keras.Model) -> list[keras.Variable]:
    return [*network.weights, *network.optimizer.variables]
