"""No partial or mixed series is written without a word."""

import json
import random
import shutil

import numpy as np
import pydicom
import pytest
from ct_files import assert_corrected, body, write_series
from pydicom import uid

from markeras.ct import reduce_files
from markeras.ct.files.series import find_series, gaps

TEN = body(10, [], (16, 16))
DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "broken link": lambda path: path.unlink() or path.symlink_to("nowhere"),
    "other bytes": lambda path: path.write_bytes(b"<html>502 Bad Gateway</html>" * 9),
}


def named(paths, pattern, first=1):
    return [path.rename(path.with_name(pattern.format(first + index))) for index, path in enumerate(paths)]


def only_refusal(folder):
    survey = find_series(folder)
    assert not survey.series
    (line,) = survey.refused
    return line


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("index", [0, 4, 9])
@pytest.mark.parametrize("pattern", ["IM{:04}", "{}", "CT.1.2.840.{}.dcm", "{:x}fe3a9c0d47b1e5a2c"])
def test_a_slice_that_is_not_dicom_any_more_takes_its_series_with_it(tmp_path, damage, index, pattern):
    path = named(write_series(tmp_path / "in/bad", TEN), pattern)[index]
    good = write_series(tmp_path / "in/good", TEN[:2])
    DAMAGE[damage](path)
    survey = find_series(tmp_path / "in")
    assert [one.path for one in survey.series] == good[:1]
    assert survey.refused[-1].startswith(f"{path}: ")
    assert "which is left out" in survey.refused[-1]


def test_an_empty_file_of_any_name_explains_a_gap(tmp_path):
    path = write_series(tmp_path / "in", TEN)[4]
    DAMAGE["empty"](path := path.rename(path.with_name("fifth")))
    assert only_refusal(tmp_path / "in").startswith(f"{path}: truncated")


def test_a_lost_slice_costs_only_its_own_series_in_a_shared_folder(tmp_path):
    paths = named(write_series(tmp_path / "in", TEN, PatientID="A"), "IM{}")
    named(write_series(tmp_path / "b", TEN, PatientID="B"), "IM{}", 11)
    shutil.copytree(tmp_path / "b", tmp_path / "in", dirs_exist_ok=True)
    DAMAGE["zeros"](paths[4])
    assert [one.slices[0].patient_id for one in find_series(tmp_path / "in").series] == ["B"]


def test_an_absent_slice_is_named_on_the_terminal_and_in_the_report(tmp_path, run_command):
    write_series(tmp_path / "in", TEN)[4].unlink()
    for name in ("done.txt", ".lock"):
        (tmp_path / "in" / name).touch()
    for _ in ("a run", "a second run, which finds it finished"):
        said = run_command("reduce", tmp_path / "in", tmp_path / "out", "--method", "li")
        assert "slices are missing between -4.5 and 1.5 mm" in said
        (series,) = json.loads((tmp_path / "out/markeras-report.json").read_text())["series"]
        assert (series["gaps"], len(series["slices"])) == (["between -4.5 and 1.5 mm"], 9)


def write_phases(folder, tags, *, count=3, places=4, shift_mm=0.0):
    """Phases whose slices hold 100 times the phase plus the place, in files whose names tell nothing."""

    def edit(dataset, index):
        phase, place = divmod(index, places)
        dataset.ImagePositionPatient[2] = round(3 * place + shift_mm * phase, 3)
        dataset.update({"InstanceNumber": place + 1} | tags(phase, place))

    values = [100 * phase + place for phase in range(count) for place in range(places)]
    paths = write_series(folder, np.zeros((1, 16, 16)) + np.reshape(values, (-1, 1, 1)), edit=edit)
    names = random.Random(0).sample(range(100, 1000), len(paths))
    return [path.rename(path.with_name(f"IM{name}")) for path, name in zip(paths, names, strict=True)]


