"""A structure set goes to the series that it was drawn on, and to no other."""

import pydicom
import pytest
from ct_files import body, datasets_in, only_output, reduce, write_series, write_structure_set

from markeras.ct.structures.relinking import referenced_series


def reuse_uids(dataset, index):
    dataset.SOPInstanceUID = f"1.2.3.{index}"


def drawn(path, paths, edit=None, **tags):
    dataset = pydicom.dcmread(write_structure_set(path, paths))
    dataset.update(tags)
    if edit:
        edit(dataset)
    dataset.save_as(path)
    return path


def copies(written):
    """Not the set that is made for a series that has none."""
    names = written.record["structure_sets"]
    return [name for name in names if "PredecessorStructureSetSequence" in pydicom.dcmread(written.path / name)]


def assert_linked(output):
    (path,) = output.glob("RS*")
    copy, images = pydicom.dcmread(path), datasets_in(output)
    uids = [one.SOPInstanceUID for one in images]
    (listing,) = referenced_series(copy)
    assert listing.SeriesInstanceUID == images[0].SeriesInstanceUID
    assert [one.ReferencedSOPInstanceUID for one in listing.ContourImageSequence] == uids
    contours = copy.ROIContourSequence[0].ContourSequence
    assert [[image.ReferencedSOPInstanceUID for image in one.ContourImageSequence] for one in contours] == [
        [uid] for uid in uids
    ]
    return copy


@pytest.mark.parametrize(
    "shared",
    [
        {},
        {"SeriesInstanceUID": "1.2.4", "FrameOfReferenceUID": "1.2.5"},
        {"SeriesInstanceUID": "1.2.4", "PatientID": "ANON"},
        {"PatientID": "ANON", "FrameOfReferenceUID": "1.2.5"},
    ],
)
def test_scans_that_reuse_uids_each_get_their_own_contours(tmp_path, shared):
    for name in "AB":
        tags = {"PatientID": name, "SeriesDescription": name} | shared
        paths = write_series(tmp_path / "in" / name, edit=reuse_uids, **tags)
        drawn(tmp_path / "in" / name / "rs", paths, StructureSetLabel=name)
    result = reduce(tmp_path / "in", tmp_path / "out")
    labels = [(one.record["description"], assert_linked(one.path).StructureSetLabel) for one in result.written]
    assert (labels, result.refused) == ([("A", "A"), ("B", "B")], [])


@pytest.mark.parametrize(
    ("tags", "cause"), [({"PatientID": "B"}, "PatientID"), ({"FrameOfReferenceUID": "1.2.9"}, "frame of reference")]
)
def test_a_set_of_another_patient_or_frame_is_named(tmp_path, tags, cause):
    same = {"PatientID": "A", "FrameOfReferenceUID": "1.2.5"}
    write_series(tmp_path / "in", edit=reuse_uids, **same)
    path = drawn(tmp_path / "in/rs", write_series(tmp_path / "other", edit=reuse_uids, **same | tags))
    result = reduce(tmp_path / "in", tmp_path / "out")
    assert copies(result.written[0]) == []
    assert result.refused[0].startswith(f"{path}: ")
    assert f"its {cause} differs" in result.refused[0]


def test_slices_that_share_one_uid_are_linked_by_position(tmp_path):
    drawn(tmp_path / "in/rs", write_series(tmp_path / "in", SOPInstanceUID="1.2.3"))
    assert_linked(only_output(reduce(tmp_path / "in", tmp_path / "out")))


def no_study(dataset):
    del dataset.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence


def only_a_frame(dataset):
    no_study(dataset)
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        del contour.ContourImageSequence


def only_its_structures_frame(dataset):
    only_a_frame(dataset)
    del dataset.ReferencedFrameOfReferenceSequence


@pytest.mark.parametrize("edit", [no_study, only_a_frame, only_its_structures_frame])
def test_a_set_that_names_no_series_goes_to_the_one_that_fits(tmp_path, edit):
    drawn(tmp_path / "in/rs", write_series(tmp_path / "in/a", FrameOfReferenceUID="1.2.5"), edit)
    write_series(tmp_path / "in/b other slices", slice_mm=2, FrameOfReferenceUID="1.2.5")
    write_series(tmp_path / "in/c other frame")
    result = reduce(tmp_path / "in", tmp_path / "out")
    assert ([copies(one) for one in result.written], result.refused) == ([["RS1.dcm"], [], []], [])
    (frame,) = assert_linked(result.written[0].path).ReferencedFrameOfReferenceSequence
    study_uid = datasets_in(tmp_path / "in/a")[0].StudyInstanceUID
    assert (frame.FrameOfReferenceUID, frame.RTReferencedStudySequence[0].ReferencedSOPInstanceUID) == (
        "1.2.5",
        study_uid,
    )


