"""How well markeras finds metal on the fixed test scans and on real radiographs, beside its targets.

python benchmarks/carm_targets.py FOLDER... --cache CACHE [--radiographs FOLDER] [--model RUN]

The folders hold the CT that carm_test_scans.py names. Radiographs are 8-bit pictures without hardware, bone bright.
"""

import argparse
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path

import carm_test_scans as fixed
import numpy as np
from carm_volume_scores import biases, truth_of
from consistency_check import with_blobs
from PIL import Image

import markeras
from markeras.carm.api import find_metal, segmentation_model
from markeras.carm.check.review import review
from markeras.carm.learning.scores import mask_scores
from markeras.carm.reconstruction.inpainting import reconstruction_grid
from markeras.carm.simulator.scan import acquire
from markeras.simulation.implants import hardware
from markeras.simulation.solids import frame, path_lengths_mm
from markeras.simulation.spectra import tube_spectrum

IOU_TARGETS = {"still": 0.95, "moving 1 mm": 0.92, "scatter": 0.88}
CLEAN_SHARE = 0.001
PASTED = 40
VOXELS = 224
# Pictures are processed, so their scale is unknown. White is taken for this line integral.
WHITE = 4.0


def scans(options):
    """Each fixed scan with its region and condition. Simulated scans are kept in the cache."""
    options.cache.mkdir(parents=True, exist_ok=True)
    anatomy_of = cache(lambda region, seed: fixed.anatomy_of(options.folders, region, seed))
    for seed in options.seeds:
        for region in fixed.REGIONS:
            for condition, changes in fixed.CONDITIONS.items():
                path = options.cache / f"{region}-{seed}-{condition}-{options.pixels}.npz".replace(" ", "-")
                if not path.exists():
                    scene = fixed.scene_of(anatomy_of(region, seed), region, seed, options.pixels)
                    np.savez(path, **fixed.scan_of(scene, seed, **changes))
                yield region, seed, condition, dict(np.load(path))
            anatomy_of.cache_clear()


def scan_rows(options):
    geometry, scores, blobs_left = fixed.geometry_of(options.pixels), defaultdict(list), []
    for region, seed, condition, scan in scans(options):
        found = find_metal(
            markeras.line_integrals(scan["counts"], scan["i0"]), geometry, segmentation_model(options.model)
        )
        before, after = (
            mask_scores(masks, scan["masks"], {"wires": scan["wires"]})
            for masks in map(np.asarray, (found.unchecked, found.review.checked.masks))
        )
        scores[condition].append(after | {"effect": after["iou"] - before["iou"]})
        print(
            f"{region} {seed}, {condition}: IoU {before['iou']:.3f} to {after['iou']:.3f},",
            f"K-wires {before['recall_wires']:.3f} to {after['recall_wires']:.3f},",
            f"motion {found.review.motion.largest_mm:.1f} mm",
            found.review.fault,
            flush=True,
        )
        if condition == "moving 2 mm":
            spoiled = with_blobs(scan["masks"])
            checked = np.asarray(review(spoiled, geometry, exact=False).checked.masks)
            blobs_left.append(checked[spoiled > scan["masks"]].mean())

    def mean(condition, name):
        return np.mean([one[name] for one in scores[condition]])

    for condition, target in IOU_TARGETS.items():
        yield f"Metal IoU after the check, {condition}", target, f"{mean(condition, 'iou'):.3f}"
    yield "Recall of K-wires, moving 2 mm", 0.95, f"{mean('moving 2 mm', 'recall_wires'):.3f}"
    least = min(one["effect"] for some in scores.values() for one in some)
    yield "The check's least effect on IoU", -0.01, f"{least:+.3f}"
    yield "False blobs removed from true masks, moving 2 mm", "99%", f"{1 - np.mean(blobs_left):.1%}"


