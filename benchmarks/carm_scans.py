"""Scans for the C-arm benchmarks: the folders named on the command line, or else one of a made-up limb."""

import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np

from markeras.carm.files.scan_folder import find_scans
from markeras.carm.simulate_files import simulate_scans
from markeras.carm.simulator.anatomy import Anatomy
from markeras.ct.files.series import read_even_volume
from markeras.tomography.cone_geometry import ConeGeometry


def write_limb(folder):
    x, y, z = np.ogrid[-70:70:1.0, -70:70:1.0, -110:110:1.0]
    bone = np.hypot(x - 5 - z / 20, y) / (1 + np.exp(-((z / 35) ** 2)))
    hu = np.select([bone < 9, bone < 14, np.hypot(x, 1.1 * y) < 60], [150, 1100, 30], -1000).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(hu, np.eye(4)), folder / "limb.nii")
    return folder / "limb.nii"


def scans(views, pixels):
    if sys.argv[1:]:
        yield from (scan for folder in sys.argv[1:] for scan in find_scans(Path(folder)))
        return
    geometry = ConeGeometry.circular(views=views, shape=(pixels, pixels), pixel_mm=0.305 * 976 / pixels)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        hu, spacing_mm, patient = read_even_volume(write_limb(folder))
        limb = Anatomy.resampled(hu, spacing_mm)
        simulate_scans(limb, patient, folder / "limb", geometry, kinds=["k-wire", "plate", "outside"])
        yield from find_scans(folder)
