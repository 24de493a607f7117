"""No part of a series is forwarded when a transfer stops short, and an ordinary sender gets all of it through."""

import errno
from io import BytesIO
from pathlib import Path

import pydicom
import pytest
from ct_files import write_structure_set
from node.peers import assert_whole, call, cut, eventually, send, settle, states, store, ten_slices
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode

from markeras.node.holds import reasons_to_hold

CUT, SILENT = "its transfer was cut off", "its sender has fallen silent without ending the transfer"


@pytest.fixture
def paths(tmp_path):
    return ten_slices(tmp_path / "in")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("markeras.node.spool.STALLED_SECONDS", 0)


def assert_held(node, tps, *notes):
    state = settle(node)
    assert (state["stage"], state["notes"], tps.received) == ("held", list(notes), [])


def assert_forwarded(node, tps):
    assert settle(node)["stage"] == "forwarded"
    assert_whole(tps)


@pytest.mark.parametrize("before_the_pause", [5, 10])
def test_a_sender_that_pauses_is_waited_for(node, tps, paths, impatient, before_the_pause):
    association = call(node)
    store(association, paths[:before_the_pause])
    assert_held(node, tps, SILENT)
    store(association, paths[before_the_pause:])
    association.release()
    assert_forwarded(node, tps)


def test_the_nodes_own_release_is_no_proof_of_the_end(node, tps, paths):
    association = call(node)
    store(association, paths[:5])
    (ours,) = node._receiver._senders
    ours.network_timeout = 0.01
    eventually(lambda: association.is_released)
    assert_held(node, tps, CUT)
    send(node, paths[5:])
    assert_forwarded(node, tps)


def test_a_retry_need_not_wait_for_a_dead_connection(node, tps, paths, impatient):
    store(dead := call(node), paths[:5])
    send(node, paths)
    assert_forwarded(node, tps)
    dead.abort()


@pytest.mark.parametrize("again", [slice(0, 10), slice(5, 10), slice(4, 10)], ids=["all", "rest", "from the last"])
@pytest.mark.parametrize("order", ["up", "down", "by name"])
def test_a_retry_lifts_the_hold(start, tps, paths, again, order):
    paths = {"up": paths, "down": paths[::-1], "by name": [paths[0], paths[9], *paths[1:9]]}[order]
    with start() as node:
        send(node, paths[:5], abort=True)
        assert CUT in settle(node)["notes"]
    with start() as node:
        send(node, paths[again])
        assert_forwarded(node, tps)


def test_a_whole_retry_makes_up_for_a_cut_after_the_last_image(node, tps, paths):
    send(node, paths, abort=True)
    assert_held(node, tps, CUT)
    for path in paths:
        send(node, [path])
    assert_forwarded(node, tps)


def test_one_image_to_an_association_with_one_of_them_cut(node, tps, paths):
    for path in paths:
        send(node, [path], abort=path == paths[3])
    assert_forwarded(node, tps)


@pytest.mark.parametrize("other", ["its structure set", "an image again", "earlier slices"])
def test_other_traffic_does_not_lift_the_hold(tmp_path, node, tps, paths, other):
    send(node, paths[2:5], abort=True)
    structures = write_structure_set(tmp_path / "rs", paths[2:5])
    send(node, {"its structure set": [structures], "an image again": paths[4:5], "earlier slices": paths[:2]}[other])
    assert_held(node, tps, CUT)


@pytest.mark.parametrize("aborts_first", [True, False])
@pytest.mark.parametrize("shares", [([0, 1, 2], [3, 4]), ([3, 4], [0, 1, 2]), ([0, 2, 4], [1, 3])])
def test_one_of_two_parallel_associations_aborts(node, tps, paths, aborts_first, shares):
    bad, good = call(node), call(node)
    store(bad, [paths[index] for index in shares[0]])
    if aborts_first:
        cut(node, bad)
    store(good, [paths[index] for index in shares[1]])
    good.release()
    if not aborts_first:
        cut(node, bad)
    assert_held(node, tps, CUT)
    send(node, paths)
    assert_forwarded(node, tps)


def test_an_association_that_is_cut_inside_its_only_image(node, tps, paths):
    send(node, paths[:9])
    last, request, message = pydicom.dcmread(paths[9]), C_STORE(), C_STORE_RQ()
    request.MessageID, request.Priority, request.DataSet = 1, 2, BytesIO(encode(last, False, True))
    request.AffectedSOPClassUID, request.AffectedSOPInstanceUID = last.SOPClassUID, last.SOPInstanceUID
    message.primitive_to_message(request)
    association = call(node)
    for piece in list(message.encode_msg(association.accepted_contexts[0].context_id, 2048))[:-1]:
        association.dul.send_pdu(piece)
    cut(node, association)
    assert_held(node, tps, f"image {last.SOPInstanceUID} was offered, but did not reach the disk")
    send(node, paths[9:])
    assert_forwarded(node, tps)


def test_an_image_that_was_turned_down_holds_the_series_until_it_comes(node, tps, paths, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    send(node, paths[:9])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        patch.setattr(Path, "write_text", full)
        assert send(node, paths[9:]) == [0xA700]
    send(node, paths[:1])
    assert (settle(node)["stage"], tps.received) == ("held", [])
    send(node, paths[9:])
    assert_forwarded(node, tps)


def test_an_image_that_names_no_series_holds_those_of_its_association(node, tps, paths):
    nameless = pydicom.dcmread(paths[9])
    del nameless.SeriesInstanceUID
    assert send(node, [*paths[:9], nameless])[-1] == 0xC000
    assert_held(node, tps, CUT)


def test_a_release_during_the_verdict_is_not_missed(node, tps, paths, impatient, monkeypatch):
    def slow(job, spool):
        reasons = reasons_to_hold(job, spool)
        association.release()
        return reasons

    monkeypatch.setattr("markeras.node.listener.reasons_to_hold", slow)
    store(association := call(node), paths)
    assert_forwarded(node, tps)


def test_a_node_that_stops_in_a_transfer_holds_the_series(start, tps, paths):
    with start() as node:
        store(call(node), paths[:5])
    with start() as node:
        assert_held(node, tps, CUT)
        send(node, paths)
        assert_forwarded(node, tps)


def test_a_series_that_changes_its_patient_halfway_is_held(tmp_path, node, tps):
    send(node, ten_slices(tmp_path / "in", edit=lambda image, index: setattr(image, "PatientID", "AB"[index // 5])))
    assert [(state["stage"], "another patient" in state["notes"][0]) for state in states(node)] == [("held", True)] * 2
    assert not tps.received
