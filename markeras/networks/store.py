"""Model files: a `.keras` archive with one more member, which holds the format's version, the task and the recipe.

Finding and checking a file imports no Keras, so that a job can refuse a bad model, or name a good one, at once.
"""

import hashlib
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markeras.backend import Frozen
from markeras.errors import InputError, check_version
from markeras.io.atomic import whole_file

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 2
MODEL_NAME = "model.keras"
SHIPPED = Path(__file__).parent / "weights"
_MEMBER = "markeras.json"


@dataclass(frozen=True)
class ModelFile:
    path: Path
    task: str
    settings: dict[str, Any] = field(compare=False)
    sha256: str
    recipe: dict[str, Any] | None = field(default=None, compare=False)  # all of the one that made it

    def load(self) -> "keras.Model":
        import keras

        # A run may have saved a better model since, and reports must name the weights that were used.
        if hashlib.sha256(self.path.read_bytes()).hexdigest() != self.sha256:
            raise InputError(f"{self.path}: changed while it was in use; run again")
        return keras.saving.load_model(self.path, compile=False)

    def frozen(self) -> Frozen:
        return Frozen(self.load())


def find_model(model: Path | str, task: str | None = None) -> ModelFile:
    """Check a model file, the best model of a training run's folder or a shipped model, and that it is for `task`."""
    path = Path(model) if Path(model).exists() else named_model(str(model))
    path = (path / MODEL_NAME if path.is_dir() else path).absolute()
    if not path.is_file():
        raise InputError(f"{path}: no such model")
    try:
        with zipfile.ZipFile(path) as archive:
            about = json.loads(archive.read(_MEMBER))
            damaged = archive.testzip()
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path}: not a model that `markeras train` wrote") from error
    if damaged:
        raise InputError(f"{path}: the file is damaged")
    version = check_version("model", about.get("version"), FORMAT_VERSION, path)
    if task not in (None, about["task"]):
        raise InputError(f"{path}: expected a model for {task}; this one is for {about['task']}")
    # Until version 2, every U-Net saw single slices.
    settings = about["settings"] | ({"series": False} if about["task"] == "unet" and version < 2 else {})
    return ModelFile(path, about["task"], settings, hashlib.sha256(path.read_bytes()).hexdigest(), about.get("recipe"))


def shipped_model(name: str) -> Path:
    return SHIPPED / f"{name}.keras"


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.keras"))


def named_model(name: str) -> Path:
    """The model that a recipe names: a shipped one, or the path of a model or a run."""
    return shipped_model(name) if name in shipped_names() else Path(name)


def save_model(
    network: "keras.Model", path: Path, task: str, settings: dict[str, Any], recipe: dict[str, Any] | None = None
) -> None:
    """Write a network, made of Keras's own layers and ops only, whole or not at all."""
    with whole_file(path) as partial:
        network.save(partial)
        with zipfile.ZipFile(partial, "a") as archive:
            about = {"version": FORMAT_VERSION, "task": task, "settings": settings, "recipe": recipe}
            archive.writestr(_MEMBER, json.dumps(about))
