"""The DICOM node, on loopback."""

import errno
import os
import signal
import socket
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
import pytest
from click.testing import CliRunner
from ct_files import (
    FakeCorrector,
    body,
    corrected,
    hu_of,
    needs,
    validator_errors,
    write_series,
    write_structure_set,
)
from node.peers import LOOPBACK, call, eventually, process, send, settle
from pydicom import uid

from markeras.cli import main
from markeras.ct.files.series import gaps, only_series
from markeras.errors import InputError


def test_a_series_over_several_associations_waits_for_quiet(tmp_path, tps, start):
    paths = write_series(tmp_path / "in")
    with start(quiet_seconds=3600) as node:
        assert send(node, paths[:2]) == [0, 0]
        assert sorted(path.read_bytes()[-4608:] for path in node.folder.glob("*/received/*")) == sorted(
            path.read_bytes()[-4608:] for path in paths[:2]
        )
        assert settle(node)["stage"] == "receiving"
        send(node, [*paths[1:], write_structure_set(tmp_path / "rs", paths)])
    with start() as node:
        assert settle(node)["stage"] == "forwarded"
    np.testing.assert_array_equal(tps.hu(), corrected(body()))
    assert [one.Modality for one in tps.received] == ["CT"] * 4 + ["RTSTRUCT"]


def test_an_open_association_is_not_quiet(tmp_path, start):
    with start() as node:
        association = call(node)
        association.send_c_store(write_series(tmp_path / "in")[0])
        assert settle(node)["stage"] == "receiving"
        association.release()


@pytest.mark.parametrize(
    ("callers", "caller", "called", "accepted"),
    [
        (("CT",), "OTHER", "MARKERAS", False),
        (("CT",), "CT", "OTHER", False),
        (("CT@127.0.0.2",), "CT", "MARKERAS", False),
        (("CT@127.0.0.2",), "CT@127.0.0.2", "MARKERAS", False),
        (("A", "CT@127.0.0.1"), "CT", "MARKERAS", True),
    ],
)
def test_only_listed_callers(start, callers, caller, called, accepted):
    with start(callers=callers) as node:
        association = call(node, caller, called)
        assert association.is_established == accepted
        association.release()


def test_a_gap_holds_a_series_until_it_is_filled(tmp_path, tps, start):
    paths = write_series(tmp_path / "in")
    with start() as node:
        send(node, paths[:2] + paths[3:])
        assert settle(node)["notes"] == ["slices are missing between -1.5 and 4.5 mm"]
        assert not tps.received
        send(node, paths[2:3])
        assert settle(node)["stage"] == "forwarded"
    np.testing.assert_array_equal(tps.hu(), corrected(body()))


@pytest.mark.parametrize(
    ("z_mm", "numbers", "found"),
    [
        ([0, 3, 6, 9, 12], [1, 2, 3, 4, 5], 0),
        ([0, 3, 6, 9, 12], [50, 40, 30, 20, 10], 0),
        ([0, 1, 2, 3, 8, 13], [1, 2, 3, 4, 5, 6], 0),
        ([0, 3, 6, 9, 12], [3, 1, 5, 2, 4], 0),
        ([0, 3, 6, 12, 15], [1, 2, 3, 4, 5], 1),
        ([0, 3, 6, 12, 15], [1, 1, 1, 1, 1], 1),
        ([0, 6, 12], [1, 3, 5], 2),
        ([0, 9], [1, 4], 1),
    ],
)
def test_what_counts_as_a_gap(tmp_path, z_mm, numbers, found):
    def place(dataset, index):
        dataset.ImagePositionPatient[2], dataset.InstanceNumber = z_mm[index], numbers[index]

    write_series(tmp_path / "in", body(len(z_mm)), edit=place)
    assert len(gaps(only_series(tmp_path / "in"))) == found


def test_a_cut_transfer_is_held_until_someone_says_otherwise(tmp_path, tps, start):
    with start() as node:
        send(node, write_series(tmp_path / "in")[:3], abort=True)
        eventually(lambda: settle(node)["stage"] == "held")
    with start() as node:
        assert settle(node)["notes"] == ["its transfer was cut off"]
        next(node.folder.glob("*/state.json")).with_name("forward-anyway").touch()
        assert settle(node)["stage"] == "forwarded"
    assert len(tps.received) == 3


def test_a_late_image_is_reported_and_a_resend_is_not_doubled(tmp_path, tps, start, caplog):
    paths = write_series(tmp_path / "in")
    with start() as node:
        send(node, paths[:3])
        settle(node)
    with start() as node:
        assert send(node, paths) == [0] * 4
        state = settle(node)
    late_uid = pydicom.dcmread(paths[3]).SOPInstanceUID
    assert (state["stage"], state["late_images"], len(tps.received)) == ("forwarded", [late_uid], 3)
    assert f"late image {late_uid}" in caplog.text
    assert len(list(node.folder.glob("*/received/*"))) == 4