def stacks_in(folder):
    return [[int(one.read().hu[0, 0]) for one in series.slices] for series in find_series(folder).series]


def cine(phase, place):
    """Two slices at a time, through every phase, before the table moves."""
    table, row = divmod(place, 2)
    return {"AcquisitionNumber": table + 1, "InstanceNumber": 6 * table + 2 * phase + row + 1}


PURE = [[100 * phase + place for place in range(4)] for phase in range(3)]
PHASE_TAGS = {
    "AcquisitionTime": lambda phase, place: {"AcquisitionTime": f"12{phase}000"},
    "a running AcquisitionTime": lambda phase, place: {"AcquisitionTime": f"12{phase}00{place}.5"},
    "midnight": lambda phase, place: {
        "AcquisitionDate": f"2024010{1 + (4 * phase + place > 5)}",
        "AcquisitionTime": f"2359{54 + 4 * phase + place}"
        if 4 * phase + place < 6
        else f"00000{4 * phase + place - 6}",
    },
    "ContentTime": lambda phase, place: {"ContentTime": f"12{phase}00{place}"},
    "TriggerTime": lambda phase, place: {"TriggerTime": 90 * phase + place},
    "cine": cine,
}


@pytest.mark.parametrize("tags", PHASE_TAGS)
@pytest.mark.parametrize("shift_mm", [0, 0.015])
def test_phases_are_told_apart_by_time(tmp_path, tags, shift_mm):
    write_phases(tmp_path / "in", PHASE_TAGS[tags], shift_mm=shift_mm)
    assert stacks_in(tmp_path / "in") == PURE


@pytest.mark.parametrize("keyword", ["AcquisitionNumber", "TriggerTime"])
def test_phases_at_slightly_different_positions_are_not_interleaved(tmp_path, keyword):
    write_phases(tmp_path / "in", lambda phase, place: {keyword: phase + 1}, shift_mm=0.4)
    assert stacks_in(tmp_path / "in") == PURE


def test_phases_that_nothing_tells_apart_are_refused(tmp_path):
    write_phases(tmp_path / "in", lambda phase, place: {})
    assert "no tag tells the phases apart" in only_refusal(tmp_path / "in")


def test_numbers_and_times_that_disagree_are_refused(tmp_path):
    def tags(phase, place):
        return {"InstanceNumber": 3 * place + (phase + place) % 3 + 1, "ContentTime": f"12{phase}00{place}"}

    write_phases(tmp_path / "in", tags)
    assert "no tag tells the phases apart" in only_refusal(tmp_path / "in")


@pytest.mark.parametrize("lost", range(12))
def test_a_cine_scan_that_has_lost_a_file_is_refused(tmp_path, lost):
    write_phases(tmp_path / "in", cine)[lost].unlink()
    assert "a phase has lost a file" in only_refusal(tmp_path / "in")


def test_a_named_phase_that_has_lost_a_file_stays_pure(tmp_path):
    write_phases(tmp_path / "in", PHASE_TAGS["AcquisitionTime"])[5].unlink()
    assert stacks_in(tmp_path / "in") == [PURE[0], [100, 102, 103], PURE[2]]
    assert [len(gaps(one)) for one in find_series(tmp_path / "in").series] == [0, 1, 0]