def volume_rows(options):
    """With the true masks, so that the network's errors do not count. The halo is against the scan without metal."""
    found = []
    for seed, region in product(options.seeds, ("spine", "pelvis")):
        scene = fixed.scene_of(fixed.anatomy_of(options.folders, region, seed), region, seed, options.pixels)
        views = list(acquire(scene, np.random.default_rng(seed)))
        i0, grid = [view.i0 for view in views], reconstruction_grid(scene.geometry, voxels=VOXELS)
        metal = markeras.line_integrals([view.counts for view in views], i0)
        clean = markeras.line_integrals([view.without_metal for view in views], i0)
        hu = markeras.reconstruct(metal, scene.geometry, [view.mask for view in views], voxels=VOXELS)
        reference = markeras.reconstruct(clean, scene.geometry, uncorrected=True, voxels=VOXELS)
        found.append(biases(hu, reference, truth_of(scene, grid), scene.geometry.radius_mm, grid.voxel_mm))
        print(f"{region} {seed}: middle, rim and halo {np.round(found[-1]).tolist()} HU", flush=True)
    names = ("Soft tissue in a truncated torso, middle", "The same, rim", "Bias 1 to 2 mm from a screw")
    for name, values in zip(names, np.transpose(found), strict=True):
        yield f"{name}; the worst scan", "within 50 HU", f"{max(values, key=abs):+.0f} HU"


def radiographs(folder, most):
    paths = sorted(folder.iterdir())
    for path in paths[:: -(-len(paths) // most)]:
        try:
            yield np.asarray(Image.open(path).convert("L"), np.float32) * (WHITE / 255)
        except OSError:
            print(f"{path.name} is cut short")


def pasted(view, rng):
    """A wire, a screw and a plate, added to a radiograph's line integrals at 1 mm a pixel or finer, and their mask."""
    along, across = frame(rng.normal(size=3) * (1, 0.3, 1))[::-2]
    solids = hardware.k_wire(rng.normal(0, 20, 3), across, rng) + hardware.screw(
        rng.normal(0, 20, 3), across, 40, 2.25, rng
    )
    solids += hardware.plate(np.linspace(-45, 45, 7)[:, None] * along, across, 12, 3, rng)
    pixel_mm = min(300 / max(view.shape), 1) * 1164 / 622
    (matrix,) = markeras.ConeGeometry.circular(views=1, shape=view.shape, pixel_mm=pixel_mm).matrices
    paths_mm = path_lengths_mm(solids, matrix, view.shape)
    metal = -np.log(tube_spectrum(70).transmission({rng.choice(["steel", "titanium"]): paths_mm}))
    return np.minimum(view + metal, 1.5 * WHITE), paths_mm > 0


def radiograph_rows(options):
    def segment(view):
        return markeras.segment(view, model=options.model, trust_polarity=True)

    clean = []
    for view in radiographs(options.radiographs, options.most_radiographs):
        middle = tuple(slice(size // 8, size - size // 8) for size in view.shape)
        clean.append(segment(view)[middle].mean() < CLEAN_SHARE)
    yield f"Of {len(clean)} radiographs, those with under 0.1% marked", "90%", f"{np.mean(clean):.0%}"
    rng, scores = np.random.default_rng(0), []
    for view in radiographs(options.radiographs, min(PASTED, options.most_radiographs // 4)):
        pair = np.stack(pasted(view, rng))
        turned = [np.rot90(side, turns, (1, 2)) for side in (pair, pair[:, ::-1]) for turns in range(4)]
        scores.append([mask_scores(segment(image), truth > 0)["iou"] for image, truth in turned])
    yield f"IoU of implants pasted on {len(scores)} of them", 0.88, f"{np.mean(scores):.3f}"
    yield "Its mean range over the eight orientations", 0.03, f"{np.ptp(scores, axis=1).mean():.3f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--radiographs", type=Path)
    parser.add_argument("--most-radiographs", type=int, default=1000)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--pixels", type=int, default=488)
    parser.add_argument("--seeds", type=int, nargs="+", choices=fixed.SEEDS, default=fixed.SEEDS)
    parser.add_argument("--parts", nargs="+", choices=("masks", "volumes"), default=("masks", "volumes"))
    options = parser.parse_args()
    parts = [{"masks": scan_rows, "volumes": volume_rows}[part] for part in options.parts if options.folders]
    rows = [row for part in parts + [radiograph_rows] * bool(options.radiographs) for row in part(options)]
    print("\n| | Target | Measured |\n|---|---|---|")
    for row in rows:
        print("| {} | {} | {} |".format(*row))
