"""Spools that release 0.2.0 wrote, in every stage, open and carry on. make_old_spool.py made them."""

import json
import tarfile
from pathlib import Path

import pydicom
import pytest
from node.peers import assert_linked, assert_whole, send, settle

from markeras.errors import InputError


@pytest.fixture
def unpack(tmp_path):
    def spool(case, stage):
        with tarfile.open(Path(__file__).with_name("spool-0.2.0.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
        (state,) = (tmp_path / case).rename(tmp_path / "spool").glob("*/state.json")
        assert json.loads(state.read_text()).items() >= {"version": 1, "stage": stage}.items()
        return state.parent, sorted((tmp_path / "in").iterdir())

    return spool


@pytest.mark.parametrize("stage", ["receiving", "corrected"])
def test_a_whole_series_goes_on_by_itself(unpack, start, tps, stage):
    unpack(stage, stage)
    with start() as node:
        assert settle(node).items() >= {"version": 2, "stage": "forwarded"}.items()
    assert_whole(tps)
    assert_linked(*tps.sets(), tps.images())


@pytest.mark.parametrize(
    ("case", "stage", "rest"),
    [
        ("interrupted", "receiving", slice(5, 10)),
        ("cut", "held", slice(0, 10)),
        ("gap", "held", slice(4, 5)),
        ("refused", "refused", slice(0, 10)),
    ],
)
def test_a_part_waits_for_its_images(unpack, start, tps, case, stage, rest):
    _, paths = unpack(case, stage)
    with start() as node:
        send(node, paths[10:])
        assert (settle(node)["stage"], tps.received) == ("refused" if case == "refused" else "held", [])
    with start() as node:
        send(node, paths[rest])
        assert settle(node)["stage"] == "forwarded"
    assert_whole(tps)
    assert_linked(*tps.sets(), tps.images())


def test_only_the_rest_of_a_series_is_sent(unpack, start, tps):
    folder, _ = unpack("sending", "sending")
    rest = [pydicom.dcmread(path).SOPInstanceUID for path in sorted(folder.glob("corrected/*/*.dcm"))[3:]]
    with start() as node:
        assert settle(node)["stage"] == "forwarded"
    assert [one.SOPInstanceUID for one in tps.received] == rest


def test_a_forwarded_series_is_not_sent_again_and_its_late_set_follows(unpack, start, tps):
    folder, paths = unpack("forwarded", "forwarded")
    with start() as node:
        send(node, paths)
        state = settle(node)
    assert (state["stage"], state["late_images"], tps.images()) == ("forwarded", [], [])
    assert_linked(*tps.sets(), map(pydicom.dcmread, folder.glob("corrected/*/CT*.dcm")))


def test_a_newer_spool_is_refused(unpack, start):
    folder, _ = unpack("receiving", "receiving")
    (folder / "state.json").write_text('{"version": 3}')
    with pytest.raises(InputError, match="needs a newer markeras"), start():
        pass
