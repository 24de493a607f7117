from pathlib import Path

import pytest

from markeras.errors import InputError
from markeras.networks.rl_arcnn import build_rl_arcnn
from markeras.networks.store import find_model, save_model, shipped_model


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_shipped_model_is_taken_by_its_name(run_command):
    assert find_model("segment-128").path == shipped_model("segment-128").absolute()
    run_command("export", "models", "--model", "rl-arcnn")
    assert [path.parent.name for path in Path("models").glob("*/1")] == ["rl-arcnn"]


def test_the_users_own_run_of_that_name_comes_first():
    save_model(build_rl_arcnn(2, 2), Path("rl-arcnn/model.keras"), "rl-arcnn", {"learning": "residual"})
    assert find_model("rl-arcnn").path == Path("rl-arcnn/model.keras").absolute()


def test_another_name_is_refused():
    with pytest.raises(InputError, match="no such model"):
        find_model("segment-129")
