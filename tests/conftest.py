import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings

from markeras.cli import main
from markeras.io.dicom_new import write_new_series
from markeras.simulation.phantoms import FIELD_MM, pelvis

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

TINY_DATA = """
[data]
matrix = 64
examples = 6
held_out_examples = 3
validation = 0.3
implants = ["hip", "hips"]
prior_from = ""
"""
TINY_NETWORKS = {
    "unet": "series = true\nwidths = [8, 8, 8, 8]\nblocks = [1, 0, 0, 0]",
    "rl-arcnn": "depth = 3\nfilters = 8",
}


@pytest.fixture(scope="session")
def run_command():
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture(scope="session")
def write_recipe():
    def write(folder, task="unet", network=None, **training):
        training = {"steps": 6, "validate_every": 3, "validation_batches": 1, "patch_size": 32} | training
        lines = "\n".join(f"{name} = {value!r}" for name, value in training.items())
        network = TINY_NETWORKS[task] if network is None else network
        path = folder / "recipe.toml"
        path.write_text(f'version = 1\ntask = "{task}"\n[network]\n{network}\n{TINY_DATA}\n[training]\n{lines}\n')
        return path

    return write


@pytest.fixture(scope="session")
def clean_patients(tmp_path_factory):
    """Three patients, of one, two and six slices."""
    folder = tmp_path_factory.mktemp("clean")
    for patient, count in enumerate((1, 2, 6)):
        hu = np.stack([pelvis(64, seed=10 * patient + index) for index in range(count)])
        write_new_series(folder / str(patient), hu, pixel_mm=FIELD_MM / 64, slice_mm=3, patient_id=f"P{patient}")
    return folder


@pytest.fixture(scope="session")
def shards(tmp_path_factory, clean_patients, run_command, write_recipe):
    folder = tmp_path_factory.mktemp("shards")
    run_command("build-tfrecords", "slices", clean_patients, folder / "records", "--recipe", write_recipe(folder))
    return folder / "records"


@pytest.fixture(scope="session")
def series_model(tmp_path_factory):
    """A tiny U-Net for series with random weights, which takes whatever is bright for metal."""
    import keras

    from markeras.ct.learning.tasks import GuidedUnetTask
    from markeras.networks.store import save_model
    from markeras.settings import as_table

    keras.utils.set_random_seed(0)
    task, path = (
        GuidedUnetTask((8, 8, 8, 8), (0, 0, 0, 0), series=True),
        tmp_path_factory.mktemp("series") / "model.keras",
    )
    network = task.build()
    network.layers[-2].bias.assign(np.tile([0, 0, 0, 0, 0, 0, 0, 3, 0, 0], 4))
    save_model(network, path, "unet", as_table(task))
    return path


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no worker is left alone with one at the end."""
    slowest = {"training", "notebooks", "export", "benchmark", "implant_families", "many_machines", "jax", "backend"}
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in slowest)
