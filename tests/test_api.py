"""The top-level functions on files. Their docstrings' examples show the plain cases."""

import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest

import markeras

AIR = np.full((2, 16, 16), -1000.0)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_importing_loads_nothing_heavy_and_reading_needs_no_network_library():
    script = """
import sys, markeras
assert set(markeras.__all__) <= set(dir(markeras)) and "numpy" not in sys.modules
markeras.read_series, markeras.write_series, markeras.reduce_folder
print(*{"keras", "tensorflow"} & set(sys.modules))
"""
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()


def test_a_series_reads_back_in_order_with_its_gaps():
    hu = np.stack([markeras.pelvis_phantom(64, seed=seed).hu[8:-8] for seed in range(5)])
    files = markeras.write_series("scan", hu, (2, 3), slice_mm=2.5, patient_id="P1", description="Pelvis")
    files[0].rename("scan/last-by-name")
    files[3].unlink()
    series = markeras.read_series(Path("scan"))
    assert np.array_equal(series.hu, hu[[0, 1, 2, 4]]) and series.padding.shape == series.hu.shape
    assert (series.pixel_mm, series.slice_mm, series.patient_id, series.description) == ((2, 3), 2.5, "P1", "Pelvis")
    assert series.positions_mm.tolist() == [-5, -2.5, 0, 5]


def test_one_slice_goes_round_without_a_spacing():
    (file,) = markeras.write_series("one", AIR[0], 1)
    series = markeras.read_series(file)
    assert series.slice_mm is None
    assert len(markeras.write_series("again", series.hu, series.pixel_mm, slice_mm=series.slice_mm)) == 1


def test_a_file_of_several_volumes_is_not_read_as_one():
    hu = np.broadcast_to(markeras.pelvis_phantom(64).hu.T[..., None, None], (64, 64, 2, 3))
    nibabel.save(nibabel.Nifti1Image(hu, np.diag([-6.4, -6.4, 3, 1])), "phases.nii")
    with pytest.raises(markeras.InputError, match="holds 3 volumes"):
        markeras.read_series("phases.nii")


def test_a_folder_is_corrected_once_and_its_refusals_are_listed():
    markeras.write_series("scan", [markeras.pelvis_phantom(64).hu] * 2, 6.4, slice_mm=3)
    heard = []
    (written,) = markeras.reduce_folder("scan", "out", method="li", notify=heard.append).written
    assert heard == [written] and np.array_equal(markeras.read_series(written.path).hu, markeras.read_series("scan").hu)
    again = markeras.reduce_folder(written.path, "twice", method="li")
    assert not again.written and "already corrected" in again.refused[0]
    assert markeras.reduce_folder(written.path, "twice", method="li", allow_corrected=True).written


def test_examples_are_read_by_split_and_one_method_needs_no_list(shards):
    assert [len(list(markeras.read_examples(shards, split))) for split in ("train", "validation")] == [6, 3]
    with pytest.raises(markeras.InputError, match="has no split 'test'; its splits are train, validation"):
        markeras.read_examples(shards, "test")
    assert "\n| li |" in str(markeras.score_slices(str(shards), methods="li"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: markeras.read_series("gone"), "gone: no such file or folder"),
        (lambda: markeras.read_series("."), "no CT series found"),
        (lambda: markeras.reduce_folder("gone", "out"), "gone: no such file or folder"),
        (lambda: markeras.write_series("out", AIR, 1), "slice_mm must be given"),
        (lambda: markeras.write_series("out", AIR, 1, slice_mm=-1), "slice_mm must be positive"),
        (lambda: markeras.write_series("out", AIR[0], 0), "mm a pixel is outside the limits"),
        (lambda: [markeras.write_series("out", AIR[0], 1) for _ in range(2)], "never overwritten"),
        (lambda: markeras.build_shards("gone", "out"), "gone: no such file or folder"),
        (lambda: markeras.build_shards(".", "out", kind="views"), "kind must be one of slices, projections"),
        (lambda: markeras.build_shards(".", "out", "segment-128"), "no scan here"),
        (lambda: markeras.train("fine-tune", "gone", "run"), "gone: no such file or folder"),
        (lambda: markeras.train("fine-tune", ".", __file__), "a run needs a folder"),
        (lambda: markeras.score_slices(".", split="train"), "split must be validation or test"),
        (lambda: markeras.score_slices(".", models="gone"), "gone: no such model"),
        (lambda: markeras.score_segmentation("gone"), "gone: no such file or folder"),
        (lambda: markeras.pelvis_phantom(0), "matrix must be a whole number"),
        (lambda: markeras.limb_phantom(pixels=0), "views and pixels must be positive"),
        (lambda: markeras.side_by_side({}), "of one shape"),
        (lambda: markeras.side_by_side({"series": AIR}), "of one shape"),
        (lambda: markeras.side_by_side({"slice": AIR[0]}, (1, 1)), "window_hu must be"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(markeras.InputError, match=words):
        call()
