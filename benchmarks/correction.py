"""The default correction of a slice against RL-ARCNN's forward pass and NMAR on ASTRA. Needs the benchmark extra."""

import click
import numpy as np
import tensorflow as tf
from astra_peer import Astra
from timing import best_seconds

import markeras
from markeras.networks.store import find_model, shipped_model
from markeras.simulation.phantoms import FIELD_MM, pelvis
from markeras.tomography.beam import Beam


@click.command(help=__doc__)
@click.option("--matrix", default=512)
@click.option("--implant", default="ovoids")
@click.option("--slices", default=32)
@click.option("--model", help="Other weights for the default method.")
def main(matrix, implant, slices, model):
    pixel_mm = FIELD_MM / matrix
    hu = markeras.add_metal(pelvis(matrix), pixel_mm, implant).artifact
    series, batch = np.stack([hu] * slices), tf.constant(hu[None, ..., None])
    network, peer = (
        find_model(shipped_model("rl-arcnn")).frozen(),
        Astra(Beam.parallel(matrix * 720 // 512, matrix * 736 // 512), matrix),
    )
    graph, xla = (tf.function(network.__call__, jit_compile=jit) for jit in (False, True))
    seconds = best_seconds(
        {
            "in a series": lambda: markeras.reduce(series, pixel_mm, slice_mm=2.5, model=model),
            "alone": lambda: markeras.reduce(hu, pixel_mm, model=model),
            "graph": lambda: graph(batch).numpy(),
            "xla": lambda: xla(batch).numpy(),
            "astra": lambda: peer.nmar(hu),
        }
    )
    forward = min(seconds["graph"], seconds["xla"])
    print(f"RL-ARCNN's forward pass {forward * 1e3:.0f} ms; NMAR on ASTRA {seconds['astra'] * 1e3:.0f} ms")
    for name, ours in (("in a series", seconds["in a series"] / slices), ("alone", seconds["alone"])):
        print(
            f"Default correction {name}: {ours * 1e3:.0f} ms a slice, {forward / ours:.1f} times as fast as RL-ARCNN"
            f" and {seconds['astra'] / ours:.0f} times as fast as NMAR on ASTRA"
        )


if __name__ == "__main__":
    main()
