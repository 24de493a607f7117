"""Make 0.2.0.tar.xz: the files that release 0.2.0 leaves on a user's disk, from phantoms and at the least size.

Run it in a checkout of commit 81a8da8, with that checkout as PYTHONPATH:  python make.py OUT.tar.xz
"""

import json
import shutil
import sys
import tarfile
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import tifffile

import markeras
from markeras.cli import main
from markeras.io.dicom_new import write_new_series
from markeras.simulation.phantoms import FIELD_MM, pelvis
from markeras.simulation.solids import Solid, path_lengths_mm
from markeras.training import loop
from markeras.training.recipe import read_recipe

MATRIX = 64
UNET = 'task = "unet"\n[network]\nwidths = [4, 4, 4, 4]\nblocks = [1, 0, 0, 0]'
SLICES = f'[data]\nmatrix = {MATRIX}\nheld_out_examples = 1\nvalidation = ["P1"]\nimplants = ["hip", "hips"]\n'
TRAINING = """[training]
steps = 122
validate_every = 120
validation_batches = 1
batch_size = 4
patch_size = 32
learning_rate = 0.01
"""
# Each run's recipe, and the DATA of its command. Without a `prior_from`, the prior is from the shipped U-Net.
RUNS = {
    "unet": (f"{UNET}\n{SLICES}examples = 2\ncoarse_share = 0.25\n{TRAINING}", "clean"),
    "unet-staged": (
        f'{UNET}\n{SLICES}examples = 3\ncoarse_share = 0.5\nprior_from = "prior.keras"\nseed = 1\n'
        f'{TRAINING}start_from = "prior.keras"\noptimizer = "soap"\n',
        "records/slices",
    ),
    "rl-arcnn": (f'task = "rl-arcnn"\n[network]\ndepth = 3\nfilters = 4\n{TRAINING}', "records/slices"),
    "segmentation": (
        f'task = "segmentation"\n[network]\nlevels = 1\nfilters = 4\nwindow = 32\n{TRAINING}',
        "records/projections",
    ),
}


def command(line):
    main(line.split(), standalone_mode=False)


def train_until_first_validation(name):
    save = loop.save_checkpoint

    def save_and_die(run, network, progress):
        save(run, network, progress)
        if progress.step:
            raise InterruptedError

    with patch.object(loop, "save_checkpoint", save_and_die), suppress(InterruptedError):
        loop.train(read_recipe(Path(f"{name}.toml")), Path(RUNS[name][1]), Path("runs", name))
    # Its files are named after the computer.
    shutil.rmtree(f"runs/{name}/tensorboard")


def write_scan(folder, shift_mm):
    """Two views of a limb with a screw. Returns their line integrals."""
    geometry = markeras.ConeGeometry.circular(views=2, shape=(48, 48), pixel_mm=4)
    limb, screw = (
        np.stack([path_lengths_mm([solid], matrix, geometry.shape) for matrix in geometry.matrices])
        for solid in (Solid.at("ball", (0, 0, 0), (40, 35, 300)), Solid.rod((-20, shift_mm, -25), (15, 5, 20), 4))
    )
    counts = np.rint(40_000 * np.exp(-0.02 * limb - 0.4 * screw)).astype(np.uint16)
    folder.mkdir(parents=True)
    tifffile.imwrite(folder / "projections.tif", counts)
    tifffile.imwrite(folder / "masks.tif", (screw > 0).astype(np.uint8) * 255)
    return markeras.line_integrals(counts, 40_000)


def make_files():
    pixel_mm = FIELD_MM / MATRIX
    for number in range(2):
        hu = pelvis(MATRIX, seed=number, noise_hu=0)[None]
        write_new_series(Path(f"clean/{number}"), hu, pixel_mm=pixel_mm, slice_mm=3, patient_id=f"P{number}")
        views = write_scan(Path(f"scans/{number}"), 10 * number)
    for name, (text, _) in RUNS.items():
        Path(f"{name}.toml").write_text(f"version = 1\n{text}")

    train_until_first_validation("unet")
    shutil.copy("runs/unet/model.keras", "prior.keras")
    command("build-tfrecords slices clean records/slices --recipe unet-staged.toml")
    command("build-tfrecords projections scans records/projections")
    for name in list(RUNS)[1:]:
        train_until_first_validation(name)
    shutil.rmtree("scans")
    shutil.rmtree("records/projections/overlays")

    hu = markeras.add_metal(pelvis(MATRIX, seed=2, noise_hu=0), pixel_mm, "hip").artifact
    answers = {name: markeras.reduce(hu, pixel_mm, method=name, model=f"runs/{name}") for name in ("unet", "rl-arcnn")}
    masks = markeras.segment(views, model="runs/segmentation", threshold=50)
    np.savez("answers.npz", hu=hu, pixel_mm=pixel_mm, views=views, segmentation=masks, **answers)

    shutil.copytree(Path(markeras.__file__).parents[1] / "pipelines", "pipelines")
    recipes = {path.as_posix(): read_recipe(path).as_json() for path in sorted(Path().rglob("*.toml"))}
    Path("recipes.json").write_text(json.dumps(recipes))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    assert markeras.__version__ == "0.2.0"
    with tarfile.open(sys.argv[1], "w:xz") as archive, TemporaryDirectory() as folder, chdir(folder):
        make_files()
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=anonymous)
