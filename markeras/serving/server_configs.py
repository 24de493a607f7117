"""The files that start TensorFlow Serving on a model repository."""

from collections.abc import Iterable
from pathlib import Path

from markeras.io.atomic import whole_file

MODELS = ("unet", "rl-arcnn", "segment", "check")

_MODEL = '  config {{ name: "{0}" base_path: "/models/{0}" model_platform: "tensorflow" }}\n'


def _model_list(names: Iterable[str]) -> str:
    return f"model_config_list {{\n{''.join(map(_MODEL.format, names))}}}\n"


CONFIGS = {
    "models.config": _model_list(MODELS),
    "batching.config": """\
# Requests are split into single slices, which run side by side. They are never merged: images of different sizes
# would fail, or be padded into wrong results.
enable_large_batch_splitting { value: true }
max_execution_batch_size { value: 1 }
max_batch_size { value: 1024 }
max_enqueued_batches { value: 4096 }
batch_timeout_micros { value: 0 }
num_batch_threads { value: 4 }
""",
    "compose.yaml": """\
# Run `markeras export` first. The server has no authentication, so it listens on this machine only.
services:
  markeras:
    image: tensorflow/serving
    ports:
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    volumes:
      - .:/models:ro
    command:
      - --model_config_file=/models/models.config
      - --enable_batching=true
      - --batching_parameters_file=/models/batching.config
      - --rest_api_timeout_in_ms=600000
""",
}


def write_server_configs(repository: Path) -> None:
    """Write those that are missing, and keep the list of models true. Edited ones are the user's."""
    for name, text in CONFIGS.items():
        if not (repository / name).exists():
            (repository / name).write_text(text)
    path = repository / "models.config"
    listed = path.read_text()
    if listed == _model_list(name for name in MODELS if _MODEL.format(name) in listed):
        # The server waits for a version of every listed model before it opens its ports.
        with whole_file(path) as partial:
            partial.write_text(_model_list(name for name in MODELS if latest_version(repository / name)))


def latest_version(model: Path) -> int:
    """The highest version in a model's folder, or 0 if it has none."""
    return max((int(folder.name) for folder in model.glob("*") if folder.name.isdecimal()), default=0)
