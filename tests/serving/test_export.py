import json
import re
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from carm_phantoms import METAL, c_arm, counts, line_integrals, masks_of, with_blobs
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import markeras
from markeras.carm.api import segmentation_model
from markeras.carm.detector.exposure import to_line_integrals
from markeras.carm.segmentation.inference import Segmenter
from markeras.networks.rl_arcnn import build_rl_arcnn
from markeras.networks.store import save_model
from markeras.serving.server_configs import CONFIGS
from markeras.simulation.phantoms import FIELD_MM, pelvis

ROOT = Path(__file__).parents[2]
PIXEL_MM = FIELD_MM / 160


@pytest.fixture(scope="module")
def repository(tmp_path_factory, run_command):
    folder = tmp_path_factory.mktemp("savedmodels")
    run_command("export", folder)
    return folder


@pytest.fixture(scope="module")
def ports(repository):
    command = [sys.executable, Path(__file__).with_name("stand_in_server.py"), repository]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield dict(zip(("grpc", "rest"), server.stdout.readline().split(), strict=True))


@pytest.fixture
def predict(ports):
    def call(model, signature="serving_default", **inputs):
        request = predict_pb2.PredictRequest(inputs={name: tf.make_tensor_proto(v) for name, v in inputs.items()})
        request.model_spec.name, request.model_spec.signature_name = model, signature
        with grpc.insecure_channel(f"127.0.0.1:{ports['grpc']}") as channel:
            outputs = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=120).outputs
        return {name: tf.make_ndarray(tensor) for name, tensor in outputs.items()}

    return call


@pytest.fixture(scope="module")
def slices():
    """With metal and padding, with metal on an extended scale, and without metal."""
    clean = pelvis(160)
    scanned = markeras.add_metal(clean, PIXEL_MM, "hip").artifact
    outside = np.hypot(*np.indices(clean.shape) - 79.5) > 80
    return np.stack([np.where(outside, -3024, scanned), np.where(scanned == 3071, 9000, scanned), clean], dtype="f")


@pytest.mark.parametrize("window", [np.s_[:], np.s_[:, 21:140, 2:157]], ids=["square", "odd"])
@pytest.mark.parametrize("method", ["unet", "rl-arcnn"])
def test_a_served_correction_equals_the_librarys(method, window, slices, predict):
    hu = slices[window]
    served = predict(method, hu=hu, pixel_mm=np.full((3, 2), PIXEL_MM, "f"))
    library = markeras.reduce_with_mask(hu, PIXEL_MM, method=method)
    assert np.abs(served["corrected_hu"] - library.hu).max() <= 1 < np.abs(library.hu - hu).max()
    assert (served["metal"] == library.metal).all() and (served["corrected_hu"][2] == hu[2]).all()


@pytest.fixture(scope="module")
def uneven_series(slices):
    """Metal, a slice in which it is faint, one without it that lies near, and metal past a gap."""
    faint = np.minimum((slices[1] + slices[2]) / 2, 2300)
    return np.stack([slices[0], slices[1][::-1], faint, slices[2], slices[2], slices[1]]), np.float32(
        [0, 1.5, 3, 4, 12, 40]
    )


def test_a_served_series_equals_the_librarys(uneven_series, predict):
    hu, positions_mm = uneven_series
    served = predict(
        "unet", "series", hu=hu[None], pixel_mm=np.float32([[PIXEL_MM] * 2]), positions_mm=positions_mm[None]
    )
    library = markeras.reduce(hu, PIXEL_MM, positions_mm=positions_mm)
    assert np.abs(served["corrected_hu"][0] - library).max() <= 1 < np.abs(library - hu)[2].max()
    with pytest.raises(grpc.RpcError, match="positions_mm must rise"):
        predict("unet", "series", hu=hu[None], pixel_mm=np.ones((1, 2), "f"), positions_mm=-positions_mm[None])


def test_a_served_network_for_series_sees_the_same_neighbours(uneven_series, series_model, tmp_path, run_command):
    hu, positions_mm = uneven_series
    run_command("export", tmp_path, "--model", series_model)
    signature = tf.saved_model.load(str(tmp_path / "unet/1")).signatures["series"]
    served = signature(hu=hu[None], pixel_mm=np.float32([[PIXEL_MM] * 2]), positions_mm=positions_mm[None])
    library = markeras.reduce_with_mask(hu, PIXEL_MM, positions_mm=positions_mm, model=series_model)
    assert np.abs(served["corrected_hu"][0] - library.hu).max() <= 1
    # Random weights leave many pixels on the threshold.
    assert library.metal.any() and np.mean(served["metal"][0] != library.metal) < 1e-3
    assert [bool(np.any(error)) for error in served["expected_error_hu"][0]] == [True, True, True, True, False, True]


