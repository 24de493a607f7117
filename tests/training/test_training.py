import csv
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from markeras.ct.learning.tasks import GuidedUnetTask, RlArcnnTask
from markeras.errors import InputError
from markeras.learning import read_recipe
from markeras.networks.residual_unet import unfolded
from markeras.networks.store import find_model, shipped_model
from markeras.training import loop
from markeras.training.records.manifest import Manifest
from markeras.training.replicas import OneDevice
from markeras.training.soap import Soap

PIPELINES = Path(__file__).parents[2] / "pipelines"


def log_of(run):
    with (run / "log.csv").open() as file:
        return list(csv.DictReader(file))


def test_rl_arcnn_is_the_papers_network():
    network = RlArcnnTask().build()
    kinds = [type(layer).__name__ for layer in network.layers[1:-1]]
    assert kinds == ["Conv2D", *["Conv2D", "BatchNormalization", "ReLU"] * 15, "Conv2D"]
    shapes = [tuple(layer.kernel.shape) for layer in network.layers if isinstance(layer, keras.layers.Conv2D)]
    assert shapes == [(3, 3, 1, 64), *[(3, 3, 64, 64)] * 15, (3, 3, 64, 1)]
    error = keras.ops.ones((2, 50, 50, 1))
    assert np.asarray(RlArcnnTask().loss(error * 0, error * 3)) == pytest.approx([9 * 2500 / 2] * 2)


@pytest.mark.parametrize("task", [RlArcnnTask(), GuidedUnetTask()])
def test_weights_start_from_xavier_and_biases_from_zero(task):
    for layer in (layer for layer in task.build().layers if hasattr(layer, "kernel")):
        kernel = layer.kernel.numpy()
        limit = np.sqrt(6 / (np.prod(kernel.shape[:2]) * sum(kernel.shape[2:])))
        assert 0.95 * limit < np.abs(kernel).max() <= limit * 1.0001
        assert layer.bias is None or not layer.bias.numpy().any()


@pytest.mark.parametrize(("task", "precision"), [("unet", "mixed_bfloat16"), ("rl-arcnn", "float32")])
def test_training_learns_and_logs(task, precision, shards, tmp_path, run_command, write_recipe):
    settings = {"steps": 60, "validate_every": 15, "learning_rate": 0.01, "precision": precision}
    run = tmp_path / "run"
    run_command("train", write_recipe(tmp_path, task, **settings), shards, run)
    log = log_of(run)
    assert [row["step"] for row in log] == ["15", "30", "45", "60"]
    assert float(log[-1]["validation_loss"]) < float(log[0]["validation_loss"])
    events = EventAccumulator(str(run / "tensorboard"))
    events.Reload()
    assert [event.step for event in events.Tensors("validation_loss")] == [15, 30, 45, 60]
    assert {layer.dtype_policy.name for layer in find_model(run, task).load().layers} == {"float32"}
    table = run_command("evaluate", "slices", shards, "--model", run)
    assert "3 slices of the validation split" in table and f"| {run} |" in table


def test_soap_solves_a_convolution_with_correlated_inputs_sooner_than_adam():
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(6, 6)))[0] * np.geomspace(1, 0.02, 6)[:, None]
    images = (rng.normal(size=(4, 12, 12, 6)) @ mixing).astype("f")
    wanted = keras.ops.conv(images, rng.normal(size=(3, 3, 6, 2)).astype("f")) + 1

    def error_left(optimizer):
        network = keras.Sequential([keras.layers.Conv2D(2, 3, kernel_initializer="zeros")])
        network.compile(optimizer(keras.optimizers.schedules.CosineDecay(0.4, 400)), "mse")
        return [network.train_on_batch(images, wanted) for _ in range(400)][-1]

    assert error_left(Soap) < error_left(keras.optimizers.Adam) / 5


