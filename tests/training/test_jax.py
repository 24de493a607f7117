"""Training under JAX, which makes and holds its examples in its own way. It needs a process of its own."""

import csv
import os
import pickle
import subprocess
import sys

import keras
import numpy as np

from markeras.ct.learning.plan import plan_slices
from markeras.ct.learning.settings import SliceData
from markeras.ct.learning.tasks import GuidedUnetTask
from markeras.networks.store import find_model

_HOLD = """
import pickle, sys
import numpy as np
from markeras.training.records import memory
memory.jax_has_a_gpu = lambda: True
jobs, names = pickle.load(open(sys.argv[1], "rb"))
makers = memory.Makers()
held = makers.hold(jobs, names)
makers.close()
np.savez(sys.argv[2], filled=held.filled, **held.images)
"""


def under_jax(code, *arguments):
    # With threads to spare, compiled FFTs cannot deadlock.
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "PJRT_NPROC": "16"}
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    subprocess.run([sys.executable, "-c", code, *arguments], env=environment, check=True, timeout=300)


def test_the_accelerator_holds_the_examples_that_shards_would(clean_patients, series_model, tmp_path):
    data = SliceData(24, matrix=64, validation=0, implants=("hip",), coarse_share=0.5, prior_from=str(series_model))
    jobs, names = plan_slices(clean_patients, data, series=True).jobs, GuidedUnetTask.features
    (tmp_path / "jobs").write_bytes(pickle.dumps((jobs, names)))
    under_jax(_HOLD, tmp_path / "jobs", tmp_path / "held.npz")
    held, examples = dict(np.load(tmp_path / "held.npz")), [one for job in jobs for one in job.examples()]
    assert held["filled"].tolist() == [list(one["clean"].shape) for one in examples]
    assert any(one["below_mm"].any() for one in examples)
    for name in names:
        pairs = zip(held[name], examples, held["filled"], strict=False)
        misses = [np.abs(image[:rows, :columns] - one[name].astype("f")) for image, one, (rows, columns) in pairs]
        assert max(miss.mean() for miss in misses) < 0.1, name


def test_the_same_recipe_trains_under_jax_without_tensorflow(clean_patients, tmp_path, write_recipe):
    absent = "import sys; sys.modules['tensorflow'] = None; from markeras.cli import main; main()"
    recipe = write_recipe(tmp_path, optimizer="soap", average_steps=2)
    under_jax(absent, "train", recipe, clean_patients, tmp_path / "run")
    with (tmp_path / "run/log.csv").open() as log:
        assert [row["step"] for row in csv.DictReader(log)] == ["3", "6"]
    maps = find_model(tmp_path / "run", "unet").load()(np.ones((1, 32, 32, 18), np.float32))
    assert keras.backend.backend() == "tensorflow" and np.isfinite(maps).all()
