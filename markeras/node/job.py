"""One series in the spool: its folder, and the state that is kept in it."""

import json
import logging
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from markeras.errors import blaming, check_version
from markeras.io.atomic import whole_file
from markeras.node.arrivals import Identity
from markeras.node.transfers import Cut, Sender, Transfer

VERSION = 2
STATE, OVERRIDE = "state.json", "forward-anyway"

log = logging.getLogger("markeras.node")


class Stage(StrEnum):
    RECEIVING = "receiving"
    HELD = "held"
    REFUSED = "refused"
    CORRECTED = "corrected"
    SENDING = "sending"
    FORWARDED = "forwarded"


@dataclass
class State:
    stage: Stage = Stage.RECEIVING
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False  # a transfer is open; found on the disk at the start, it was cut off
    late_images: list[str] = field(default_factory=list)
    patients: list[str] = field(default_factory=list)  # one ID, but version 1 kept all who shared a series UID together
    cuts: list[Cut] = field(default_factory=list)
    lost_images: dict[str, str] = field(default_factory=dict)  # UIDs by key, of those offered and not stored


@dataclass(eq=False)
class Job:
    """Only `state` outlives the process: after a restart the quiet period starts again."""

    folder: Path
    state: State
    arrivals: int = 0
    last_heard: float = field(default_factory=time.monotonic)
    retry_at: float = 0.0
    transfers: dict[Sender, Transfer] = field(default_factory=dict)

    @property
    def received(self) -> Path:
        return self.folder / "received"

    @property
    def corrected(self) -> Path:
        return self.folder / "corrected"

    @property
    def is_sent(self) -> bool:
        """Whether the destination may have some of it, so that it can no longer change."""
        return self.state.stage in (Stage.SENDING, Stage.FORWARDED)

    @cached_property
    def files(self) -> defaultdict[Identity, list[Path]]:
        """What is in `received`. It is read when first asked for, so that a large spool opens at once."""
        files = defaultdict(list)
        for path in sorted(self.received.glob("[!.]*")):
            if identity := Identity.from_file(path):
                files[identity].append(path)
        return files

    @property
    def images(self) -> list[Identity]:
        return [one for one in self.files if not one.is_structure_set]

    def forget_files(self) -> None:
        self.__dict__.pop("files", None)

    def update(self, **changes: Any) -> None:
        """Change the state on the disk, and only then here."""
        state = replace(self.state, **changes, interrupted=bool(self.transfers))
        saved = {"version": VERSION, **asdict(state)}
        for cut in saved["cuts"]:
            del cut["ended"]  # a clock that means nothing to another process
        with whole_file(self.folder / STATE, durable=True) as partial:
            partial.write_text(json.dumps(saved, indent=1), "utf-8")
        self.state = state

    @classmethod
    def load(cls, folder: Path) -> "Job":
        with blaming(folder / STATE, "not a spool state that this markeras reads"):
            saved = json.loads((folder / STATE).read_text("utf-8"))
            version = check_version("spool", saved.pop("version"), VERSION, folder / STATE)
            cuts = [Cut(**cut) for cut in saved.get("cuts", [])]
            job = cls(folder, State(**saved | {"stage": Stage(saved["stage"]), "cuts": cuts}))
        if version == 1:
            results = map(Identity.from_file, job.corrected.glob("*/CT00001.dcm"))
            known = [*filter(None, results)] if job.is_sent else []
            job.state.patients = sorted({one.patient_id for one in known or job.images or job.files})
        if job.state.interrupted and not job.is_sent:
            # Which images that transfer brought is not on the disk, so it stands for all of them.
            job.state.cuts.append(Cut([one.key for one in job.images]))
        job.forget_files()
        return job
