"""The DICOM node's memory: each series' images and how far it has got, on disk, so that a restart loses nothing."""

import hashlib
import json
import logging
import re
import threading
import time
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from markeras.errors import blaming, check_version
from markeras.io.atomic import flush_to_disk, whole_file

VERSION = 1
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
    interrupted: bool = False  # the last transfer has not ended in an orderly release
    late_images: list[str] = field(default_factory=list)


@dataclass
class Job:
    """One series. Only `state` outlives the process: after a restart the quiet period starts again."""

    folder: Path
    state: State
    arrivals: int = 0
    last_heard: float = field(default_factory=time.monotonic)
    retry_at: float = 0.0
    senders: set[threading.Thread] = field(default_factory=set)

    @property
    def received(self) -> Path:
        return self.folder / "received"

    @property
    def corrected(self) -> Path:
        return self.folder / "corrected"

    def save(self) -> None:
        with whole_file(self.folder / STATE, durable=True) as partial:
            partial.write_text(json.dumps({"version": VERSION, **asdict(self.state)}, indent=1), "utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Job":
        with blaming(folder / STATE, "not a spool state that this markeras reads"):
            saved = json.loads((folder / STATE).read_text("utf-8"))
            check_version("spool", saved.pop("version"), VERSION, folder / STATE)
            return cls(folder, State(**saved | {"stage": Stage(saved["stage"])}))


class Spool:
    """Safe to call from the receiving threads and the working one at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._jobs = {state.parent.name: Job.load(state.parent) for state in sorted(folder.glob(f"*/{STATE}"))}
        for job in (job for job in self._jobs.values() if job.state.stage == Stage.HELD):
            log.warning("%s: still held, because %s", job.folder, "; ".join(job.state.notes[:3]))

    def store(self, series_uid: str, instance_uid: str, content: bytes, sender: threading.Thread) -> None:
        """Return only once the image is on the disk. The state goes first, so that no image is ever unaccounted for."""
        name = series_uid if re.fullmatch(r"[0-9][0-9.]{0,62}[0-9]", series_uid) else _digest(series_uid.encode())
        with self._lock:
            if name not in self._jobs or not self._jobs[name].folder.exists():
                self._jobs[name] = Job(self.folder / name, State())
            job = self._jobs[name]
            path = job.received / f"{_digest(content)}.dcm"
            if job.state.stage not in (Stage.SENDING, Stage.FORWARDED):
                self._reopen(job, sender)
            elif not path.exists():
                job.state.late_images.append(instance_uid)
                job.save()
                log.warning("%s: late image %s is kept, but is NOT in the forwarded series", job.folder, instance_uid)
            if not path.exists():
                with whole_file(path, durable=True) as partial:
                    partial.write_bytes(content)

    def _reopen(self, job: Job, sender: threading.Thread) -> None:
        job.arrivals += 1
        job.last_heard, job.retry_at = time.monotonic(), 0.0
        if sender not in job.senders or job.state.stage != Stage.RECEIVING:
            if job.state.stage == Stage.CORRECTED:
                log.warning("%s: more images came before anything was sent; starting again", job.folder)
            job.received.mkdir(parents=True, exist_ok=True)
            job.state = State(interrupted=True)
            job.save()
            flush_to_disk(self.folder)
            job.senders.add(sender)

    def released(self, sender: threading.Thread) -> None:
        """`sender` has ended its transfer in good order."""
        with self._lock:
            for job in (job for job in self._jobs.values() if sender in job.senders):
                job.senders.remove(sender)
                job.last_heard = time.monotonic()
                if not any(other.is_alive() for other in job.senders):
                    job.state.interrupted = False
                    job.save()

    def due(self, quiet_seconds: float) -> list[tuple[Job, int]]:
        """The jobs to work on now, each with its count of arrivals for `advance`."""
        now = time.monotonic()

        def is_due(job: Job) -> bool:
            if job.state.stage == Stage.RECEIVING:
                job.senders = {sender for sender in job.senders if sender.is_alive()}
                return not job.senders and now - job.last_heard >= quiet_seconds
            if job.state.stage == Stage.HELD:
                return (job.folder / OVERRIDE).exists()
            return job.state.stage in (Stage.CORRECTED, Stage.SENDING)

        with self._lock:
            return [(job, job.arrivals) for job in self._jobs.values() if now >= job.retry_at and is_due(job)]

    def advance(self, job: Job, arrivals: int, stage: Stage, notes: list[str] | None = None) -> bool:
        """Move on, unless more images have come since `arrivals` was counted."""
        with self._lock:
            if job.arrivals != arrivals:
                return False
            before = job.state
            job.state = State(stage, before.notes if notes is None else notes, before.interrupted, before.late_images)
            try:
                job.save()
            except OSError:
                job.state = before
                raise
            return True


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
