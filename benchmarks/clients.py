"""What a user's own program would do, for timing as a whole process: `python clients.py JOB ARGUMENTS`."""

import json
import sys
from pathlib import Path

import numpy as np


def reduce(series, pixel_mm):
    import markeras

    markeras.reduce(np.load(series), float(pixel_mm), slice_mm=2.5)


def served_reduce(model, series, pixel_mm):
    hu = np.load(series).astype(np.float32)
    _served(model, hu=hu, pixel_mm=np.full((len(hu), 2), float(pixel_mm)))


def segment(scan):
    import markeras

    markeras.segment(markeras.line_integrals(_stack(scan, "projections"), _i0(scan)), _matrices(scan))


def check(scan):
    import markeras

    markeras.consistency_check(_stack(scan, "masks"), _matrices(scan))


def reconstruct(scan):
    import markeras

    views = markeras.line_integrals(_stack(scan, "projections"), _i0(scan))
    markeras.reconstruct(views, _matrices(scan), _stack(scan, "masks"))


def served_segment(model, scan):
    _served(model, intensities=_stack(scan, "projections"), i0=_i0(scan))


def served_check(model, scan):
    _served(model, masks=_stack(scan, "masks")[None], matrices=_matrices(scan)[None])


def _served(model, **inputs):
    """Through the session loader, as the server runs it."""
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], model).signature_def["serving_default"]
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        session.run([output.name for output in signature.outputs.values()], feeds)


def _stack(scan, name):
    import tifffile

    return tifffile.imread(Path(scan, f"{name}.tif"))


def _i0(scan):
    return np.loadtxt(Path(scan, "i0.txt"))


def _matrices(scan):
    return np.array(json.loads(Path(scan, "geometry.json").read_text())["matrices"])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
