"""`models.config` lists what the repository holds: the server waits for ever for a model that is not there."""

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from markeras.networks.rl_arcnn import build_rl_arcnn
from markeras.networks.store import save_model
from markeras.serving.server_configs import CONFIGS, write_server_configs


def listed(repository):
    config = text_format.Parse((repository / "models.config").read_text(), ModelServerConfig())
    return {model.name: model.base_path for model in config.model_config_list.config}


def test_one_model_in_a_new_folder_is_the_only_one_listed(tmp_path, run_command):
    save_model(build_rl_arcnn(2, 2), tmp_path / "run/model.keras", "rl-arcnn", {"learning": "residual"})
    run_command("export", tmp_path / "out", "--model", tmp_path / "run")
    assert listed(tmp_path / "out") == {"rl-arcnn": "/models/rl-arcnn"}
    assert (tmp_path / "out/rl-arcnn/1/saved_model.pb").is_file()


def test_the_list_follows_the_folder(tmp_path):
    (tmp_path / "models.config").write_text(CONFIGS["models.config"])
    (tmp_path / "unet/.partial-1").mkdir(parents=True)
    for name, expected in (("segment", ["segment"]), ("unet", ["unet", "segment"])):
        (tmp_path / name / "3").mkdir(parents=True)
        write_server_configs(tmp_path)
        assert list(listed(tmp_path)) == expected


def test_an_edited_list_stays(tmp_path):
    edited = CONFIGS["models.config"].replace("/models/unet", "/elsewhere/unet")
    (tmp_path / "models.config").write_text(edited)
    write_server_configs(tmp_path)
    assert (tmp_path / "models.config").read_text() == edited
