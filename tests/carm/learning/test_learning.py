import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from carm_phantoms import c_arm, counts, iou, lengths, line_integrals
from click.testing import CliRunner

from markeras.carm.files.projections import read_labelled
from markeras.carm.files.scan_folder import ScanFolder
from markeras.carm.learning.augmentation import augment
from markeras.carm.learning.scores import area_under_curve, mask_scores
from markeras.carm.segmentation.subtraction import subtraction_mask
from markeras.carm.simulator.detection import Physics
from markeras.carm.simulator.scan import Scene, acquire
from markeras.carm.simulator.surgery import Implant
from markeras.cli import main
from markeras.errors import InputError
from markeras.learning import read_recipe
from markeras.simulation.solids import Solid

PIPELINES = Path(__file__).parents[3] / "pipelines"


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    x, y, _ = np.ogrid[-62:63:4, -62:63:4, :48]
    hu = np.broadcast_to(np.select([np.hypot(x - 5, y) < 14, np.hypot(x, y) < 55], [900, 30], -1000), (32, 32, 48))
    nibabel.save(nibabel.Nifti1Image(hu.astype(np.int16), np.diag([4, 4, 4, 1])), folder / "limb.nii")
    options = "--scans 2 --views 12 --pixels 128 --implants k-wire,plate,outside"
    run("simulate", "scan", folder / "limb.nii", folder / "scans", *options.split())
    return folder


def test_path_lengths_are_exact():
    geometry, centre = c_arm(1, 33), (0, 16, 16)
    tube = Solid.rod((0, 0, -9), (0, 0, 9), 5, [Solid.rod((0, 0, -20), (0, 0, 20), 2)])
    for solid, expected in (
        (tube, 6),
        (Solid.at("box", (0, 0, 0), (9, 2, 9)), 4),
        (Solid.at("ball", (0, 0, 0), (3, 7, 3)), 14),
    ):
        assert lengths([solid], geometry)[centre] == pytest.approx(expected, abs=1e-3)


def test_simulated_metal_darkens_its_mask_and_outside_metal_leaves_the_view(simulated):
    scan = simulated / "scans/0000"
    views, clean, masks, outside = (
        tifffile.imread(scan / f"{name}.tif") for name in ("projections", "without-metal", "masks", "masks-outside")
    )
    assert np.median((views / clean)[masks > 0]) < 0.7
    assert np.median((views / clean)[masks == 0]) == pytest.approx(1, abs=0.01)
    assert 0 < outside.any(axis=(1, 2)).sum() < 12


def test_the_simulated_patient_sways_and_heavy_scatter_fills_the_shadows():
    ball = Implant("skin", "steel", (Solid.at("ball", (0, 0, 0), (9, 9, 9)),))
    scene = Scene(c_arm(12, 64), np.eye(4), None, [ball], Physics(scatter=0, heavy_scatter=2), motion_mm=(5, 0))
    views = list(acquire(scene, np.random.default_rng(0), without_metal=False))
    rows = [np.nonzero(view.mask)[0].mean() for view in views]
    np.testing.assert_allclose(rows, 31.5 - np.tile([0, 5, 0, -5], 3) / scene.geometry.isocentre_pixel_mm, atol=0.3)
    assert views[0].counts[31, 31] / views[0].i0 == pytest.approx(2 / 3, abs=0.05)


def test_varied_scans_differ_and_repeat(simulated, tmp_path):
    for out in "ab":
        run(
            "simulate",
            "scan",
            simulated / "limb.nii",
            tmp_path / out,
            *["--varied", "--scans", "4", "--views", "1", "--pixels", "32"],
        )
    first, again = ([path.read_bytes() for path in sorted((tmp_path / out).rglob("projections.tif"))] for out in "ab")
    assert first == again
    assert len({json.loads(path.read_text())["physics"]["photons"] for path in tmp_path.glob("a/*/scan.json")}) == 4


def test_volumes_of_one_name_are_different_patients(simulated, tmp_path):
    limb, names = nibabel.load(simulated / "limb.nii"), []
    for case, change in enumerate((0, 1, 0)):
        (folder := tmp_path / str(case)).mkdir()
        nibabel.save(nibabel.Nifti1Image(limb.get_fdata() + change, limb.affine), folder / "imaging.nii")
        run("simulate", "scan", folder / "imaging.nii", folder / "scan", "--views", 1, "--pixels", 32)
        names.append(ScanFolder(folder / "scan").about["patient"])
    assert names[0] == names[2] != names[1]