def test_a_killed_run_resumes_from_its_checkpoint(shards, tmp_path, write_recipe, monkeypatch):
    recipe, run = read_recipe(write_recipe(tmp_path, "rl-arcnn", steps=9)), tmp_path / "run"
    write_logs = loop.write_logs

    def die_at_step_six(run, history):
        write_logs(run, history)
        if history[-1]["step"] == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "write_logs", die_at_step_six)
        loop.train(recipe, shards, run)
    before = log_of(run)
    assert loop.train(recipe, shards, run).step == 9
    assert [row["step"] for row in log_of(run)] == ["3", "6", "9"] and log_of(run)[0] == before[0]
    with np.load(run / "checkpoint.npz") as checkpoint:
        assert [array.item() for array in checkpoint.values() if array.dtype.kind == "i"] == [9]  # Adam's step
    with pytest.raises(InputError, match="started with another learning_rate"):
        loop.train(read_recipe(write_recipe(tmp_path, "rl-arcnn", steps=9, learning_rate=0.5)), shards, run)


@pytest.mark.parametrize(("logged", "rate", "replaced"), [(0.0, 0.01, True), (1e9, 1.0, False)])
def test_a_resumed_run_judges_its_best_model_afresh(
    logged, rate, replaced, shards, tmp_path, write_recipe, monkeypatch
):
    """Another release may have logged its losses on another scale."""
    path, run = write_recipe(tmp_path, "rl-arcnn", steps=40, validate_every=20, learning_rate=0.01), tmp_path / "run"
    save, optimizer = loop.save_checkpoint, loop._optimizer

    def stop_half_way(run, network, progress):
        for row in progress.history:
            row["validation_loss"] = logged
        save(run, network, progress)
        if progress.step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_checkpoint", stop_half_way)
        loop.train(read_recipe(path), shards, run)
    first = find_model(run).sha256
    monkeypatch.setattr(loop, "_optimizer", lambda training: optimizer(replace(training, learning_rate=rate)))
    loop.train(read_recipe(path), shards, run)
    assert (find_model(run).sha256 != first) == replaced


def test_fine_tuning_starts_from_the_shipped_weights(shards, tmp_path, run_command, write_recipe):
    settings = {"steps": 1, "start_from": "unet", "learning_rate": 1e-6, "final_learning_rate": 0}
    run_command("train", write_recipe(tmp_path, network="", **settings), shards, tmp_path / "run")
    tuned, shipped = (find_model(path).load().get_weights()[0] for path in (tmp_path / "run", shipped_model("unet")))
    assert 0 < np.abs(tuned - shipped).max() < 2e-6
    wrong = run_command("train", write_recipe(tmp_path, **settings), shards, tmp_path / "other", status=1)
    assert "does not describe the model" in wrong


def test_a_network_for_single_slices_grows_into_one_for_series_that_keeps_its_outputs():
    start, task = find_model("unet"), GuidedUnetTask(series=True)
    grown = task.build()
    grown.set_weights(task.starting_weights(start))
    features = np.random.default_rng(0).normal(size=(2, 32, 32, 18)).astype(np.float32)
    before, after = unfolded(start.load()(features[..., :8])), unfolded(grown(features))
    np.testing.assert_allclose(after[:5], before, atol=1e-3)
    np.testing.assert_allclose(after[7:9], [before[4]] * 2, atol=1e-3)


def test_a_fine_tuning_that_does_harm_keeps_the_model_that_it_began_with(shards, series_model, tmp_path, write_recipe):
    recipe = write_recipe(tmp_path, network="", steps=3, start_from=str(series_model), learning_rate=1.0)
    first, last = loop.train(read_recipe(recipe), shards, tmp_path / "run").history
    assert first["step"] == 0 and first["validation_loss"] < last["validation_loss"]
    best, start = (find_model(path).load().get_weights() for path in (tmp_path / "run", series_model))
    assert all((a == b).all() for a, b in zip(best, start, strict=True))


def test_the_saved_model_is_the_running_mean_of_the_weights(shards, tmp_path, write_recipe):
    def first_kernels(steps, run):
        recipe = write_recipe(tmp_path, "rl-arcnn", steps=steps, schedule_steps=9, average_steps=4, validate_every=9)
        loop.train(read_recipe(recipe), shards, run)
        with np.load(run / "checkpoint.npz") as checkpoint:
            return checkpoint["arr_0"], find_model(run).load().get_weights()[0]

    (first, _), (second, saved) = (first_kernels(steps, tmp_path / str(steps)) for steps in (1, 2))
    assert np.abs(second - first).max() > 1e-4 and saved == pytest.approx(0.75 * first + 0.25 * second, abs=1e-6)


