import json
import shutil
from collections import Counter

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from markeras.ct.learning.plan import SliceData, plan_slices
from markeras.errors import InputError
from markeras.simulation.phantoms import pelvis
from markeras.training.plan import split_patients
from markeras.training.records.manifest import Manifest
from markeras.training.records.patches import DRAWS, crop_patches
from markeras.training.records.stream import read_examples, stream_patches


def test_shards_hold_triplets_and_guides(shards):
    manifest = Manifest.read(shards)
    examples = list(read_examples(manifest.paths(shards, "train"), manifest.features).as_numpy_iterator())
    assert manifest.version == 1 and len(examples) == 6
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
        counts[job.split, job.patient] += len(job.sources)
        assert {source.patient_id for source in job.sources} == {job.patient}
    assert counts == {("train", "P0"): 20, ("train", "P2"): 20, ("validation", "P1"): 64}
    with pytest.raises(InputError, match="'P9' is not in the data"):
        plan_slices(clean_patients, SliceData(validation=("P9",), prior_from=""))


def test_nifti_is_read_and_slices_with_metal_are_left_out(tmp_path, capsys):
    hu = np.stack([pelvis(64, seed=seed) for seed in range(3)])
    hu[1, 32, 32] = 3071
    nibabel.save(nibabel.Nifti1Image(hu.T, np.diag([-6.4, -6.4, 3, 1])), tmp_path / "patient.nii.gz")
    plan = plan_slices(tmp_path, SliceData(examples=4, matrix=64, prior_from=""))
    assert {source.frame for job in plan.jobs for source in job.sources} == {0, 2}
    assert "patient.nii.gz: slice 1 may hold metal" in capsys.readouterr().err
    assert [example["clean"].shape for example in plan.jobs[0].examples()] == [(64, 64)] * 4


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
    (tmp_path / "manifest.json").write_text('{"version": 2}')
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