@pytest.mark.parametrize(
    ("edit", "slice_mm", "cause"),
    [(only_a_frame, 3, "fits those of both"), (only_a_frame, 2, "slices of none"), (no_study, 3, "UIDs are in both")],
)
def test_a_set_that_fits_two_series_or_none_is_named(tmp_path, edit, slice_mm, cause):
    for name in "ab":
        write_series(tmp_path / "in" / name, slice_mm=slice_mm, edit=reuse_uids, FrameOfReferenceUID="1.2.5")
    source = write_series(
        tmp_path / "other", edit=reuse_uids if edit is no_study else None, FrameOfReferenceUID="1.2.5"
    )
    path = drawn(tmp_path / "in/rs", source, edit)
    result = reduce(tmp_path / "in", tmp_path / "out")
    assert [copies(one) for one in result.written] == [[], []]
    assert result.refused[0].startswith(f"{path}: this structure set is not copied")
    assert cause in result.refused[0]


def test_a_set_that_names_an_absent_series_is_not_given_to_its_neighbour(tmp_path):
    write_series(tmp_path / "in", FrameOfReferenceUID="1.2.5")
    path = drawn(tmp_path / "in/rs", write_series(tmp_path / "other", FrameOfReferenceUID="1.2.5"))
    result = reduce(tmp_path / "in", tmp_path / "out")
    assert copies(result.written[0]) == []
    assert result.not_ct == [f"{path}: a structure set for none of these series"]


def test_a_structure_set_is_relinked(tmp_path):
    paths = write_series(tmp_path / "in/ct", body(5))
    source = pydicom.dcmread(write_structure_set(tmp_path / "in/rs", paths))
    write_structure_set(tmp_path / "in/foreign", write_series(tmp_path / "elsewhere"))
    old_uids = [source.SeriesInstanceUID, *(one.SOPInstanceUID for one in datasets_in(tmp_path / "in/ct"))]
    paths[-1].unlink()
    output = only_output(reduce(tmp_path / "in", tmp_path / "out"))
    (path,) = output.glob("RS*")
    copy, images = pydicom.dcmread(path), datasets_in(output)
    series = copy.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0]
    contours, new_uids = copy.ROIContourSequence[0].ContourSequence, [one.SOPInstanceUID for one in images]
    assert series.SeriesInstanceUID == images[0].SeriesInstanceUID
    assert [one.ReferencedSOPInstanceUID for one in series.ContourImageSequence] == new_uids
    assert [one.ContourImageSequence[0].ReferencedSOPInstanceUID for one in contours[:4]] == new_uids
    assert [one.ContourData for one in contours] == [
        one.ContourData for one in source.ROIContourSequence[0].ContourSequence
    ]
    assert not any(old.encode() in path.read_bytes() for old in old_uids)
    assert source.SOPInstanceUID != copy.SOPInstanceUID == copy.file_meta.MediaStorageSOPInstanceUID
    assert (copy.ApprovalStatus, "ReviewerName" in copy, "ReviewDate" in copy) == ("UNAPPROVED", False, False)


@pytest.mark.filterwarnings("ignore:::pydicom")
def test_long_decimals_inside_sequences_are_cut(tmp_path):
    path = write_structure_set(tmp_path / "in/rs", write_series(tmp_path / "in"))
    dataset = pydicom.dcmread(path)
    dataset.ROIContourSequence[0].ContourSequence[0].ContourData = ["-0.33333333333333331"] * 12
    dataset.save_as(path)
    copy = pydicom.dcmread(only_output(reduce(tmp_path / "in", tmp_path / "out")) / "RS1.dcm")
    assert set(map(str, copy.ROIContourSequence[0].ContourSequence[0].ContourData)) == {"-0.3333333333333"}


def test_a_structure_set_goes_to_the_phase_that_it_was_drawn_on(tmp_path):
    paths = write_series(
        tmp_path / "in", body(8), edit=lambda d, index: d.ImagePositionPatient.__setitem__(2, index % 4)
    )
    write_structure_set(tmp_path / "in/rs", paths[4:])
    written = reduce(tmp_path / "in", tmp_path / "out").written
    assert [copies(one) for one in written] == [[], ["RS1.dcm"]]


def test_a_truncated_structure_set_is_refused_alone(tmp_path):
    path = write_structure_set(tmp_path / "in/rs", write_series(tmp_path / "in"))
    path.write_bytes(path.read_bytes()[:-300])
    result = reduce(tmp_path / "in", tmp_path / "out")
    assert result.refused[0].startswith(f"{path}: truncated")
    assert copies(result.written[0]) == []