def test_each_stage_trains_on_examples_from_the_last_ones_weights_and_resumes(
    clean_patients, shards, tmp_path, write_recipe, monkeypatch
):
    later = {"training.data_from.3.simulation": "harsh", "training.data_from.4.examples": 60}
    recipe, run = read_recipe(write_recipe(tmp_path, steps=9, stages=[3]), later), tmp_path / "run"
    save = loop.save_checkpoint

    def die_in_the_second_stage(run, network, progress):
        save(run, network, progress)
        if progress.step == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_checkpoint", die_in_the_second_stage)
        loop.train(recipe, clean_patients, run)
    settings, written = (
        Manifest.read(run / "records").settings,
        (run / "records/train-00000.tfrecord").stat().st_mtime_ns,
    )
    assert (settings["stage"], settings["examples"], settings["simulation"]) == (1, 4, "harsh")
    assert settings["prior_from"] == find_model(run / "stage-1.keras").sha256
    assert [row["step"] for row in loop.train(recipe, clean_patients, run).history] == [3, 6, 9]
    assert (run / "records/train-00000.tfrecord").stat().st_mtime_ns == written
    assert find_model(run).recipe == recipe.as_json()
    with pytest.raises(InputError, match="each stage makes its own"):
        loop.train(recipe, shards, tmp_path / "other")


@pytest.mark.parametrize(
    ("flags", "dtype"), [("avx2 avx512f", "float32"), ("avx512_bf16", "bfloat16"), (None, "float32")]
)
def test_the_precision_follows_the_cpu_and_a_run_resumes_on_another(flags, dtype, tmp_path, write_recipe, monkeypatch):
    monkeypatch.setattr(loop, "_CPU_INFO", tmp_path / "cpuinfo")
    if flags:
        loop._CPU_INFO.write_text(f"flags\t: fpu {flags}\n")
    stated = read_recipe(write_recipe(tmp_path, "rl-arcnn", precision="mixed_bfloat16"))
    _, network, progress = loop._begin(stated, tmp_path / "run", OneDevice())
    loop.save_checkpoint(tmp_path / "run", network, progress)
    _, network, _ = loop._begin(read_recipe(stated.path, {"training.precision": "auto"}), tmp_path / "run", OneDevice())
    assert network.layers[1].compute_dtype == dtype


@pytest.mark.parametrize("path", sorted(PIPELINES.rglob("*.toml")), ids=lambda path: path.stem)
def test_every_recipe_reads_as_windows_saves_it(path, tmp_path):
    (tmp_path / path.name).write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert read_recipe(tmp_path / path.name).as_json() == read_recipe(path).as_json()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('task = "unet"', "expected version = 1"),
        ('version = 1\ntask = "gan"', "task must be one of"),
        ('version = 1\ntask = "unet"\nsteps = 3', "unknown entry 'steps'"),
        ('version = 1\ntask = "unet"\n[training]\nstep = 3', "did you mean 'steps'"),
        ('version = 1\ntask = "unet"\n[training]\nsteps = "3"', "steps must be a valid integer; got '3'"),
        ('version = 1\ntask = "unet"\n[training]\nlearning_rate = nan', "learning_rate must be a finite number"),
        ('version = 1\ntask = "unet"\n[training]\npatch_size = 50', "multiple of 16"),
        ('version = 1\ntask = "unet"\n[data]\nbalance = 2', "balance must be from 0 to 1"),
        ('version = 1\ntask = "unet"\n[data]\nbalance = 0,5', "line 4"),
    ],
)
def test_a_bad_recipe_is_named(text, words, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=f"bad.toml: .*{words}"):
        read_recipe(tmp_path / "bad.toml")


def test_the_model_is_kept_at_the_steps_that_the_recipe_names(shards, tmp_path, write_recipe):
    loop.train(read_recipe(write_recipe(tmp_path, "rl-arcnn", keep_at=[2, 6])), shards, tmp_path / "run")
    assert [row["step"] for row in log_of(tmp_path / "run")] == ["2", "5", "6"]
    early, late = (find_model(tmp_path / "run" / f"step-{step}.keras").load().get_weights()[0] for step in (2, 6))
    assert not np.array_equal(early, late)
