"""As near to TensorFlow Serving as Python gets, in a process that cannot import markeras or Keras.

It loads each model through the session loader, as the server does, replays its warm-up requests, and answers gRPC and
REST predictions on loopback. It prints its two ports, and stops when its input closes.
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

sys.modules["markeras"] = sys.modules["keras"] = None

import grpc  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc  # noqa: E402

MODELS = {}


def predict(model, name, inputs):
    session, signatures = MODELS[model]
    signature = signatures[name or "serving_default"]
    feeds = {signature.inputs[name].name: values for name, values in inputs.items()}
    return session.run({name: info.name for name, info in signature.outputs.items()}, feeds)


def answer(request):
    model, name = request.model_spec.name, request.model_spec.signature_name
    declared = MODELS[model][1][name or "serving_default"].inputs
    assert all(declared[name].dtype == tensor.dtype for name, tensor in request.inputs.items())
    outputs = predict(model, name, {key: tf.make_ndarray(t) for key, t in request.inputs.items()})
    return predict_pb2.PredictResponse(outputs={name: tf.make_tensor_proto(v) for name, v in outputs.items()})


class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
    def Predict(self, request, context):
        return answer(request)


class Rest(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.path.removeprefix("/v1/models/").removesuffix(":predict")
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        outputs = predict(model, body.get("signature_name"), body["inputs"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"outputs": {name: v.tolist() for name, v in outputs.items()}}).encode())


for folder in Path(sys.argv[1]).glob("*/1"):
    session = tf.compat.v1.Session(graph=tf.Graph())
    graph = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
    MODELS[folder.parent.name] = session, graph.signature_def
    (record,) = tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")).as_numpy_iterator()
    answer(prediction_log_pb2.PredictionLog.FromString(record).predict_log.request)

server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.max_receive_message_length", -1)])
prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(), server)
grpc_port, rest = server.add_insecure_port("127.0.0.1:0"), HTTPServer(("127.0.0.1", 0), Rest)
server.start()
threading.Thread(target=rest.serve_forever, daemon=True).start()
print(grpc_port, rest.server_port, flush=True)
sys.stdin.read()
server.stop(0).wait()
