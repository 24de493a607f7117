"""Checkpoints: every variable of the network and its optimiser in one .npz file, which either back end reads."""

import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from markeras.errors import InputError, check_version
from markeras.io.atomic import whole_file

FORMAT_VERSION = 1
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


def restore_checkpoint(run: Path, network: keras.Model, identity: dict[str, Any]) -> Progress:
    path = run / CHECKPOINT
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file))
        state = json.loads(arrays["state"].item())
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise InputError(f"{path}: the checkpoint is damaged") from error
    check_version("checkpoint", state.pop("version", None), FORMAT_VERSION, path)
    if changed := _changes(state["identity"], identity):
        raise InputError(f"{run}: was started with another {changed[0]}; choose another folder")
    for index, variable in enumerate(_variables(network)):
        variable.assign(arrays[f"arr_{index}"])
    return Progress(**state)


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
