"""A DICOM node that receives CT series, corrects them and forwards them."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakSet

import numpy as np
from pydicom import uid
from pynetdicom import AE, Association, evt
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from markeras.constants import AIR_HU
from markeras.ct.correction.corrector import Corrector
from markeras.ct.files.dicom_slices import CT_CLASSES
from markeras.ct.files.series import find_series, gaps
from markeras.ct.reduce_files import reduce_files
from markeras.ct.structures.relinking import referenced_series
from markeras.errors import InputError
from markeras.io.atomic import claimed, flush_to_disk
from markeras.io.dicom_file import code
from markeras.node.forwarding import Destination, forward, send_at_once
from markeras.node.spool import OVERRIDE, Job, Spool, Stage, log

# In order of preference: a sender that offers several must never be led to compress with loss.
_SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.HTJ2KLossless,
    uid.JPEG2000,
    uid.JPEGLSNearLossless,
    uid.JPEGExtended12Bit,
]
_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_CALLER_NOT_RECOGNISED = (1, 1, 3)
_POLL_SECONDS = 0.1
_IDLE_SECONDS = 60
_PDU_BYTES = 1 << 17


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
    spool: Spool  # while listening

    def __init__(self, folder: Path, corrector: Corrector, settings: Settings) -> None:
        pinned = settings.pinned_sha256
        if pinned is not None and pinned.lower() != corrector.weights_sha256:
            found = f"SHA-256 {corrector.weights_sha256}" if corrector.weights_sha256 else "no weights"
            raise InputError(f"the weights are pinned to {pinned}, but method {corrector.method} has {found}")
        self.folder, self.corrector, self.settings = folder, corrector, settings
        self._failed: WeakSet[Association] = WeakSet()  # senders that were refused an image

    @contextmanager
    def listening(self) -> Iterator[int]:
        """Receive images, on other threads, while the block runs. Yields the port."""
        settings = self.settings
        entity = AE(settings.ae_title)
        entity.require_called_aet, entity.maximum_pdu_size = True, _PDU_BYTES
        entity.network_timeout = _IDLE_SECONDS
        for class_uid in (*CT_CLASSES, uid.RTStructureSetStorage, Verification):
            entity.add_supported_context(class_uid, _SYNTAXES)
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_REQUESTED, self._check_caller),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_ACSE_RECV, self._note_release),
        ]
        with claimed(self.folder):
            self.spool = Spool(self.folder)
            server = entity.start_server((settings.address, settings.port), block=False, evt_handlers=handlers)
            assert server is not None
            port = server.server_address[1]
            log.info(
                "listening as %s on %s:%d, for %s", settings.ae_title, settings.address, port, settings.destination
            )
            try:
                yield port
            finally:
                entity.shutdown()

    def warm_up(self) -> None:
        """Load the weights now: the first series then waits for nothing, and they are the ones that were pinned."""
        hu = np.full((1, 512, 512), AIR_HU, np.float32)
        hu[:, 128:384, 96:416], hu[:, 250:260, 250:260] = 0, 3071
        self.corrector.correct(hu, (1.0, 1.0))

    def work(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.work_once()

    def work_once(self) -> None:
        """Take each series that is due one stage further."""
        for job, arrivals in self.spool.due(self.settings.quiet_seconds):
            try:
                (self._correct if job.state.stage in (Stage.RECEIVING, Stage.HELD) else self._forward)(job, arrivals)
            except Exception as error:  # one series must not stop the node
                job.retry_at = time.monotonic() + self.settings.retry_seconds
                unforeseen = not isinstance(error, OSError)
                log.error(
                    "%s: %s; trying again in %g s", job.folder, error, self.settings.retry_seconds, exc_info=unforeseen
                )

    def _check_caller(self, event: evt.Event) -> None:
        # Some scanners stay connected when they have finished. One that answers a release has not been cut off.
        event.assoc.network_timeout_response = "A-RELEASE"
        caller = event.assoc.requestor
        title = getattr(caller.primitive, "calling_ae_title", "").strip()
        listed = (one.partition("@") for one in self.settings.callers)
        if not any(name == title and address in ("", caller.address) for name, _, address in listed):
            log.warning("rejected %s at %s, which is not a listed caller", title, caller.address)
            event.assoc.acse.send_reject(*_CALLER_NOT_RECOGNISED)
            event.assoc.kill()

    def _store(self, event: evt.Event) -> int:
        send_at_once(event.assoc)
        dataset = event.dataset
        # A structure set waits with the images that it was drawn on.
        owners = referenced_series(dataset) if event.context.abstract_syntax == uid.RTStructureSetStorage else [dataset]
        if not (series_uid := next((code(owner, "SeriesInstanceUID") for owner in owners), "")):
            log.error("refused %s, which names no series", code(dataset, "SOPInstanceUID"))
            return _CANNOT_UNDERSTAND
        try:
            self.spool.store(series_uid, code(dataset, "SOPInstanceUID"), event.encoded_dataset(), event.assoc)
        except OSError as error:
            log.error("refused an image of series %s: %s", series_uid, error)
            self._failed.add(event.assoc)
            return _OUT_OF_RESOURCES
        return _SUCCESS

    def _note_release(self, event: evt.Event) -> None:
        """Before the release is answered, so that a sender that saw it end well finds that on the disk too."""
        if isinstance(event.primitive, A_RELEASE) and event.assoc not in self._failed:  # type: ignore[attr-defined]
            self.spool.released(event.assoc)

    def _correct(self, job: Job, arrivals: int) -> None:
        faults = ["its transfer was cut off"] if job.state.interrupted else []
        faults += [f"slices are missing {gap}" for series in find_series(job.received).series for gap in gaps(series)]
        if faults and not (job.folder / OVERRIDE).exists():
            if self.spool.advance(job, arrivals, Stage.HELD, faults):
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
        if self.spool.advance(job, arrivals, Stage.CORRECTED if written else Stage.REFUSED, faults + refused):
            for line in refused:
                log.warning("left out: %s", line)
            for one in written:
                log.info(
                    "%s: %d of %d slices changed", one.path, one.record["slices_changed"], len(one.record["slices"])
                )

    def _forward(self, job: Job, arrivals: int) -> None:
        paths = sorted(job.corrected.glob("*/*.dcm"))
        if not paths:
            raise FileNotFoundError("its corrected images are gone")
        notes = forward(
            paths,
            job.folder / "sent.txt",
            self.settings.destination,
            ae_title=self.settings.ae_title,
            may_start=lambda: self.spool.advance(job, arrivals, Stage.SENDING),
        )
        if notes is not None:
            self.spool.advance(job, arrivals, Stage.FORWARDED, job.state.notes + notes)
            for line in notes:
                log.warning("%s", line)
            log.info("%s: forwarded %d files to %s", job.folder, len(paths) - len(notes), self.settings.destination)
