"""What arrives at the destination, in every transfer syntax, and what is kept of its answers."""

import logging

import pydicom
import pytest
from ct_files import write_series, write_structure_set
from node.peers import (
    EXPLICIT,
    IMPLICIT,
    LONG_CONTOUR,
    PITCH,
    PITCH_AS_TEXT,
    as_philips,
    assert_linked,
    long_set,
    save_as,
    send,
    settle,
)
from pydicom import uid

from markeras.node.syntaxes import fitted


@pytest.mark.parametrize("taken", [(EXPLICIT, IMPLICIT), (IMPLICIT,), (EXPLICIT,)])
@pytest.mark.parametrize("syntax", [IMPLICIT, EXPLICIT])
def test_a_private_value_that_pydicom_cannot_parse_goes_as_it_came(tmp_path, node, tps, syntax, taken):
    tps.take(*taken)
    send(node, write_series(tmp_path / "in", edit=lambda dataset, _: as_philips(dataset, syntax)))
    assert settle(node)["stage"] == "forwarded"
    assert [one.get_item(PITCH).value for one in tps.received] == [PITCH_AS_TEXT] * 4
    assert {one.file_meta.TransferSyntaxUID for one in tps.received} == {syntax if syntax in taken else taken[0]}


@pytest.mark.filterwarnings("ignore:The value for the data element")
@pytest.mark.parametrize("syntax", [IMPLICIT, EXPLICIT])
def test_a_contour_over_64_kb_arrives_as_ds(tmp_path, node, tps, syntax):
    tps.take(EXPLICIT, IMPLICIT)
    paths = write_series(tmp_path / "in")
    send(node, [*paths, long_set(tmp_path / "rs", paths, syntax)])
    settle(node)
    (structures,) = tps.sets()
    points = structures.ROIContourSequence[0].ContourSequence[0]["ContourData"]
    assert (points.VR, len(points.value)) == ("DS", 3 * LONG_CONTOUR)


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_a_long_contour_that_an_earlier_release_wrote_as_un_is_sent_as_ds(tmp_path):
    path = long_set(tmp_path / "rs", write_series(tmp_path / "in"), EXPLICIT)
    points = fitted(pydicom.dcmread(path), [EXPLICIT, IMPLICIT]).ROIContourSequence[0].ContourSequence[0]["ContourData"]
    assert (points.VR, len(points.value)) == ("DS", 3 * LONG_CONTOUR)


def test_a_long_contour_is_never_sent_as_un(tmp_path, node, tps, caplog):
    tps.take(EXPLICIT)
    paths = write_series(tmp_path / "in")
    send(node, [*paths, long_set(tmp_path / "rs", paths, IMPLICIT)])
    (note,) = settle(node)["notes"]
    assert (len(tps.images()), tps.sets()) == (4, [])
    assert "a contour over 64 kB" in note and "a contour over 64 kB" in caplog.text


@pytest.mark.parametrize("forwarded_first", [True, False])
@pytest.mark.parametrize(
    "syntax", [IMPLICIT, uid.DeflatedExplicitVRLittleEndian, uid.JPEGLSLossless], ids=lambda s: s.keyword
)
def test_a_resend_in_another_syntax_is_nothing_new(tmp_path, start, tps, caplog, syntax, forwarded_first):
    paths = write_series(tmp_path / "in")
    structures = write_structure_set(tmp_path / "rs", paths)
    with start() as node:
        send(node, [*paths, structures])
        if forwarded_first:
            settle(node)
    with start() as node:
        send(node, [save_as(pydicom.dcmread(path), path, syntax) for path in paths], syntaxes=[syntax])
        send(node, [save_as(pydicom.dcmread(structures), structures, EXPLICIT)])
        state = settle(node)
    assert (state["stage"], state["late_images"], state["notes"]) == ("forwarded", [], [])
    assert (len(tps.images()), len(tps.sets()), len(list(node.folder.glob("*/received/*")))) == (4, 1, 5)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_other_pixels_under_the_same_uid_are_a_late_image(tmp_path, node):
    paths = write_series(tmp_path / "in")
    send(node, paths)
    settle(node)
    changed = pydicom.dcmread(paths[0])
    changed.PixelData = pydicom.dcmread(paths[1]).PixelData
    send(node, [changed])
    assert settle(node)["late_images"] == [changed.SOPInstanceUID]


@pytest.mark.parametrize(("status", "meaning"), [(0xB000, "B000 (Coercion of"), (0xB007, "B007 (Data Set Does Not")])
def test_a_warning_is_logged_and_noted_even_from_an_attempt_that_failed(tmp_path, start, tps, caplog, status, meaning):
    tps.status, tps.room = status, 3
    with start() as node:
        send(node, write_series(tmp_path / "in"))
        assert settle(node)["stage"] == "sending"
    assert meaning in caplog.text
    tps.status, tps.room = 0, 4
    with start() as node:
        state = settle(node)
    assert (state["stage"], len(tps.received)) == ("forwarded", 4)
    (note,) = state["notes"]
    assert f"3 of its files with warning {meaning}" in note


def test_the_metals_contours_follow_the_images_and_join_a_late_set(tmp_path, node, tps):
    paths = write_series(tmp_path / "in")
    send(node, paths)
    settle(node)
    send(node, [write_structure_set(tmp_path / "rs", paths)])
    settle(node)
    names = [[roi.ROIName for roi in one.StructureSetROISequence] for one in (*tps.made_sets, *tps.sets())]
    assert names == [["Metal_1"], ["CTV", "Metal_1"]]
    assert_linked(tps.made_sets[0], tps.images())


def test_a_destination_without_structure_sets_gets_the_images(tmp_path, node, tps):
    tps.entity.remove_supported_context(uid.RTStructureSetStorage)
    tps.entity.shutdown()
    tps.start()
    send(node, write_series(tmp_path / "in"))
    state = settle(node)
    assert (state["stage"], len(tps.images()), tps.made_sets) == ("forwarded", 4, [])
    assert "does not take structure sets" in state["notes"][0]