def test_subtraction_refuses_a_moved_or_swapped_pair():
    geometry, lit = c_arm(1, 128), np.ones((128, 128), bool)
    metal, clean = (-np.log(counts(line_integrals(geometry, *x), seed=len(x))[0] / 4e4) for x in ((), ([],)))
    for pair in ((metal, np.roll(clean, 2, axis=1)), (clean, metal)):
        with pytest.raises(InputError, match="misaligned, or swapped"):
            subtraction_mask(*pair, lit)


def test_from_own_scans_through_fine_tuning_to_segment(simulated, tmp_path):
    scans, records, trained = (tmp_path / name for name in ("scans", "records", "run"))
    left_out = shutil.ignore_patterns("masks*", "scan.json")
    shutil.copytree(simulated / "scans", scans, ignore=left_out)
    truth = tifffile.imread(simulated / "scans/0000/masks.tif") > 0
    assert iou(read_labelled(ScanFolder(scans / "0000")).masks, truth) > 0.85

    assert "validation: 1 shards" in run("build-tfrecords", "projections", scans, records)
    assert (records / "overlays/0001.png").exists()
    short = [f"--set=training.{one}" for one in ("steps=3", "batch_size=2", "patch_size=64", "validation_batches=1")]
    run("train", "segment-fine-tune", records, trained, *short)

    tables = run("evaluate", "segmentation", scans, "--model", trained)
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in tables.splitlines() if line.startswith("|")]
    assert rows[2][0] == "256 x 256 (run)" and float(rows[2][1]) > 0.98
    assert [row[:2] for row in rows[5:]] == [[t, check] for t in ("5", "30", "55") for check in ("no", "yes")]
    run(
        "segment", scans / "0000/projections.tif", tmp_path / "out", "--no-check", "--model", trained, "--threshold", 50
    )
    assert iou(tifffile.imread(tmp_path / "out/masks.tif") > 0, truth) > 0.8


def test_augmentation_keeps_masks_on_their_metal():
    masks = np.zeros((4, 32, 32), np.float32)
    masks[:, 8:20, 10:24] = 1
    for offset in np.linspace(0.5, 1.5, 40):
        views, labels = map(np.asarray, augment((offset + 2 * masks).astype(np.float32), masks))
        for view, label in zip(views, labels > 0, strict=True):
            assert iou(view > (np.median(view[label]) + np.median(view[~label])) / 2, label) > 0.85


@pytest.mark.parametrize(
    ("name", "bottleneck"), [("whole", (8, 8, 1024)), ("256", (16, 16, 128)), ("128", (8, 8, 128))]
)
def test_the_papers_networks_have_the_papers_bottlenecks(name, bottleneck):
    recipe = read_recipe(PIPELINES / f"segment-{name}.toml")
    patch = np.zeros((1, recipe.training.patch_size, recipe.training.patch_size), np.float32)
    inputs, _ = recipe.task.prepare({"line_integrals": patch, "mask": patch}, training=False)
    network = recipe.task.build()
    first_way_up = next(layer for layer in network.layers if type(layer).__name__ == "Conv2DTranspose")
    encoder = type(network)(network.input, first_way_up.input)
    assert encoder.compute_output_shape(tuple(inputs.shape))[1:] == bottleneck


def test_scores_by_hand():
    truth, found = np.array([1, 1, 1, 0, 0, 0, 0, 0], bool), np.array([0, 1, 1, 1, 1, 0, 0, 0], bool)
    expected = {"iou": 2 / 5, "iou_both": 0.45, "dice": 4 / 7, "precision": 1 / 2, "recall": 2 / 3, "recall_a": 2 / 3}
    assert mask_scores(found, truth, {"a": truth}) == pytest.approx(expected)
    assert mask_scores(found & False, truth)["precision"] == 0
    assert area_under_curve([np.array([0.1, 0.4, 0.35, 0.8])], [np.array([0, 0, 1, 1], bool)]) == pytest.approx(0.75)
