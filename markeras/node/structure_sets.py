"""Structure sets wait here until the series that they were drawn on is known."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from markeras.ct.files.series import Series
from markeras.ct.structures.relinking import StructureSet
from markeras.errors import InputError
from markeras.io.atomic import whole_file
from markeras.node.arrivals import Identity, digest, same_structure_set
from markeras.node.job import Job, Stage, log
from markeras.node.late_sets import add_late_set
from markeras.node.owners import NotYetError, owners_of
from markeras.node.spool import Spool

WAITING, UNPLACED = "structure-sets/waiting", "structure-sets/unplaced"


@dataclass
class _Waiting:
    identity: Identity
    came: float = field(default_factory=time.monotonic)
    retry_at: float = 0.0
    tried_with: list[tuple[Path, int]] | None = None  # its patient's series, and their counts of arrivals
    reason: str = ""  # why it waits, as last logged


class WaitingSets:
    """`store` is for the receiving threads, and `hand_out` for the working one."""

    def __init__(self, spool: Spool, quiet_seconds: float, retry_seconds: float) -> None:
        self.spool, self.quiet_seconds, self.retry_seconds = spool, quiet_seconds, retry_seconds
        found = {path: Identity.from_file(path) for path in sorted((spool.folder / WAITING).glob("[!.]*"))}
        self._waiting = {path: _Waiting(identity) for path, identity in found.items() if identity}

    def store(self, identity: Identity, content: bytes) -> None:
        path = self.spool.folder / WAITING / f"{digest(content)}.dcm"
        with self.spool.lock:
            _keep(content, path)
            self._waiting[path] = _Waiting(identity)

    def hand_out(self, due: list[Job]) -> None:
        """Decide as late as may be: when a series of the patient is about to move on, or none is on its way."""
        now = time.monotonic()
        sets = dict(self._waiting)
        patients = {waiting.identity.patient_id for waiting in sets.values()}
        theirs = self.spool.jobs(lambda job: "" in patients or not patients.isdisjoint(job.state.patients))
        for path, waiting in sets.items():
            # A set that names no patient is left to its frame of reference.
            jobs = [job for job in theirs if waiting.identity.patient_id in ("", *job.state.patients)]
            quiet = now - waiting.came >= self.quiet_seconds and all(job.state.stage != Stage.RECEIVING for job in jobs)
            counts = [(job.folder, job.arrivals) for job in jobs]
            if now >= waiting.retry_at and counts != waiting.tried_with and (quiet or any(job in due for job in jobs)):
                try:
                    self._place(path, waiting, jobs)
                    waiting.tried_with = counts
                except Exception as error:  # one set must not stop the node
                    waiting.retry_at = now + self.retry_seconds
                    log.error("%s: %s; trying again", path, error, exc_info=not isinstance(error, OSError))

    def _place(self, path: Path, waiting: _Waiting, jobs: list[Job]) -> None:
        instance_uid = waiting.identity.instance_uid
        if path.exists():
            try:
                owners = owners_of(StructureSet.read(path), jobs)
            except NotYetError as error:
                if (reason := _cause(error, path)) != waiting.reason:
                    waiting.reason = reason
                    log.warning("%s: structure set %s waits for its series: %s", path, instance_uid, reason)
                return
            except InputError as error:
                _keep(path.read_bytes(), kept := self.spool.folder / UNPLACED / path.name)
                log.warning("%s: structure set %s is NOT forwarded: %s", kept, instance_uid, _cause(error, path))
            else:
                for job, stacks in owners:
                    self._give(path, waiting.identity, job, stacks)
        with self.spool.lock:
            path.unlink(missing_ok=True)
            del self._waiting[path]

    def _give(self, path: Path, identity: Identity, job: Job, stacks: list[Series]) -> None:
        """The set enters the series' folder last, so that after a kill all of this is done again."""
        with self.spool.lock:
            namesakes = list(job.files.get(identity, []))
        if any(same_structure_set(path, other) for other in namesakes):
            return
        if job.is_sent:
            add_late_set(path, identity, job, stacks, self.spool)
        else:
            self.spool.reopen(job)
        with self.spool.lock:
            _keep(path.read_bytes(), job.received / path.name)
            job.forget_files()


def _cause(error: Exception, path: Path) -> str:
    return str(error).removeprefix(f"{path}: ")


def _keep(content: bytes, path: Path) -> None:
    with whole_file(path, durable=True) as partial:
        partial.write_bytes(content)
