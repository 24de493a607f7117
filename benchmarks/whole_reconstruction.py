"""`markeras reconstruct` as a whole process, segmenting and checking included, against RTK's plain FDK.

RTK is timed on views that are already in memory, without its start-up, reading or writing. Needs itk-rtk.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import rtk_peer as rtk
from carm_scans import write_limb
from timing import MARKERAS, measure


@click.command(help=__doc__)
@click.option("--views", default=400, show_default=True)
@click.option("--pixels", default=976, show_default=True)
@click.option("--voxels", default=512, show_default=True)
@click.option("--scan", type=Path, help="A simulated scan of this size, in place of a new one.")
@click.option("--model", type=Path)
def main(views, pixels, voxels, scan, model):
    with TemporaryDirectory() as name:
        scratch = Path(name)
        if not scan:
            scan, drawn = scratch / "scan", f"--views {views} --pixels {pixels} --implants plate,k-wire,k-wire".split()
            measure(*MARKERAS, "simulate", "scan", write_limb(scratch), scan, *drawn)
        options = ["--geometry", scan / "geometry.json", "--i0", scan / "i0.txt", "--voxels", str(voxels)]
        options += ["--model", model] if model else []
        seconds, mb = measure(*MARKERAS, "reconstruct", scan / "projections.tif", scratch / "volume.nii.gz", *options)
    orbit, images = rtk.orbit(np.arange(views) * 200 / views), np.ones((views, pixels, pixels), np.float32)
    start = time.perf_counter()
    rtk.fdk(images, 0.305 * 976 / pixels, orbit, voxels, 0.31 * 512 / voxels)
    peer = time.perf_counter() - start
    print(f"markeras {seconds:.0f} s and {mb / 1024:.1f} GB, RTK {peer:.0f} s: {peer / seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
