import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from markeras.networks.store import find_model

# Each worker also saves its own last weights, to show that there is one model.
WORKER = """
import sys, numpy
from markeras.training import loop
from markeras.cli import main
record = loop._record
def spy(recipe, run, network, *rest, **options):
    record(recipe, run, network, *rest, **options)
    numpy.save(sys.argv[1], network.get_weights()[0])
loop._record = spy
main(sys.argv[2:])
"""


def test_beam_writes_the_same_shards(shards, clean_patients, tmp_path, write_recipe):
    options = ["--recipe", write_recipe(tmp_path), "--beam", "--direct_num_workers=2"]
    command = [sys.executable, "-m", "markeras", "build-tfrecords", "slices", clean_patients, "out", *options]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    ours, local = ({path.name: path.read_bytes() for path in folder.iterdir()} for folder in (tmp_path / "out", shards))
    assert ours == local


@pytest.fixture
def start_workers(shards, tmp_path, write_recipe):
    recipe, started = write_recipe(tmp_path, "rl-arcnn", steps=40, validate_every=5), []

    def start():
        with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
            cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (a, b)]}
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            command = [
                sys.executable,
                "-c",
                WORKER,
                tmp_path / f"{index}.npy",
                "train",
                recipe,
                shards,
                tmp_path / "run",
            ]
            with (tmp_path / f"{index}.log").open("w") as log:
                started.append(subprocess.Popen(command, env=os.environ | {"TF_CONFIG": config}, stderr=log))
        return started[-2:]

    yield start
    for worker in started:
        worker.kill()
        worker.wait()


def test_two_workers_train_one_model_and_resume_after_one_is_killed(start_workers, tmp_path):
    log, (chief, other) = tmp_path / "run/log.csv", start_workers()
    deadline = time.monotonic() + 240
    while not (log.exists() and log.read_text().count("\n") > 2):
        assert time.monotonic() < deadline and chief.poll() is None, (tmp_path / "0.log").read_text()
        time.sleep(0.01)
    other.kill()
    assert chief.wait(120) == 1 and "a worker was lost" in (tmp_path / "0.log").read_text()
    before = log.read_text().splitlines()
    assert len(before) < 9

    assert [worker.wait(240) for worker in start_workers()] == [0, 0]
    rows = log.read_text().splitlines()
    assert rows[: len(before)] == before and [int(row.split(",")[0]) for row in rows[1:]] == list(range(5, 41, 5))
    for index in range(2):
        output = (tmp_path / f"{index}.log").read_text()
        assert f"Worker {index} reads 1 shards, from train-0000{index}" in output and "step 5," not in output
    assert (np.load(tmp_path / "0.npy") == np.load(tmp_path / "1.npy")).all()
    assert find_model(tmp_path / "run").task == "rl-arcnn"
