import json
import shutil
from collections import Counter
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from markeras.ct.learning.plan import plan_slices
from markeras.ct.learning.scenes import draw_scene
from markeras.ct.learning.settings import SliceData
from markeras.errors import InputError
from markeras.simulation.phantoms import pelvis
from markeras.training.plan import split_patients
from markeras.training.records.manifest import Manifest
from markeras.training.records.patches import DRAWS, crop_patches
from markeras.training.records.stream import read_examples, stream_patches


def test_shards_hold_triplets_and_guides(shards):
    manifest = Manifest.read(shards)
    examples = list(read_examples(manifest.paths(shards, "train"), manifest.features).as_numpy_iterator())
    assert manifest.version == 2 and len(examples) == 6
    for example in examples:
        assert (example["artifact"] - example["clean"] == example["residual"]).all()
        assert example["artifact"][example["metal"] > 0].min() >= 2500 > example["clean"].max()
        tissue = example["distance"] > 2
        before, li, nmar = ((example[name] - example["clean"])[tissue].std() for name in ("artifact", "li", "nmar"))
        assert 0 < min(li, nmar) != before
        assert not example["implant"][tissue].any()


@given(count=st.integers(1, 40), seed=st.integers(0, 99), validation=st.floats(0, 1), test=st.floats(0, 1))
def test_a_split_is_seeded_and_leaves_someone_to_train_on(count, seed, validation, test):
    patients = [f"p{index}" for index in range(count)]
    splits = split_patients(patients, seed, validation, test)
    assert splits == split_patients(patients[::-1], seed, validation, test)
    assert set(splits) == set(patients) and "train" in splits.values()


def test_patients_are_balanced_and_in_one_split_each(clean_patients):
    plan = plan_slices(clean_patients, SliceData(examples=40, validation=("P1",), prior_from=""))
    counts = Counter()
    for job in plan.jobs:
        counts[job.split, job.patient] += job.full
        assert {source.patient_id for run in job.runs for source in run} == {job.patient}
    assert counts == {("train", "P0"): 20, ("train", "P2"): 20, ("validation", "P1"): 64}
    with pytest.raises(InputError, match="'P9' is not in the data"):
        plan_slices(clean_patients, SliceData(validation=("P9",), prior_from=""))


def test_bright_slices_and_those_beside_them_are_left_out_unless_the_recipe_says_that_they_hold_no_metal(
    tmp_path, capsys
):
    hu = np.stack([pelvis(64, seed=seed) for seed in range(7)])
    hu[[1, 5], 32, 32] = 3071
    nibabel.save(nibabel.Nifti1Image(hu.T, np.diag([-6.4, -6.4, 3, 1])), tmp_path / "patient.nii.gz")
    data = SliceData(examples=28, matrix=64, prior_from="", not_metal={"patient.nii.gz": (5, 6)})
    plan = plan_slices(tmp_path, data)
    assert {source.frame for job in plan.jobs for run in job.runs for source in run} == {3, 4, 5, 6}
    assert "patient.nii.gz: slice 1 may hold metal" in capsys.readouterr().err
    with pytest.raises(InputError, match="not_metal names 'other'"):
        plan_slices(tmp_path, replace(data, not_metal={"other": (0, 1)}))


def test_a_recipe_fixes_the_tube_and_the_scale():
    data, rng = SliceData(kvp=100, hu_range=(-1024, 8000), implants=("hip",)), np.random.default_rng(0)
    scanners = [draw_scene(pelvis(64)[None], 6.4, np.zeros(1), data, rng).scanner for _ in range(5)]
    assert {(one.kvp, one.hu_range) for one in scanners} == {(100, (-1024, 8000))}


def test_examples_from_runs_hold_their_neighbours_and_are_cut_to_the_window(clean_patients, series_model):
    data = SliceData(examples=40, matrix=160, window=128, coarse_share=0.5, validation=("P0", "P1"), implants=("rods",))
    plan = plan_slices(clean_patients, replace(data, prior_from=str(series_model)), series=True)
    job = next(job for job in plan.jobs if job.split == "train" and len(job.runs[0]) > 2)
    examples = list(job.examples())
    assert Counter(example["clean"].shape for example in examples) == {(128, 128): job.full, (80, 80): job.coarse}
    first, second = examples[:2]
    assert not first["below_mm"].any() and second["below_mm"].min() >= 2 * 20 and first["above_error"].any()


