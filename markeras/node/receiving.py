"""The node's listening side: who may call, and what each event of an association means for the spool."""

import time
from collections.abc import Sequence
from contextlib import suppress

from pydicom.uid import RTStructureSetStorage
from pynetdicom import AE, Association, evt
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from markeras.ct.files.dicom_slices import CT_CLASSES
from markeras.node.arrivals import Identity
from markeras.node.forwarding import send_at_once
from markeras.node.job import log
from markeras.node.spool import Spool
from markeras.node.structure_sets import WaitingSets
from markeras.node.syntaxes import IMAGE_SYNTAXES, STRUCTURE_SET_SYNTAXES
from markeras.node.transfers import Sender

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_CALLER_NOT_RECOGNISED = (1, 1, 3)
_PDU_BYTES = 1 << 17
# Long enough for a scanner to finish or hang up by itself. Until then an idle one takes up one of the associations.
_IDLE_SECONDS = 600
_ASSOCIATIONS = 50


def entity(ae_title: str) -> AE:
    result = AE(ae_title)
    result.require_called_aet, result.maximum_pdu_size = True, _PDU_BYTES
    result.network_timeout, result.maximum_associations = _IDLE_SECONDS, _ASSOCIATIONS
    for class_uid in (*CT_CLASSES, Verification):
        result.add_supported_context(class_uid, IMAGE_SYNTAXES)
    result.add_supported_context(RTStructureSetStorage, STRUCTURE_SET_SYNTAXES)
    return result


class Receiver:
    def __init__(self, spool: Spool, sets: WaitingSets, callers: Sequence[str]) -> None:
        self.spool, self.sets, self.callers = spool, sets, callers
        self._senders: dict[Association, Sender] = {}
        self.handlers: list[evt.EventHandlerType] = [
            (evt.EVT_REQUESTED, self._check_caller),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_ACSE_RECV, self._note_release),
            (evt.EVT_ABORTED, lambda event: self._end(event.assoc, in_order=False)),
        ]

    def note_silent_ends(self) -> None:
        """pynetdicom has no one event for all the ways in which an association can end."""
        for association in [one for one in list(self._senders) if not one.is_alive()]:
            self._end(association, in_order=False)

    def _check_caller(self, event: evt.Event) -> None:
        # A release, unlike an abort, raises no alarm on a scanner that had finished. It is no proof that it had.
        event.assoc.network_timeout_response = "A-RELEASE"
        caller = event.assoc.requestor
        title = getattr(caller.primitive, "calling_ae_title", "").strip()
        listed = (one.partition("@") for one in self.callers)
        if any(name == title and address in ("", caller.address) for name, _, address in listed):
            self._senders[event.assoc] = Sender()
        else:
            log.warning("rejected %s at %s, which is not a listed caller", title, caller.address)
            event.assoc.acse.send_reject(*_CALLER_NOT_RECOGNISED)
            event.assoc.kill()

    def _store(self, event: evt.Event) -> int:
        send_at_once(event.assoc)
        # One that has already ended brings its last image as a transfer that was cut off.
        sender = self._senders.get(event.assoc) or Sender(ended=time.monotonic())
        sender.last_heard = time.monotonic()
        identity = Identity.from_network(event.encoded_dataset(include_meta=False), event.context.transfer_syntax)
        if not (identity and (identity.series_uid or identity.is_structure_set)):
            instance_uid = getattr(event.request, "AffectedSOPInstanceUID", "")
            log.error("refused %s, which is damaged or names no series", instance_uid)
            sender.garbled = True
            return _CANNOT_UNDERSTAND
        try:
            if identity.is_structure_set:
                self.sets.store(identity, event.encoded_dataset())
            else:
                self.spool.store(identity, event.encoded_dataset(), sender)
        except OSError as error:
            log.error("refused %s of series %s: %s", identity.instance_uid, identity.series_uid, error)
            self._lose(identity)
            return _OUT_OF_RESOURCES
        return _SUCCESS

    def _note_release(self, event: evt.Event) -> None:
        """Before the release is answered, so that a sender that saw it end well finds that on the disk too."""
        primitive = event.primitive  # type: ignore[attr-defined]
        if isinstance(primitive, A_RELEASE):
            # With a result, it is only the answer to our own request.
            self._end(event.assoc, in_order=primitive.result is None)

    def _end(self, association: Association, *, in_order: bool) -> None:
        if sender := self._senders.pop(association, None):
            self._lose(_half_received(association))
            try:
                self.spool.end(sender, in_order=in_order and not sender.garbled)
            except OSError as error:
                log.error("%s: the end of a transfer cannot be saved: %s", self.spool.folder, error)

    def _lose(self, identity: Identity | None) -> None:
        if identity and identity.series_uid and not identity.is_structure_set:
            with suppress(OSError):  # it is remembered, and saved with the next change
                self.spool.lose(identity)


def _half_received(association: Association) -> Identity | None:
    """The image that was on its way. It is the only trace of an association that was cut during its first."""
    message = association.dimse.message
    if message and message.data_set:
        for context in association.accepted_contexts:
            if context.context_id == message.context_id:
                return Identity.from_network(message.data_set.getvalue(), context.transfer_syntax[0])
    return None
