"""The exported default model, through the session loader, against the library with XLA off and on."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import click
import numpy as np
import tensorflow as tf
from timing import best_seconds

import markeras
from markeras.backend import without_xla
from markeras.ct.correction import corrector
from markeras.ct.correction.methods import build_method
from markeras.networks.store import find_model, shipped_model
from markeras.serving.export import export_models
from markeras.simulation.phantoms import FIELD_MM, pelvis


@click.command(help=__doc__)
@click.option("--matrix", default=512)
@click.option("--slices", default=8)
def main(matrix, slices):
    pixel_mm = FIELD_MM / matrix
    series = np.stack([markeras.add_metal(pelvis(matrix), pixel_mm).artifact] * slices)
    with TemporaryDirectory() as repository, tf.compat.v1.Session(graph=tf.Graph()).as_default() as session:
        ((folder, _),) = export_models(Path(repository), [shipped_model("unet")])
        with session.graph.as_default():
            signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
    feeds = {signature.inputs["hu"].name: series, signature.inputs["pixel_mm"].name: [[pixel_mm] * 2] * slices}
    runs = {
        "served": lambda: session.run([output.name for output in signature.outputs.values()], feeds),
        "library": lambda: markeras.reduce(series, pixel_mm),
    }
    with_xla = best_seconds(runs)
    model = find_model(shipped_model("unet"))
    method = build_method("unet", model.frozen(), model.settings)
    parts = {part: tf.function(without_xla()(getattr(method, part)), autograph=False) for part in ("finish", "preview")}
    with patch.object(corrector, "loaded_method", return_value=replace(method, **parts)):
        plain = best_seconds(runs)
    for name, seconds in (("off", plain), ("on", with_xla)):
        served, library = (seconds[run] / slices * 1e3 for run in runs)
        print(f"Served {served:.0f} ms a slice; library with XLA {name} {library:.0f} ms: {served / library:.2f} times")


if __name__ == "__main__":
    main()
