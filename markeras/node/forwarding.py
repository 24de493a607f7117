"""Send a corrected series to the planning system, taking up where an earlier attempt stopped."""

import socket
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from pydicom.uid import CTImageStorage, RTStructureSetStorage
from pynetdicom import AE, Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, STORAGE_SERVICE_CLASS_STATUS, code_to_category

from markeras.io.dicom_file import code, open_dicom
from markeras.node.job import log
from markeras.node.syntaxes import EXPLICIT, IMPLICIT, fitted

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

    Returns a line for each file that the destination can never take, or None if `may_start` said no.
    A file whose answer was lost goes again, with the same UID, so that the destination still holds it once.
    """
    sent = _answers(journal)
    entity = AE(ae_title)
    entity.connection_timeout, entity.dimse_timeout = _CONNECT_SECONDS, _ANSWER_SECONDS
    # A context for each syntax, or the destination would choose one, and files would have to be encoded again.
    for class_uid, syntax in product((CTImageStorage, RTStructureSetStorage), (EXPLICIT, IMPLICIT)):
        entity.add_requested_context(class_uid, syntax)
    association = entity.associate(destination.host, destination.port, ae_title=destination.ae_title)
    if not association.is_established:
        raise ConnectionError(f"{destination} {'rejects the call' if association.is_rejected else 'does not answer'}")
    try:
        if not _syntaxes(association, CTImageStorage):
            raise ConnectionError(f"{destination} does not take CT images")
        if not may_start():
            return None
        send_at_once(association)
        keep_answers(association)
        notes, seen = [], {0}
        with journal.open("a", encoding="utf-8", buffering=1) as entries:
            for path in (path for path in paths if _entry(path) not in sent):
                original = open_dicom(path)
                if not (syntaxes := _syntaxes(association, code(original, "SOPClassUID"))):
                    notes.append(f"{path}: not sent, because {destination} does not take structure sets")
                    continue
                if (dataset := fitted(original, syntaxes)) is None:
                    notes.append(
                        f"{path}: not sent, because a contour over 64 kB needs {destination} to take implicit VR"
                    )
                    continue
                status = association.send_c_store(dataset).get("Status") if association.is_established else None
                if status is None or code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
                    answer = "hung up" if status is None else f"answered with status {status:#06x}"
                    raise ConnectionError(f"{destination} {answer} at {path.name}")
                print(_entry(path) + (f"\t{status:04X}" if status else ""), file=entries)
                if status not in seen:
                    seen.add(status)
                    log.warning("%s: %s took it with %s", path, destination, _warning(status))
        return notes
    finally:
        association.release()


def warnings_in(journal: Path) -> list[str]:
    """A line for each kind of warning with which the destination has taken files, in any attempt."""
    counts = Counter(filter(None, _answers(journal).values()))
    return [f"the destination took {count} of its files with {_warning(status)}" for status, count in counts.items()]


def send_at_once(association: Association) -> None:
    """Nagle's algorithm would hold the end of each message back for 40 ms, which is most of an image's time."""
    if association.dul.socket and association.dul.socket.socket:
        association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def keep_answers(association: Association) -> None:
    """On a busy machine pynetdicom's thread, polling for requests, can take an answer that a send is waiting for.

    The send would then time out. A destination makes no requests, so the polls may as well find nothing.
    """
    get = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: get(block) if block else (None, None)  # type: ignore[method-assign]


def _syntaxes(association: Association, class_uid: str) -> list[str]:
    return [one.transfer_syntax[0] for one in association.accepted_contexts if one.abstract_syntax == class_uid]


def _warning(status: int) -> str:
    _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))
    return f"warning {status:04X} ({meaning or 'of its own'})"


def _answers(journal: Path) -> dict[str, int]:
    lines = journal.read_text("utf-8").splitlines() if journal.exists() else []
    return {entry: int(status or "0", 16) for entry, _, status in (line.partition("\t") for line in lines)}


def _entry(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"
