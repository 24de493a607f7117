"""A DICOM node that receives CT series, corrects them and forwards them."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from markeras.constants import AIR_HU
from markeras.ct.correction.corrector import Corrector
from markeras.ct.files.slices import ArraySlice
from markeras.ct.reduce_files import reduce_files
from markeras.ct.streaming import corrected_slices
from markeras.errors import InputError
from markeras.io.atomic import claimed, flush_to_disk
from markeras.node import receiving
from markeras.node.forwarding import Destination, forward, warnings_in
from markeras.node.holds import reasons_to_hold
from markeras.node.job import OVERRIDE, Job, Stage, log
from markeras.node.spool import Spool
from markeras.node.structure_sets import WaitingSets

_POLL_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Settings:
    callers: tuple[str, ...]  # each an AE title, or TITLE@ADDRESS
    destination: Destination
    ae_title: str = "MARKERAS"
    address: str = "127.0.0.1"
    port: int = 11112
    quiet_seconds: float = 30.0
    retry_seconds: float = 30.0
    pinned_sha256: str | None = None
    allow_corrected: bool = False


class Node:
    # While listening:
    spool: Spool
    _sets: WaitingSets
    _receiver: receiving.Receiver

    def __init__(self, folder: Path, corrector: Corrector, settings: Settings) -> None:
        pinned = settings.pinned_sha256
        if pinned is not None and pinned.lower() != corrector.weights_sha256:
            found = f"SHA-256 {corrector.weights_sha256}" if corrector.weights_sha256 else "no weights"
            raise InputError(f"the weights are pinned to {pinned}, but method {corrector.method} has {found}")
        self.folder, self.corrector, self.settings = folder, corrector, settings

    @contextmanager
    def listening(self) -> Iterator[int]:
        """Receive images, on other threads, while the block runs. Yields the port."""
        settings = self.settings
        entity = receiving.entity(settings.ae_title)
        with claimed(self.folder):
            self.spool = Spool(self.folder)
            self._sets = WaitingSets(self.spool, settings.quiet_seconds, settings.retry_seconds)
            self._receiver = receiving.Receiver(self.spool, self._sets, settings.callers)
            place = settings.address, settings.port
            server = entity.start_server(place, block=False, evt_handlers=self._receiver.handlers)
            assert server is not None
            port = server.server_address[1]
            log.info(
                "listening as %s on %s:%d, for %s", settings.ae_title, settings.address, port, settings.destination
            )
            try:
                yield port
            finally:
                server.shutdown()
                # `entity.shutdown` would also abort a call that has just been rejected, which the protocol forbids.
                for association in entity.active_associations:
                    if association.is_established:
                        association.abort()

    def warm_up(self) -> None:
        """Load the weights now: the first series then waits for nothing, and they are the ones that were pinned."""
        hu = np.full((1, 512, 512), AIR_HU, np.float32)
        hu[:, 128:384, 96:416], hu[:, 250:260, 250:260] = 0, 3071
        list(corrected_slices(ArraySlice.stack(hu, (1.0, 1.0), [0]), self.corrector))
        log.info("ready to correct")

    def work(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.work_once()

    def work_once(self) -> None:
        """Take each series that is due one stage further."""
        self._receiver.note_silent_ends()
        due = self.spool.due(self.settings.quiet_seconds)
        self._sets.hand_out(due)
        for job in due:
            arrivals = job.arrivals
            if not self.spool.is_due(job, self.settings.quiet_seconds):  # more came during the work on another
                continue
            try:
                (self._correct if job.state.stage in (Stage.RECEIVING, Stage.HELD) else self._forward)(job, arrivals)
            except Exception as error:  # one series must not stop the node
                job.retry_at = time.monotonic() + self.settings.retry_seconds
                unforeseen = not isinstance(error, OSError)
                log.error(
                    "%s: %s; trying again in %g s", job.folder, error, self.settings.retry_seconds, exc_info=unforeseen
                )

    def _correct(self, job: Job, arrivals: int) -> None:
        faults = reasons_to_hold(job, self.spool)
        if faults and not (job.folder / OVERRIDE).exists():
            if self.spool.advance(job, arrivals, Stage.HELD, notes=faults):
                advice = f"send it again, or create {job.folder / OVERRIDE}"
                log.warning("%s: held, because %s; %s", job.folder, "; ".join(faults[:3]), advice)
            return
        # Nothing has been sent, so an earlier result can go.
        shutil.rmtree(job.corrected, ignore_errors=True)
        try:
            result = reduce_files(
                job.received, job.corrected, self.corrector, allow_corrected=self.settings.allow_corrected
            )
            written, refused = result.written, result.refused
        except InputError as error:
            written, refused = [], [str(error)]
        for path in (*job.corrected.rglob("*"), job.corrected) if written else ():
            flush_to_disk(path)
        if self.spool.advance(job, arrivals, Stage.CORRECTED if written else Stage.REFUSED, notes=faults + refused):
            for line in refused:
                log.warning("left out: %s", line)
            for one in written:
                log.info(
                    "%s: %d of %d slices changed", one.path, one.record["slices_changed"], len(one.record["slices"])
                )

    def _forward(self, job: Job, arrivals: int) -> None:
        # The images go first, so that a structure set that the destination refuses holds none of them back.
        paths = sorted(job.corrected.glob("*/[!.]*.dcm"), key=lambda path: (path.name.startswith("RS"), path))
        if not paths:
            raise FileNotFoundError("its corrected images are gone")
        journal, destination = job.folder / "sent.txt", self.settings.destination
        unsent = forward(
            paths,
            journal,
            destination,
            ae_title=self.settings.ae_title,
            may_start=lambda: self.spool.advance(job, arrivals, Stage.SENDING),
        )
        if unsent is not None:
            notes = [line for line in unsent + warnings_in(journal) if line not in job.state.notes]
            self.spool.advance(job, arrivals, Stage.FORWARDED, notes=job.state.notes + notes)
            for line in notes:
                log.warning("%s: %s", job.folder, line.removeprefix(f"{job.folder}{os.sep}"))
            log.info("%s: forwarded %d files to %s", job.folder, len(paths) - len(unsent), destination)
