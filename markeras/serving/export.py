"""Fill a TensorFlow Serving model repository: a numbered SavedModel for each model, with its warm-up request."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from markeras import __version__
from markeras.backend import without_xla
from markeras.io.atomic import whole_folder
from markeras.networks import segmenter
from markeras.networks.store import ModelFile, find_model, shipped_model
from markeras.serving.server_configs import latest_version, write_server_configs
from markeras.serving.signatures import Signature, checking, signature_of

FORMAT_VERSION = 1
WARM_UP = "assets.extra/tf_serving_warmup_requests"
_ABOUT = "assets.extra/markeras.json"


def export_models(repository: Path, models: Sequence[Path] = ()) -> Iterator[tuple[Path, bool]]:
    """Export the given models or runs, or else the shipped ones and the check. Yields each folder, and if it is new.

    A model becomes its name's next version, unless the latest has the same weights and comes from this release.
    """
    paths = models or [shipped_model(name) for name in ("unet", "rl-arcnn", segmenter.SHIPPED_NAME)]
    files: list[ModelFile | None] = [find_model(path) for path in paths]
    for model in files if models else [*files, None]:
        about = {"version": FORMAT_VERSION, "markeras": __version__, "weights_sha256": model and model.sha256}
        signature = signature_of(model) if model else checking()
        base = repository / signature.name
        latest = latest_version(base)
        stored = base / str(latest) / _ABOUT
        new = not stored.exists() or json.loads(stored.read_bytes()) != about
        if new:
            with whole_folder(base / str(latest + 1)) as partial:
                _write(signature, partial)
                (partial / _ABOUT).write_text(json.dumps(about))
        write_server_configs(repository)
        yield base / str(latest + new), new


def _write(signature: Signature, folder: Path) -> None:
    with without_xla():
        default = tf.function(signature.function, signature.specs, autograph=False)
        functions = {"serving_default": default, **signature.others}
        graphs = {name: function.get_concrete_function() for name, function in functions.items()}
    # Gradients are of no use to a server, and tracing them takes most of the time.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    # The weights are constants, so the module holds nothing. It would trace any function of its own a second time.
    tf.saved_model.save(tf.Module(), str(folder), graphs, options)
    log = prediction_log_pb2.PredictionLog()
    request = log.predict_log.request
    request.model_spec.name, request.model_spec.signature_name = signature.name, "serving_default"
    for name, values in signature.warm_up.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
    (folder / WARM_UP).parent.mkdir()
    with tf.io.TFRecordWriter(str(folder / WARM_UP)) as writer:
        writer.write(log.SerializeToString())