def test_a_destination_that_is_down_or_full_costs_nothing(tmp_path, tps, start):
    paths = write_series(tmp_path / "in")
    tps.entity.shutdown()
    with start() as node:
        send(node, paths[:3])
        assert settle(node)["stage"] == "corrected"
        send(node, paths[3:])
        tps.room = 2
        tps.start()
        assert settle(node)["stage"] == "sending"
    tps.room = 1000
    with start() as node:
        assert settle(node)["stage"] == "forwarded"
    np.testing.assert_array_equal(tps.hu(), corrected(body()))
    assert len({one.SeriesInstanceUID for one in tps.received}) == 1


def test_an_image_that_comes_during_the_correction_is_included(tmp_path, tps, start):
    paths = write_series(tmp_path / "in")

    class Slow(FakeCorrector):
        def finish(self, one):
            if not self.calls:
                send(node, paths[3:])
            return super().finish(one)

    with start(Slow()) as node:
        send(node, paths[:3])
        settle(node)
    np.testing.assert_array_equal(tps.hu(), corrected(body()))


def test_an_image_that_cannot_be_saved_is_not_acknowledged(tmp_path, start, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    paths = write_series(tmp_path / "in")
    with start() as node:
        association = call(node)
        association.send_c_store(paths[0])
        monkeypatch.setattr(Path, "write_bytes", full)
        assert association.send_c_store(paths[1]).Status == 0xA700
        association.release()
        monkeypatch.undo()
        eventually(lambda: settle(node)["stage"] == "held")


def test_a_localizer_is_refused_and_not_forwarded(tmp_path, tps, start):
    with start() as node:
        send(node, write_series(tmp_path / "in", body(1, []), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
        state = settle(node)
    assert (state["stage"], tps.received) == ("refused", [])
    assert "localizer" in state["notes"][0]


def test_pinned_weights_and_one_node_to_a_spool(start):
    with pytest.raises(InputError, match="pinned"), start(pinned_sha256="cd" * 32):
        pass
    with start(pinned_sha256="AB" * 32), pytest.raises(InputError, match="another run"), start():
        pass


@pytest.mark.parametrize(
    "arguments",
    ["--forward TPS@127.0.0.1:104", "--caller CT --forward 127.0.0.1:104", "--caller CT --forward TPS@127.0.0.1:99999"],
)
def test_usage_errors(tmp_path, arguments):
    assert CliRunner().invoke(main, ["listen", str(tmp_path), *arguments.split()]).exit_code == 2


@needs("storescu", "storescp", "echoscu", "dciodvfy")
def test_the_command_between_dcmtk_programs_survives_a_kill(tmp_path, monkeypatch):
    # pynetdicom installs programs with dcmtk's names, which come first in an active environment.
    scripts = Path(sysconfig.get_path("scripts"))
    monkeypatch.setenv("PATH", os.pathsep.join(sorted(os.get_exec_path(), key=lambda folder: Path(folder) == scripts)))
    paths = write_series(tmp_path / "in", edit=lambda dataset, _: dataset.compress(uid.JPEGLSLossless))
    (tmp_path / "tps").mkdir()
    with socket.create_server((LOOPBACK, 0)) as planning_port:
        planning_port.settimeout(60)
        program = """
from ct_files import FakeCorrector
from markeras.cli import main
from markeras.ct.correction import corrector
from markeras.node.listener import Node
corrector.Corrector, Node.warm_up = lambda *arguments: FakeCorrector(), lambda node: None
main()
"""

        @contextmanager
        def node(quiet_seconds):
            destination = f"TPS@{LOOPBACK}:{planning_port.getsockname()[1]}"
            options = f"--caller CT --port 0 --quiet-seconds {quiet_seconds} --forward {destination}"
            command = (sys.executable, "-c", program, "listen", tmp_path / "spool", *options.split())
            with process(*command, cwd=Path(__file__).parents[1], stderr=subprocess.PIPE, text=True) as running:
                address, port = running.stderr.readline().split(" on ")[1].split(",")[0].split(":")
                assert address == LOOPBACK
                yield running, ["-aet", "CT", "-aec", "MARKERAS", LOOPBACK, port]

        with node(3600) as (_, peer):
            subprocess.run(["echoscu", *peer], check=True)
            subprocess.run(["storescu", "--propose-jls-lossless", *peer, *paths[:2]], check=True)
        with node(2) as (running, peer):
            subprocess.run(["storescu", "--propose-jls-lossless", *peer, *paths[2:]], check=True)
            # storescp would listen on every address, so it is handed a connection, as by inetd.
            with planning_port.accept()[0] as connection:
                subprocess.run(
                    ["storescp", "--inetd", "-od", tmp_path / "tps"], stdin=connection, stdout=connection, timeout=60
                )
            assert any("forwarded 5 files" in line for line in running.stderr)
            running.send_signal(signal.SIGTERM)
            assert running.wait(30) == 0
    np.testing.assert_array_equal(hu_of(tmp_path / "tps"), corrected(body()))
    assert not validator_errors(next((tmp_path / "tps").glob("CT*")))
