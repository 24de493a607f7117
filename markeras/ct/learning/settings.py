"""A recipe's [data] table for slices. docs/training.md describes each setting."""

import math
from dataclasses import dataclass, field
from typing import Literal

from markeras.constants import AIR_HU, METAL_HU
from markeras.ct.correction.guided import SIZE_MULTIPLE
from markeras.errors import InputError
from markeras.settings import require_range
from markeras.simulation.implants.catalogue import IMPLANTS
from markeras.simulation.scanner import EXTENDED_HU_RANGE
from markeras.simulation.spectra import KVP


@dataclass(frozen=True)
class SliceData:
    examples: int = 1024
    held_out_examples: int = 64
    validation: float | tuple[str, ...] = 0.1
    test: float | tuple[str, ...] = 0.0
    patients: int = 0
    balance: float = 1.0
    seed: int = 0
    stage: int = 0
    matrix: int = 512
    window: int = 0
    implants: tuple[str, ...] = tuple(IMPLANTS)
    simulation: Literal["varied", "harsh", "zhang-yu"] = "varied"
    kvp: int = 0
    hu_range: tuple[float, ...] = ()
    pelvis_only: bool = False
    coarse_share: float = 0.0
    prior_from: str = "unet"
    not_metal: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def varied(self) -> bool:
        return self.simulation != "zhang-yu"

    def __post_init__(self) -> None:
        require_range(self, 1, 1e7, "examples", "held_out_examples")
        require_range(self, 0, 1, "validation", "test", "balance", "coarse_share")
        require_range(self, 0, math.inf, "patients", "seed", "stage", "window")
        require_range(self, -EXTENDED_HU_RANGE[1], 32767, "hu_range")
        if self.matrix % SIZE_MULTIPLE or not 64 <= self.matrix <= 1024:
            raise InputError(f"matrix must be a multiple of {SIZE_MULTIPLE} from 64 to 1024; got {self.matrix}")
        if not self.implants or set(self.implants) - set(IMPLANTS):
            raise InputError(f"implants must be some of {', '.join(IMPLANTS)}; got {list(self.implants)}")
        if self.kvp not in (0, *KVP):
            raise InputError(f"kvp must be one of {', '.join(map(str, KVP))}; got {self.kvp}")
        if self.hu_range and not (
            len(self.hu_range) == 2 and self.hu_range[0] <= AIR_HU < METAL_HU <= self.hu_range[1]
        ):
            raise InputError(
                f"hu_range must be the ends of the scanner's scale, such as [-1024, 3071]; got {list(self.hu_range)}"
            )
