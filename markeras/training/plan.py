"""A data set before it is made: independent, seeded jobs that any machine turns into the same examples."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from markeras.errors import InputError

# Named images of one shape, and single numbers.
type Example = dict[str, np.ndarray]
NUMBER = "number"
# So many examples go to an accelerator at a time.
CHUNK = 32


class Job(Protocol):
    """One shard's examples. Picklable."""

    @property
    def split(self) -> str: ...

    @property
    def patient(self) -> str: ...

    def examples(self) -> Iterable[Example]: ...


@runtime_checkable
class SplitJob(Job, Protocol):
    """A job of up to CHUNK examples, which another process can begin without any weights, and an accelerator finish."""

    @property
    def beginning(self) -> Hashable:
        """Equal for jobs that begin alike."""

    def begin(self) -> tuple[list[Example], Any]:
        """Some features of each example, and what `finish` needs for the rest."""

    def finish(self, begun: Any, names: tuple[str, ...], shape: tuple[int, int]) -> dict[str, Any]:
        """These features as tensors [CHUNK, *shape], with each example from the top left corner."""


@dataclass(frozen=True)
class Plan:
    """`features` gives each image's dtype, or NUMBER. `settings` is JSON that differs whenever the examples would."""

    kind: str
    features: dict[str, str]
    settings: dict[str, Any]
    jobs: Sequence[Job]


def split_patients(
    patients: Iterable[str], seed: int, validation: float | Sequence[str], test: float | Sequence[str]
) -> dict[str, str]:
    """Each patient's split. A held-out split is a list of patients, or a fraction that is drawn by the seed."""
    splits = dict.fromkeys(sorted(patients), "train")
    held_out = {"validation": validation, "test": test}
    for split, chosen in held_out.items():
        for patient in chosen if isinstance(chosen, Sequence) else ():
            if splits.get(patient) != "train":
                raise InputError(f"{split} patient {patient!r} is not in the data, or is held out twice")
            splits[patient] = split
    free = [patient for patient, split in splits.items() if split == "train"]
    if not free:
        raise InputError("no patient is left to train on")
    np.random.default_rng(seed).shuffle(free)
    for split, share in held_out.items():
        if isinstance(share, Sequence) or not share:
            continue
        for _ in range(min(max(round(share * len(splits)), 1), len(free) - 1)):
            splits[free.pop()] = split
    return splits
