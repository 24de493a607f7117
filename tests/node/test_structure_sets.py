"""A structure set goes with its own series, whenever it comes, or the log says why not."""

import pydicom
import pytest
from ct_files import body, write_series, write_structure_set
from node.peers import assert_linked, assert_whole, send, settle, states, ten_slices

FORMS = ["whole", "no study", "frame only"]


def structure_set(path, paths, form="whole"):
    dataset = pydicom.dcmread(write_structure_set(path, paths))
    if form != "whole":
        del dataset.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence
    for contour in dataset.ROIContourSequence[0].ContourSequence if form == "frame only" else []:
        del contour.ContourImageSequence
    return dataset


def frame_of(paths):
    return pydicom.dcmread(paths[0]).FrameOfReferenceUID


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("when", ["before", "after", "after the correction", "after the forwarding"])
def test_a_set_goes_with_its_series(tmp_path, start, tps, form, when):
    paths = write_series(tmp_path / "in")
    structures = structure_set(tmp_path / "rs", paths, form)
    first, second = ([structures], paths) if when == "before" else (paths, [structures])
    with start() as node:
        assert not any(send(node, first))
        for _ in range({"after": 0, "after the correction": 1}.get(when, 2)):
            node.work_once()
    with start() as node:
        assert not any(send(node, second))
        state = settle(node)
        send(node, [structures])
        assert settle(node) == state
    assert (state["stage"], state["notes"], state["late_images"]) == ("forwarded", [], [])
    assert [one.Modality for one in tps.received] == ["CT"] * 4 + ["RTSTRUCT"]
    assert_linked(tps.sets()[0], tps.images())
    assert not list(node.folder.glob("structure-sets/*/*"))


@pytest.mark.parametrize(("form", "drawn_on"), [*((form, slice(0, 10)) for form in FORMS), ("whole", slice(5, 10))])
def test_a_set_that_names_absent_images_holds_the_series(tmp_path, node, tps, form, drawn_on):
    paths = ten_slices(tmp_path / "in")
    send(node, [*paths[:5], structure_set(tmp_path / "rs", paths[drawn_on], form)])
    assert (settle(node)["notes"], tps.received) == (["its structure set names 5 images that have not come"], [])
    send(node, paths[5:])
    settle(node)
    assert_whole(tps)
    assert_linked(tps.sets()[0], tps.images())


def test_a_set_whose_image_uids_are_all_stale_holds_nothing(tmp_path, node, tps):
    paths = write_series(tmp_path / "in")
    structures = structure_set(tmp_path / "rs", paths)
    for found in structures.iterall():
        if found.keyword == "ReferencedSOPInstanceUID":
            found.value += ".1"
    send(node, [*paths, structures])
    assert settle(node)["stage"] == "forwarded"
    assert_linked(tps.sets()[0], tps.images())


@pytest.mark.parametrize("late_images", [0, 5])
def test_a_late_set_does_not_follow_a_part_of_its_series(tmp_path, node, tps, caplog, late_images):
    paths = ten_slices(tmp_path / "in")
    send(node, paths[:5])
    settle(node)
    send(node, [*paths[5 : 5 + late_images], structure_set(tmp_path / "rs", paths)])
    (note,) = settle(node)["notes"]
    assert "kept, but not forwarded" in note and note in caplog.text
    assert not tps.sets()
    assert len(list(node.folder.glob("*/received/*"))) == 6 + late_images


def test_a_set_that_fits_two_series_is_named_and_kept(tmp_path, node, tps, caplog):
    first = write_series(tmp_path / "a")
    second = write_series(tmp_path / "b", FrameOfReferenceUID=frame_of(first))
    structures = structure_set(tmp_path / "rs", first, "frame only")
    send(node, [structures, *first, *second])
    assert [state["stage"] for state in states(node)] == ["forwarded"] * 2
    assert not tps.sets()
    assert f"structure set {structures.SOPInstanceUID} is NOT forwarded" in caplog.text
    assert len(list(node.folder.glob("structure-sets/unplaced/*"))) == 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("stranger", ["patient", "frame of reference", "localizer", "planes"])
def test_a_set_passes_over_a_series_that_does_not_fit(tmp_path, node, tps, caplog, stranger, form):
    paths = write_series(tmp_path / "in")
    same = {"FrameOfReferenceUID": frame_of(paths)}
    tags = {
        "patient": same | {"PatientID": "other"},
        "planes": same | {"slice_mm": 2.0},
        "localizer": same | {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
    }
    structures = structure_set(tmp_path / "rs", paths, form)
    send(node, [structures, *write_series(tmp_path / "other", **tags.get(stranger, {}))])
    settle(node)
    assert not tps.sets()
    assert f"structure set {structures.SOPInstanceUID} waits for its series" in caplog.text
    send(node, paths)
    states(node)
    assert_linked(*tps.sets(), tps.images()[-4:])


def test_a_set_waits_for_the_series_that_it_names(tmp_path, node, tps):
    paths = write_series(tmp_path / "in")
    send(
        node,
        [structure_set(tmp_path / "rs", paths), *write_series(tmp_path / "b", FrameOfReferenceUID=frame_of(paths))],
    )
    settle(node)
    send(node, paths)
    states(node)
    assert_linked(*tps.sets(), tps.images()[-4:])


@pytest.mark.parametrize("form", FORMS)
def test_a_set_without_a_patient_id_goes_by_its_frame_of_reference(tmp_path, node, tps, form):
    paths = write_series(tmp_path / "in", PatientID="A")
    structures = structure_set(tmp_path / "rs", paths, form)
    structures.PatientID = ""
    send(node, [structures, *write_series(tmp_path / "other", PatientID="B"), *paths])
    states(node)
    assert_linked(*tps.sets(), [one for one in tps.images() if one.PatientID == "A"])


def test_slices_that_share_one_uid_are_not_copies(tmp_path, node, tps):
    paths = ten_slices(tmp_path / "in", SOPInstanceUID="1.2.3")
    send(node, [*paths, structure_set(tmp_path / "rs", paths)])
    settle(node)
    assert_whole(tps)
    assert_linked(*tps.sets(), tps.images())


def test_a_damaged_set_is_named_and_its_series_goes_on(tmp_path, node, tps, caplog):
    paths = write_series(tmp_path / "in")
    structures = structure_set(tmp_path / "rs", paths)
    del structures.ROIContourSequence
    send(node, [*paths, structures])
    assert (settle(node)["stage"], tps.sets()) == ("forwarded", [])
    assert "is NOT forwarded: truncated or damaged" in caplog.text


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("together", [True, False])
def test_two_patients_who_share_every_uid_stay_apart(tmp_path, start, tps, form, together):
    def same_uid(image, index):
        image.SOPInstanceUID = f"1.2.3.{index}"

    for patient, slices in (("A", 4), ("B", 6)):
        uids = {"SeriesInstanceUID": "1.2.4", "FrameOfReferenceUID": "1.2.5", "StudyInstanceUID": "1.2.6"}
        paths = write_series(tmp_path / patient, body(slices), edit=same_uid, PatientID=patient, **uids)
        structures = structure_set(tmp_path / "rs", paths, form)
        structures.SOPInstanceUID = "1.2.7"
        with start() as node:
            send(node, [*paths, structures])
            if patient == "B" or not together:
                states(node)
    for patient, slices in (("A", 4), ("B", 6)):
        *images, structures = (one for one in tps.received if one.PatientID == patient)
        assert len(images) == len(structures.ROIContourSequence[0].ContourSequence) == slices
        assert_linked(structures, images)
