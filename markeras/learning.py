"""Training for both jobs: the tasks that a recipe may name, and the way from clean data to a model."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from markeras.carm.learning.task import SegmentationTask
from markeras.ct.learning.slabs import CtSlab, find_slabs
from markeras.ct.learning.tasks import GuidedUnetTask, RlArcnnTask
from markeras.errors import InputError
from markeras.io.paths import existing
from markeras.networks.store import MODEL_NAME, named_model
from markeras.training import loop
from markeras.training.recipe import Recipe, parse_data, parse_recipe
from markeras.training.records.manifest import Manifest
from markeras.training.replicas import find_replicas
from markeras.training.task import Task


class _Segmentation(SegmentationTask):
    def slabs(self, source: Path) -> list[CtSlab]:
        return find_slabs(source)


TASKS: dict[str, type[Task]] = {"unet": GuidedUnetTask, "rl-arcnn": RlArcnnTask, "segmentation": _Segmentation}
# The task that builds each kind of shards when there is no recipe.
_BUILDERS: dict[str, type[Task]] = {task.kind: task for task in (GuidedUnetTask, _Segmentation)}


class Trained(NamedTuple):
    """The best model's file, the number of steps, and the rows of the run's log."""

    model: Path
    steps: int
    history: list[dict[str, float]]


def read_recipe(recipe: Path | str, settings: Mapping[str, Any] | None = None) -> Recipe:
    """Read and check a recipe, together with those that it extends.

    Parameters
    ----------
    recipe : str or Path
        A TOML file, or the name of a shipped recipe, such as "fine-tune" or "paper/residual-50".
    settings : dict, optional
        Values that override the recipe's, by names such as "training.steps".

    Returns
    -------
    Recipe
        Its tables as `task`, `data` and `training`. `as_json()` gives every setting, the defaults too.

    Examples
    --------
    >>> recipe = markeras.read_recipe("paper/ordinary-25", {"training.steps": 500})
    >>> recipe.training.patch_size, recipe.training.steps
    (25, 500)
    """
    return parse_recipe(recipe, TASKS, settings or {})


def build_shards(
    source: Path | str,
    out: Path | str,
    recipe: Path | str | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    kind: str | None = None,
    beam: str | None = None,
) -> Manifest:
    """Make training examples and write them as TFRecord shards, as `markeras build-tfrecords` does.

    The same data, settings and seed give the same shards. Call it again to finish an interrupted build.

    Parameters
    ----------
    source : str or Path
        A folder of CT without metal, as DICOM or NIfTI, or a folder of labelled C-arm scans.
    out : str or Path
        The folder for the shards.
    recipe : str or Path, optional
        A TOML file or the name of a shipped recipe, whose [data] table is used. Without one, the defaults are.
    settings : dict, optional
        Values that override those, by names such as "data.examples".
    kind : {"slices", "projections"}, optional
        Whether `source` holds CT or C-arm scans. By default it is what the recipe trains on, or else "slices".
    beam : str, optional
        Build on Apache Beam with these pipeline options, or with "" on this machine.

    Returns
    -------
    Manifest
        Its `shards` list each file's name, split and patient, and its `features` name what an example holds.

    Examples
    --------
    The folder `clean` holds the series of three patients.

    >>> small = {"data.examples": 2, "data.held_out_examples": 1, "data.matrix": 64, "data.implants": ["hip"]}
    >>> manifest = markeras.build_shards("clean", "few", "paper/residual-50", settings=small)
    >>> [shard["split"] for shard in manifest.shards]
    ['train', 'validation', 'test']
    """
    # These import TensorFlow, which a host that trains under JAX may lack.
    from markeras.carm.learning.labels import labels_inspected
    from markeras.training.records import shards
    from markeras.training.records.beam import build_shards_on_beam

    source, out = existing(source).absolute(), Path(out)
    task, data = _task_and_data(recipe, settings or {}, kind)
    plan = task.plan(source, data)
    inspected: AbstractContextManager[None] = (
        labels_inspected(source, out) if isinstance(task, SegmentationTask) else nullcontext()
    )
    with inspected:
        return shards.build_shards(plan, out) if beam is None else build_shards_on_beam(plan, out, beam)


def _task_and_data(recipe: Path | str | None, settings: Mapping[str, Any], kind: str | None) -> tuple[Task, Any]:
    if kind not in (None, *_BUILDERS):
        raise InputError(f"kind must be one of {', '.join(_BUILDERS)}; got {kind!r}")
    if recipe is None:
        task = _BUILDERS[kind or GuidedUnetTask.kind]()
        return task, parse_data(task.data_settings, settings)
    read = read_recipe(recipe, settings)
    if kind not in (None, read.task.kind):
        raise InputError(f"{recipe}: does not train on {kind}")
    # The examples must suit the network that the recipe will train, which a model that is not made yet cannot say.
    ready = read.training.start_from and named_model(read.training.start_from).exists()
    return (read.with_start() if ready else read).task, read.data


def read_examples(shards: Path | str, split: str = "train") -> Iterator[dict[str, np.ndarray]]:
    """Read the examples in a folder of shards, one at a time and in order.

    Parameters
    ----------
    shards : str or Path
        A folder that `build_shards` wrote, or the `records` folder of a run.
    split : {"train", "validation", "test"}, optional
        Whose examples to read.

    Returns
    -------
    iterator of dict
        Each example's images and numbers by name, in their stored types. docs/training.md says what they hold.

    Examples
    --------
    The folder `records` holds shards of slices at a matrix of 64.

    >>> example = next(markeras.read_examples("records"))
    >>> example["artifact"].shape, example["clean"].dtype.name
    ((64, 64), 'int16')
    """
    from markeras.training.records import stream

    manifest = Manifest.read(existing(shards))
    if not (paths := manifest.paths(Path(shards), split)):
        splits = dict.fromkeys(shard["split"] for shard in manifest.shards)
        raise InputError(f"{shards}: has no split {split!r}; its splits are {', '.join(splits)}")
    return stream.read_examples(paths, manifest.features).as_numpy_iterator()


def train(
    recipe: Path | str, data: Path | str, run: Path | str, *, settings: Mapping[str, Any] | None = None
) -> Trained:
    """Train a recipe's network, as `markeras train` does. The same call resumes a run that was interrupted.

    Every GPU is used. Where TF_CONFIG names several workers, call this before anything else uses TensorFlow.

    Parameters
    ----------
    recipe : str or Path
        A TOML file, or the name of a shipped recipe, such as "fine-tune" or "paper/residual-50".
    data : str or Path
        A folder of shards, or the clean data from which the recipe builds its own into the run's `records` folder.
    run : str or Path
        The folder for the model, the checkpoint and the logs.
    settings : dict, optional
        Values that override the recipe's, by names such as "training.steps".

    Returns
    -------
    Trained
        `model` is the file of the model with the least validation loss, and `steps` is how far the run has come.
        `history` has a row for each validation, with its "step", "loss" and "validation_loss".

    Examples
    --------
    The folder `records` holds shards of slices.

    >>> tiny = {"network.depth": 2, "network.filters": 2, "training.steps": 2, "training.validation_batches": 1}
    >>> trained = markeras.train("paper/residual-25", "records", "run", settings=tiny)
    >>> trained.model.as_posix(), [row["step"] for row in trained.history]
    ('run/model.keras', [2])
    """
    if Path(run).is_file():
        raise InputError(f"{run}: is a file; a run needs a folder")
    replicas = find_replicas()
    progress = loop.train(read_recipe(recipe, settings), existing(data), Path(run), replicas)
    return Trained(Path(run) / MODEL_NAME, progress.step, progress.history)