def test_served_probabilities_equal_the_librarys(predict):
    intensities = counts(line_integrals(c_arm(views=2, pixels=150)))[:, :131].astype("f")
    served = predict("segment", intensities=intensities, i0=np.full(2, 40000, "f"))["probability"]
    segmenter = Segmenter.of(segmentation_model(None))
    library = [segmenter.probability(view, second_look=True) for view in to_line_integrals(intensities, i0=40000)]
    assert np.abs(served - library).max() < 1e-3 and served.max() > 0.5


def test_the_served_check_equals_the_librarys_and_tells_what_it_discarded(predict):
    geometry = c_arm(views=31, pixels=101)
    masks = with_blobs(masks_of(METAL, geometry), count=1)
    served = predict("check", masks=np.uint8([masks, masks & False]), matrices=np.stack([geometry.matrices] * 2))
    checked = markeras.consistency_check(masks, geometry)
    assert (served["checked_masks"][0] == checked).all()
    assert served["discarded_share"][0] == pytest.approx((masks & ~checked).sum() / masks.sum())
    assert not served["checked_masks"][1].any()
    for wrong, cause in ((masks[::-1], "reverse order"), (np.roll(masks, 12, axis=2), "geometry does not fit")):
        with pytest.raises(grpc.RpcError, match=cause):
            predict("check", masks=np.uint8([wrong]), matrices=geometry.matrices[None])


@pytest.mark.parametrize(
    ("hu", "pixel_mm", "words"),
    [
        (np.full((1, 32, 32), np.nan), [[1, 1]], "hu must be finite"),
        (np.zeros((1, 8, 32)), [[1, 1]], "16 to 2048 pixels"),
        (np.zeros((1, 32, 32)), [[0, 1]], "pixel_mm must be from"),
        (np.zeros((2, 32, 32)), [[1, 1]], "one pair for each slice"),
    ],
)
def test_a_bad_request_is_named(hu, pixel_mm, words, predict):
    with pytest.raises(grpc.RpcError, match=words):
        predict("unet", hu=np.float32(hu), pixel_mm=np.float32(pixel_mm))


def test_the_examples_in_the_docs_work(ports, slices):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        names = {"hu": slices[1]}
        exec(example.replace(":8500", f":{ports['grpc']}").replace(":8501", f":{ports['rest']}"), names)
        assert np.abs(names["corrected"] - markeras.reduce(slices[1], 0.98)).max() <= 1


def test_no_model_forces_xla_or_needs_python(repository):
    for path in repository.glob("*/1/saved_model.pb"):
        graph = SavedModel.FromString(path.read_bytes()).meta_graphs[0].graph_def
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        assert not any(part.attr["_XlaMustCompile"].b for part in (*nodes, *graph.library.function))
        assert not any("PyFunc" in node.op or node.op.startswith(("Xla", "_Mkl")) for node in nodes)


def test_the_committed_configs_are_current_and_name_every_model(repository):
    assert {name: (ROOT / "savedmodels" / name).read_text() for name in CONFIGS} == CONFIGS
    config = text_format.Parse((repository / "models.config").read_text(), ModelServerConfig())
    exported = {f"/models/{path.parent.name}" for path in repository.glob("*/1")}
    assert {model.base_path for model in config.model_config_list.config} == exported and len(exported) == 4


def test_the_same_weights_from_the_last_release_become_the_next_version(tmp_path, run_command):
    save_model(build_rl_arcnn(2, 2), tmp_path / "model.keras", "rl-arcnn", {"learning": "residual"})
    run_command("export", tmp_path / "models", "--model", tmp_path)
    about = tmp_path / "models/rl-arcnn/1/assets.extra/markeras.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"markeras": "0.2.0"}))
    assert "2: written" in run_command("export", tmp_path / "models", "--model", tmp_path)


def test_new_weights_become_the_next_version(tmp_path, run_command):
    run, out = tmp_path / "run", tmp_path / "models"
    for expected in ("1: written", "2: written"):
        save_model(build_rl_arcnn(2, 2), run / "model.keras", "rl-arcnn", {"learning": "residual"})
        assert expected in run_command("export", out, "--model", run)
    (out / "compose.yaml").write_text("edited")
    assert "2: up to date" in run_command("export", out, "--model", run)
    assert sorted(path.name for path in (out / "rl-arcnn").iterdir()) == ["1", "2"]
    assert (out / "compose.yaml").read_text() == "edited"
