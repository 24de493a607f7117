"""The DICOM node's memory: each series' images and how far it has got, on disk, so that a restart loses nothing."""

import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from markeras.io.atomic import PARTIAL_PREFIX, flush_to_disk, whole_file
from markeras.node.arrivals import Identity, digest, same_image
from markeras.node.job import OVERRIDE, STATE, Job, Stage, State, log
from markeras.node.transfers import Cut, Sender, Transfer

# After this much silence in an open association, its series is shown as held. It goes on when the sender does.
STALLED_SECONDS = 60


class Spool:
    """Safe to call from the receiving threads and the working one at once. `lock` guards every job."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = threading.RLock()
        self._jobs = {state.parent.name: Job.load(state.parent) for state in sorted(folder.glob(f"*/{STATE}"))}
        for job in (job for job in self._jobs.values() if job.state.stage == Stage.HELD):
            log.warning("%s: still held, because %s", job.folder, "; ".join(job.state.notes[:3]))

    def jobs(self, wanted: Callable[[Job], bool]) -> list[Job]:
        """Users remove folders, and a series whose folder has gone is forgotten."""
        with self.lock:
            return [job for job in self._jobs.values() if wanted(job) and job.folder.exists()]

    def under(self, series_uid: str) -> list[Job]:
        """The series of each patient who has this UID."""
        name = _folder_name(series_uid)
        return self.jobs(lambda job: job.folder.name.partition("_")[0] == name)

    def _job_of(self, image: Identity) -> Job:
        others = self.under(image.series_uid)
        for job in others:
            if image.patient_id in job.state.patients or not job.state.patients:
                job.state.patients = job.state.patients or [image.patient_id]
                return job
        name = _folder_name(image.series_uid)
        if any(job.folder.name == name for job in others):
            name += f"_{digest(image.patient_id.encode())[:16]}"
            log.warning("%s: another patient's series has the same UID; they are kept apart", self.folder / name)
        self._jobs[name] = job = Job(self.folder / name, State(patients=[image.patient_id]))
        job.received.mkdir(parents=True, exist_ok=True)
        flush_to_disk(self.folder)
        return job

    def store(self, image: Identity, content: bytes, sender: Sender) -> None:
        """Return only once the image is on the disk. The state goes first, so that no image is ever unaccounted for."""
        with self.lock:
            job = self._job_of(image)
            path = job.received / f"{digest(content)}.dcm"
            new = not (path.exists() or _is_copy(content, path, job.files.get(image, [])))
            if not job.is_sent:
                self._open_transfer(job, sender)
            elif new:
                job.update(late_images=[*job.state.late_images, image.instance_uid])
                log.warning(
                    "%s: late image %s is kept, but is NOT in the forwarded series", job.folder, image.instance_uid
                )
            if new:
                with whole_file(path, durable=True) as partial:
                    partial.write_bytes(content)
                job.files[image].append(path)
            if not job.is_sent:
                _count(job, image, sender, new=new)

    def lose(self, image: Identity) -> None:
        """`image` was offered and is not on the disk. Its series is not whole without it."""
        with self.lock:
            job = self._job_of(image)
            if image in job.files:
                return
            if job.is_sent:
                log.warning(
                    "%s: late image %s is lost, and NOT in the forwarded series", job.folder, image.instance_uid
                )
                return
            # Here first: the disk may well be full.
            job.state.lost_images[image.key] = image.instance_uid
            self.reopen(job)

    def _open_transfer(self, job: Job, sender: Sender) -> None:
        _note_cuts(job)
        first = sender not in job.transfers
        job.transfers.setdefault(sender, Transfer())
        if first or job.state.stage != Stage.RECEIVING or not job.state.interrupted:
            self.reopen(job)
        job.arrivals += 1
        job.last_heard = time.monotonic()

    def reopen(self, job: Job) -> None:
        """Something has changed for a series of which nothing has been sent, so any verdict on it is out of date."""
        with self.lock:
            if job.state.stage == Stage.CORRECTED:
                log.warning("%s: more came before anything was sent; starting again", job.folder)
            job.arrivals += 1
            job.retry_at, job.state.stage = 0.0, Stage.RECEIVING
            job.update(notes=[])

    def end(self, sender: Sender, *, in_order: bool) -> None:
        """`sender` has gone. Only its own request for a release is in order."""
        with self.lock:
            sender.ended = time.monotonic()
            for job in self.jobs(lambda job: sender in job.transfers):
                if in_order:
                    del job.transfers[sender]
                _note_cuts(job)
                job.last_heard = sender.ended
                if job.state.stage in (Stage.RECEIVING, Stage.HELD):
                    self.reopen(job)
                else:
                    job.update()

    def due(self, quiet_seconds: float) -> list[Job]:
        """The jobs to work on now."""
        return self.jobs(lambda job: self.is_due(job, quiet_seconds))

    def is_due(self, job: Job, quiet_seconds: float) -> bool:
        with self.lock:
            now = time.monotonic()
            if now < job.retry_at:
                return False
            if job.state.stage == Stage.RECEIVING:
                _note_cuts(job)
                stalled = all(now - sender.last_heard >= STALLED_SECONDS for sender in job.transfers)
                return stalled and now - job.last_heard >= quiet_seconds
            if job.state.stage == Stage.HELD:
                return (job.folder / OVERRIDE).exists()
            return job.state.stage in (Stage.CORRECTED, Stage.SENDING)

    def advance(self, job: Job, arrivals: int, stage: Stage, **changes: Any) -> bool:
        """Move on, unless more has come since `arrivals` was counted."""
        with self.lock:
            if job.arrivals != arrivals:
                return False
            job.update(stage=stage, **changes)
            job.forget_files()
            return True


def _folder_name(series_uid: str) -> str:
    return series_uid if re.fullmatch(r"[0-9][0-9.]{0,62}[0-9]", series_uid) else digest(series_uid.encode())


def _is_copy(content: bytes, path: Path, namesakes: list[Path]) -> bool:
    """Whether these bytes are an image that is already here, in another transfer syntax."""
    if not namesakes:
        return False
    trial = path.with_name(PARTIAL_PREFIX + path.name)
    try:
        trial.write_bytes(content)
        return any(same_image(trial, other) for other in namesakes)
    finally:
        trial.unlink(missing_ok=True)


def _note_cuts(job: Job) -> None:
    for sender in list(job.transfers):
        if sender.ended is not None:
            job.state.cuts.append(Cut.of(job.transfers.pop(sender), sender.ended))


def _count(job: Job, image: Identity, sender: Sender, *, new: bool) -> None:
    """Set a stored image against every unfinished transfer of its series."""
    job.state.lost_images.pop(image.key, None)
    for cut in job.state.cuts:
        cut.hear(image, sender, new=new)
    for transfer in job.transfers.values():
        transfer.unrepeated.discard(image.key)
    job.transfers[sender].unrepeated.add(image.key)
    job.transfers[sender].numbers.append(image.number)
