"""Send a corrected series to the planning system, taking up where an earlier attempt stopped."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian, RTStructureSetStorage
from pynetdicom import AE, Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 120


@dataclass(frozen=True)
class Destination:
    ae_title: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


def forward(
    paths: list[Path], journal: Path, destination: Destination, *, ae_title: str, may_start: Callable[[], bool]
) -> list[str] | None:
    """Send each file that `journal` does not list, and list it. Raises ConnectionError if another try is needed.

    Returns a line for each file of a kind that the destination never takes, or None if `may_start` said no.
    A file whose answer was lost goes again, with the same UID, so that the destination still holds it once.
    """
    sent = set(journal.read_text("utf-8").splitlines()) if journal.exists() else set()
    entity = AE(ae_title)
    entity.connection_timeout, entity.dimse_timeout = _CONNECT_SECONDS, _ANSWER_SECONDS
    for class_uid in (CTImageStorage, RTStructureSetStorage):
        entity.add_requested_context(class_uid, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    association = entity.associate(destination.host, destination.port, ae_title=destination.ae_title)
    if not association.is_established:
        raise ConnectionError(f"{destination} {'rejects the call' if association.is_rejected else 'does not answer'}")
    try:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        if CTImageStorage not in accepted:
            raise ConnectionError(f"{destination} does not take CT images")
        if not may_start():
            return None
        send_at_once(association)
        notes = []
        with journal.open("a", encoding="utf-8", buffering=1) as entries:
            for path in (path for path in paths if _entry(path) not in sent):
                if path.name.startswith("RS") and RTStructureSetStorage not in accepted:
                    notes.append(f"{path}: not sent, because {destination} does not take structure sets")
                    continue
                status = association.send_c_store(path).get("Status") if association.is_established else None
                if status is None or code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
                    answer = "hung up" if status is None else f"answered with status {status:#06x}"
                    raise ConnectionError(f"{destination} {answer} at {path.name}")
                print(_entry(path), file=entries)
        return notes
    finally:
        association.release()


def send_at_once(association: Association) -> None:
    """Nagle's algorithm would hold the end of each message back for 40 ms, which is most of an image's time."""
    if association.dul.socket and association.dul.socket.socket:
        association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _entry(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"