def at(z_mm, **tags):
    return {"ImagePositionPatient": [0, 0, round(z_mm, 3)], **tags}


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (lambda n: {"FrameOfReferenceUID": f"1.2.{n}"}, "FrameOfReferenceUID differs"),
        (lambda n: {"FrameOfReferenceUID": f"1.2.{n // 5}"}, "FrameOfReferenceUID differs"),
        (lambda n: {"PatientID": f"P{n}"}, "PatientID differs"),
        (lambda n: {"PatientID": f"P{n == 9}"}, "PatientID differs"),
        (lambda n: {"SeriesInstanceUID": f"1.2.{n}"}, "SeriesInstanceUID differs"),
        (lambda n: {"PixelSpacing": [1 + n / 100] * 2}, "pixel size or orientation differs"),
        (lambda n: {"PixelSpacing": [1 + n % 2] * 2}, "pixel size or orientation differs"),
        (lambda n: at(0), "all 10 slices lie at one position"),
        (lambda n: at(0.015 * n), "0.015 mm apart"),
        (lambda n: at(3 * (n - (n > 5)), AcquisitionNumber=1 + (n > 5)), "two acquisitions overlap"),
        (lambda n: at(3 * (n - 2 * (n > 5)), AcquisitionNumber=1 + (n > 5)), "two acquisitions overlap"),
        (lambda n: at(3 * (n if n < 9 else 4), AcquisitionNumber=1 + (n == 9)), "two acquisitions overlap"),
    ],
)
def test_a_series_that_would_come_out_in_pieces_is_refused(tmp_path, tags, cause):
    write_series(tmp_path / "in", TEN, edit=lambda dataset, index: dataset.update(tags(index)))
    assert cause in only_refusal(tmp_path / "in")


@pytest.mark.parametrize(
    ("tags", "lengths"),
    [
        (lambda n: {"AcquisitionNumber": n // 2, "AcquisitionTime": f"12000{n}"}, [10]),
        (lambda n: {"AcquisitionNumber": 1 + (3 < n < 7), "InstanceNumber": n + 20 * (3 < n < 7)}, [10]),
        (lambda n: {"AcquisitionNumber": n // 5, "InstanceNumber": n % 5 + 1}, [10]),
        (lambda n: at(0.05 * n), [10]),
        (lambda n: {"SeriesInstanceUID": f"1.2.{n // 9}", "SeriesNumber": n // 9}, [9, 1]),
        (lambda n: {"PixelSpacing": [1 + n // 6] * 2}, [6, 4]),
        (lambda n: at(15 * (n - 3 * (n > 5)), AcquisitionNumber=1 + (n > 5)), [6, 4]),
    ],
)
def test_ordinary_series_are_not_refused(tmp_path, tags, lengths):
    write_series(tmp_path / "in", TEN, edit=lambda dataset, index: dataset.update(tags(index)))
    survey = find_series(tmp_path / "in")
    assert ([len(one.slices) for one in survey.series], survey.refused) == (lengths, [])


def test_a_slice_exported_again_under_a_new_uid_counts_once(tmp_path):
    dataset = pydicom.dcmread(write_series(tmp_path / "in")[2])
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.save_as(tmp_path / "in/again")
    assert_corrected(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize("when", ["before it is begun", "after it is begun"])
def test_a_series_moved_away_during_a_run_costs_only_itself(tmp_path, monkeypatch, run_command, when):
    for name in "abc":
        paths = write_series(tmp_path / "in" / name, TEN, PatientID=name)
    name, patient = ("_record", "a") if "before" in when else ("_correct", "b")
    step = getattr(reduce_files, name)

    def move_then(series, *arguments):
        if series.slices[0].patient_id == patient:
            (tmp_path / "in/b").rename(tmp_path / "gone")
        return step(series, *arguments)

    monkeypatch.setattr(reduce_files, name, move_then)
    said = run_command("reduce", tmp_path / "in", tmp_path / "out", "--method", "li", status=3)
    assert f"{tmp_path / 'in/b' / paths[0].name}: moved, removed or locked during the run" in said
    assert sorted(path.name[0] for path in (tmp_path / "out").glob("*MAR*")) == ["a", "c"]


def test_a_zip_is_to_be_unpacked(tmp_path, run_command):
    write_series(tmp_path / "ct")
    archive = shutil.make_archive(tmp_path / "in/export", "zip", tmp_path / "ct")
    for source in (archive, tmp_path / "in"):
        assert f"{archive}: an archive; unpack it" in run_command("reduce", source, tmp_path / "out", status=1)
