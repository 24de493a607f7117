"""How many patches a second tf.data delivers from shards of 512 x 512 examples."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from timing import best_seconds

from markeras.ct.learning.plan import plan_slices
from markeras.ct.learning.settings import SliceData
from markeras.ct.learning.tasks import RlArcnnTask
from markeras.io.dicom_new import write_new_series
from markeras.simulation.phantoms import FIELD_MM, pelvis
from markeras.training.records.shards import build_shards
from markeras.training.records.stream import stream_patches

BATCH, BATCHES = 64, 600


@click.command(help=__doc__)
@click.option("--patches-per-example", default=128, help="As in the paper's recipes.")
def main(patches_per_example):
    task = RlArcnnTask()
    with TemporaryDirectory() as scratch:
        clean, records = Path(scratch, "clean"), Path(scratch, "records")
        write_new_series(clean, np.stack([pelvis(seed=s) for s in range(4)]), pixel_mm=FIELD_MM / 512, slice_mm=3)
        manifest = build_shards(plan_slices(clean, SliceData(examples=48, prior_from="")), records)
        features = {name: manifest.features[name] for name in task.features}
        options = {"size": 50, "batch_size": BATCH, "patches_per_example": patches_per_example, "seed": 0}
        stream = stream_patches(manifest.paths(records, "train"), features, **options)
        batches = iter(stream.map(lambda batch: task.prepare(batch, True)).prefetch(2))
        seconds = best_seconds({"stream": lambda: all(next(batches) for _ in range(BATCHES))})["stream"]
    print(f"{BATCH * BATCHES / seconds:,.0f} patches of 50 x 50 a second, ready for RL-ARCNN")


if __name__ == "__main__":
    main()
