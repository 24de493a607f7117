"""The metal mask's Dice against a share of one half, and its volume against the true one.

BENCHMARK holds a DICOM series in cases/NAME, and each voxel's share of metal under the key `metal` of truth/NAME.npz.
"""

from pathlib import Path

import click
import numpy as np

import markeras
from markeras.ct.commissioning.image_metrics import dice


@click.command(help=__doc__)
@click.argument("benchmark", type=Path)
@click.argument("names", nargs=-1, required=True)
@click.option("--model", type=Path)
def main(benchmark, names, model):
    for name in names:
        series = markeras.read_series(benchmark / "cases" / name)
        _, metal = markeras.reduce_with_mask(series.hu, series.pixel_mm, positions_mm=series.positions_mm, model=model)
        share = np.load(benchmark / "truth" / f"{name}.npz")["metal"].astype(np.float32)
        print(f"{name}: Dice {dice(metal, share >= 0.5):.3f}, {metal.sum() / share.sum():.2f} times the true volume")


if __name__ == "__main__":
    main()
