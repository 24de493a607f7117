"""The fixed C-arm test scans: a limb, a spine and a pelvis, still, moving and with heavy scatter.

**Train no C-arm network on these people:** STS_028, STS_047, KiTS-00064 and TCGA-DE-A4MA. Choose no threshold on them.
"""

import zlib
from dataclasses import replace

import numpy as np

from markeras.carm.simulator.anatomy import Anatomy
from markeras.carm.simulator.scan import acquire, draw_scene, papers_c_arm
from markeras.ct.files.series import read_even_volume

VIEWS, SEEDS = 100, (1, 2, 3)
# For each seed, the name of a NIfTI file or DICOM folder, and the slices to take, counted from the feet.
REGIONS = {
    "limb": [("knee-sts028.nii.gz", np.s_[:]), ("knee-sts047.nii.gz", np.s_[:]), ("knee-sts028.nii.gz", np.s_[:])],
    "spine": [("KiTS-00064", np.s_[:])] * 3,
    "pelvis": [("TCGA-DE-A4MA", np.s_[:120])] * 3,
}
# Motion has its amplitude both along the axis and across it.
CONDITIONS = {
    "still": {},
    "moving 1 mm": {"motion_mm": (1, 1)},
    "moving 2 mm": {"motion_mm": (2, 2)},
    "scatter": {"heavy_scatter": 2},
}
IMPLANTS = ["k-wire", "k-wire", "screw", "screw", "plate", "outside"]
WIRE_METALS, WIRE_MM = ("titanium", "steel"), (1.2, 2.0)


def find(folders, name):
    return next(folder / name for folder in folders if (folder / name).exists())


def anatomy_of(folders, region, seed):
    name, slices = REGIONS[region][seed - 1]
    hu, spacing_mm, _ = read_even_volume(find(folders, name))
    return Anatomy.resampled(hu[slices], spacing_mm)


def geometry_of(pixels):
    return papers_c_arm(VIEWS, pixels)


def scene_of(anatomy, region, seed, pixels):
    rng = np.random.default_rng([seed, zlib.crc32(region.encode())])
    while True:
        scene = draw_scene(anatomy, geometry_of(pixels), rng, kinds=IMPLANTS)
        wires = scene.implants[: len(WIRE_METALS)]
        widths_mm = [round(2 * np.linalg.norm(wire.solids[0].pose[:3, 0]), 3) for wire in wires]
        if all(WIRE_MM[0] <= width <= WIRE_MM[1] for width in widths_mm):
            wires = [replace(wire, metal=metal) for wire, metal in zip(wires, WIRE_METALS, strict=True)]
            return replace(scene, implants=wires + scene.implants[len(wires) :])


def scan_of(scene, seed, motion_mm=(0, 0), **physics):
    """The arrays of one scan."""
    scene = replace(scene, motion_mm=motion_mm, physics=replace(scene.physics, **physics))
    views = list(acquire(scene, np.random.default_rng(seed), without_metal=False))
    return {
        "counts": np.stack([view.counts for view in views]),
        "i0": np.array([view.i0 for view in views]),
        "masks": np.stack([view.mask for view in views]),
        "wires": np.stack([view.parts["k-wire"] for view in views]),
    }