def test_an_interrupted_build_resumes_to_the_same_bytes(shards, clean_patients, tmp_path, run_command, write_recipe):
    out = shutil.copytree(shards, tmp_path / "records")
    kept, lost = sorted(out.glob("train-*"))
    lost.rename(out / f".partial-{lost.name}")
    (out / "manifest.json").write_text(
        json.dumps(json.loads((out / "manifest.json").read_text()) | {"complete": False})
    )
    recipe, written = write_recipe(tmp_path), kept.stat().st_mtime_ns
    assert "did not finish" in run_command("train", recipe, out, tmp_path / "run", status=1)
    run_command("build-tfrecords", "slices", clean_patients, out, "--recipe", recipe)
    assert kept.stat().st_mtime_ns == written
    assert {p.name: p.read_bytes() for p in out.iterdir()} == {p.name: p.read_bytes() for p in shards.iterdir()}
    refusal = run_command("build-tfrecords", "slices", clean_patients, out, "--recipe", recipe, "--seed", 5, status=1)
    assert "other data or settings" in refusal


def test_builds_are_gathered_unless_a_patient_is_in_two_splits(shards, tmp_path):
    for name in "ab":
        shutil.copytree(shards, tmp_path / name)
    assert [path.parent.name for path in Manifest.gather(tmp_path).paths(tmp_path, "train")] == list("aabb")
    (tmp_path / "b/manifest.json").write_text(
        (shards / "manifest.json").read_text().replace('"validation",', '"train",')
    )
    with pytest.raises(InputError, match="is in two splits"):
        Manifest.gather(tmp_path)


def test_a_newer_shard_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"version": 3}')
    with pytest.raises(InputError, match="needs a newer markeras"):
        Manifest.read(tmp_path)


def test_patches_are_windows_in_all_eight_orientations_about_the_focus():
    image = np.arange(40 * 56, dtype=np.int16).reshape(40, 56)
    spot = np.zeros_like(image)
    spot[28, 8] = 1000
    draws = ops.convert_to_tensor(np.random.default_rng(0).random((100, DRAWS), np.float32))
    example = {"image": ops.convert_to_tensor(image), "spot": ops.convert_to_tensor(spot)}
    patches = np.asarray(crop_patches(example, draws, size=10, focus=lambda images: images["spot"]))
    steps = {(*np.unique(np.diff(patch, axis=0)), *np.unique(np.diff(patch, axis=1))) for patch in patches[..., 0]}
    assert steps == {(a * s, b * t) for a, b in ((1, 56), (56, 1)) for s in (1, -1) for t in (1, -1)}
    assert (patches[..., 0][patches[..., 1] > 0] == image[28, 8]).sum() == 100


def test_the_stream_is_seeded_and_keeps_features_aligned(shards):
    manifest = Manifest.read(shards)
    features = {name: "int16" for name in ("residual", "artifact", "clean")}

    def first(seed):
        paths = manifest.paths(shards, "train")
        stream = stream_patches(paths, features, size=50, batch_size=5, patches_per_example=2, seed=seed)
        return next(stream.as_numpy_iterator())

    batch = first(0)
    assert batch["clean"].shape == (5, 50, 50) and (batch["artifact"] - batch["clean"] == batch["residual"]).all()
    assert (first(0)["clean"] == batch["clean"]).all() and (first(1)["clean"] != batch["clean"]).any()


def test_patches_stay_out_of_an_examples_padding():
    image = np.pad(np.ones((20, 12), np.float32), [(0, 12), (0, 20)])
    draws = np.random.default_rng(0).random((200, DRAWS), np.float32)
    assert np.asarray(crop_patches({"image": image}, draws, size=16, filled=(20, 12))).all()
    assert not np.asarray(crop_patches({"image": image}, draws, size=16)).all()


def test_a_patient_who_is_added_between_two_plans_is_in_the_second(clean_patients, tmp_path):
    data = SliceData(examples=8, matrix=64, validation=0, prior_from="")
    for count in (1, 2):
        shutil.copytree(clean_patients / str(count), tmp_path / str(count))
        assert len({job.patient for job in plan_slices(tmp_path, data).jobs}) == count
