"""What release 0.2.0 left on a user's disk still opens and resumes. make.py says how each file was made.

These tests use only commands, public functions and stored inputs, so that no change inside markeras has to touch them.
"""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import markeras

# The stored runs were killed at the first of these steps.
STEPS = [120, 122]


@pytest.fixture(autouse=True)
def _in_the_users_folder(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0.2.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def answers():
    with np.load("answers.npz") as stored:
        return dict(stored)


def log_of(run):
    return list(csv.DictReader(Path(run, "log.csv").read_text().splitlines()))


def shard_bytes():
    return {path: path.read_bytes() for path in Path().rglob("*.tfrecord")}


@pytest.mark.parametrize("method", ["unet", "rl-arcnn"])
def test_a_model_corrects_as_it_did(method, answers):
    corrected = markeras.reduce(answers["hu"], answers["pixel_mm"], method=method, model=f"runs/{method}")
    assert np.abs(answers[method] - answers["hu"]).mean() > 5
    np.testing.assert_allclose(corrected, answers[method], atol=0.5)


def test_a_model_segments_as_it_did(answers):
    masks = markeras.segment(answers["views"], model="runs/segmentation/model.keras", threshold=50)
    # Another processor's rounding may tip a pixel or two.
    assert answers["segmentation"].sum() > 100 and (masks != answers["segmentation"]).sum() <= 2


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("unet", "clean"),  # its shards lie in RUN/records, with priors from the U-Net that 0.2.0 shipped
        ("unet-staged", "records/slices"),  # coarse_share, and prior_from and start_from a model of the user's
        ("rl-arcnn", "records/slices"),
        ("segmentation", "records/projections"),
    ],
)
def test_an_unfinished_run_resumes_by_the_command_that_began_it(name, data, run_command):
    run, shards = f"runs/{name}", shard_bytes()
    (before,) = log_of(run)
    assert f"Trained for {STEPS[-1]} steps" in run_command("train", f"{name}.toml", data, run)
    first, last = log_of(run)
    assert before.items() <= first.items() and [int(first["step"]), int(last["step"])] == STEPS
    # The last two steps are too small to move the loss, unless the weights, the shards or the loss are misread.
    assert float(last["validation_loss"]) == pytest.approx(float(before["validation_loss"]), rel=0.05)
    with np.load(f"{run}/checkpoint.npz") as checkpoint:
        assert [array.item() for array in checkpoint.values() if array.dtype.kind == "i"] == STEPS[
            -1:
        ]  # the optimiser's
    assert shard_bytes() == shards


def test_a_recipe_starts_a_new_run_from_the_shards_and_a_model(run_command):
    assert "Trained for 1 steps" in run_command(
        "train", "unet-staged.toml", "records/slices", "new", "--set", "training.steps=1"
    )
    assert np.isfinite(float(log_of("new")[0]["validation_loss"]))


def test_a_model_is_scored_on_the_shards(run_command):
    table = run_command("evaluate", "slices", "runs/unet/records", "--model", "runs/unet")
    assert "1 slices of the validation split" in table and "| runs/unet |" in table


def test_recipes_keep_their_meaning():
    for name, stored in json.loads(Path("recipes.json").read_text()).items():
        now = markeras.read_recipe(name).as_json()
        assert now["task"] == stored["task"]
        for table in ("network", "data", "training"):
            # A later release may add settings, and kinds of implant to a recipe that names none.
            if "implants" not in Path(name).read_text() and "implants" in stored[table]:
                assert set(stored[table].pop("implants")) < set(now[table]["implants"])
            assert stored[table].items() <= now[table].items(), name


def test_the_shipped_recipes_that_extend_others_equal_their_whole_texts():
    # Fine-tuning starts from whichever network is the default.
    Path("pipelines/segment-fine-tune.toml").unlink()
    paths = [*Path("pipelines").glob("paper/*.toml"), *Path("pipelines").glob("segment-*.toml")]
    assert len(paths) == 21
    for path in paths:
        expected = markeras.read_recipe(path).as_json()
        if expected["training"]["precision"] == "mixed_bfloat16":
            expected["training"]["precision"] = "auto"
        assert markeras.read_recipe(path.relative_to("pipelines").with_suffix("")).as_json() == expected
