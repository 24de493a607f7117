"""What the training loop needs to know of a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import keras
import numpy as np

from markeras.backend import Tensor
from markeras.errors import InputError
from markeras.networks.store import ModelFile
from markeras.training.plan import Plan
from markeras.training.records.patches import Focus, Images


class Task(ABC):
    """A frozen dataclass whose fields are a recipe's [network] table. They are stored with the model."""

    kind: ClassVar[str]  # of the shards that it reads
    features: ClassVar[tuple[str, ...]]
    data_settings: ClassVar[type]  # the dataclass of a recipe's [data] table
    patch_multiple: ClassVar[int] = 1
    inherited: ClassVar[tuple[str, ...]] = ()  # settings that, unless stated, follow the model that a run starts from

    @abstractmethod
    def build(self) -> keras.Model:
        """A new network, of Keras's own layers and ops, with a float32 output under every dtype policy."""

    @abstractmethod
    def plan(self, source: Path, settings: Any) -> Plan:
        """The examples to make when `markeras train` is given raw data instead of shards."""

    @abstractmethod
    def prepare(self, patches: Images, training: bool) -> tuple[Tensor, Tensor]:
        """The network's input and the loss's target, for a batch. This runs in tf.data."""

    @abstractmethod
    def loss(self, target: Tensor, output: Tensor) -> Tensor:
        """One value for each patch."""

    def in_stage(self, settings: Any, number: int, share: float, model: Path | None) -> Any:
        """The [data] for a stage with this `share` of the steps. After the first, `model` has the run's weights."""
        raise InputError("this task makes the same examples every time, so it has no stages")

    def starting_weights(self, start: ModelFile) -> list[np.ndarray]:
        """The weights that a new run takes from the model that it starts from."""
        return start.load().get_weights()

    def metrics(self) -> list[Callable[[Tensor, Tensor], Tensor]]:
        return []

    def focus(self) -> Focus | None:
        return None
