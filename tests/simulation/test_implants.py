import numpy as np
import pytest
from scipy import ndimage

from markeras.simulation.implants import applicators, devices
from markeras.simulation.implants.catalogue import IMPLANTS
from markeras.simulation.implants.placement import Survey
from markeras.simulation.phantoms import FIELD_MM, pelvis
from markeras.simulation.scanner import Scanner
from markeras.simulation.scene import compose
from markeras.simulation.shapes import Metal, Soft

HU, PIXEL_MM = pelvis(128), FIELD_MM / 128
DEPTH_MM = (
    ndimage.distance_transform_edt(body := ndimage.binary_fill_holes(HU > -500)) - ndimage.distance_transform_edt(~body)
) * PIXEL_MM
# How deep under the skin the middle of each site's metal lies.
DEPTHS_MM = {"under skin": (-5, 45), "skin": (-15, 20), "air": (-150, 0)}


@pytest.mark.parametrize("name", [name for name in IMPLANTS if name != "contrast"])
def test_every_kind_puts_metal_at_its_site(name):
    depths_mm = []
    for rng in map(np.random.default_rng, range(3)):
        parts = Survey(HU, PIXEL_MM).place(name, rng)
        (share,) = compose(HU[None], PIXEL_MM, [0], parts, Scanner(slice_mm=3), rng).share
        depths_mm += [np.average(DEPTH_MM, weights=share)] if share.any() else []
    least, most = DEPTHS_MM.get(IMPLANTS[name].site, (10, 120))
    assert least < np.median(depths_mm) < most


def test_prostheses_are_drawn_more_often_at_a_joint_and_go_into_it():
    hu, pixel_mm, rng = pelvis(256), FIELD_MM / 256, np.random.default_rng(0)
    joint, boneless = Survey(hu, pixel_mm), Survey(np.minimum(hu, 100), pixel_mm)
    assert joint.odds(["hip"])[0] > 2 * boneless.odds(["hip"])[0]
    hips = [joint.place("hip", rng)[:2] for _ in range(12)]
    heads, stems = np.moveaxis([[part.shape.solids[-1].pose[:3, 3] for part in hip] for hip in hips], 1, 0)
    assert np.median(np.hypot(abs(heads[:, 0]) - 95, heads[:, 1])) < 20
    assert (abs(stems[:, 0]) > abs(heads[:, 0])).all() and (stems[:, 2] < -10).all()


def test_applicators_come_with_all_their_parts():
    parts = [part for seed in range(30) for part in applicators.shielded_ovoids(np.random.default_rng(seed))]
    soft = [part for part in parts if isinstance(part, Soft)]
    assert {part.material for part in parts if isinstance(part, Metal)} >= {"steel", "titanium", "tungsten"}
    assert any(p.hu == -1000 for p in soft) and any(p.mottle_hu for p in soft) and any(p.hu > 600 for p in soft)


def test_a_pelvis_is_told_from_an_abdomen_a_chest_and_shoulders():
    y_mm, x_mm = (np.indices(HU.shape) - 63.5) * PIXEL_MM
    abdomen = ndimage.zoom(HU, (1.25, 1), order=1)[16:-16]
    chest = np.where(np.hypot(np.abs(x_mm) - 45, y_mm) < 25, -800, HU)
    shoulders = np.where(np.hypot(x_mm, y_mm - 10) < 15, 400, HU)
    assert [Survey(hu, PIXEL_MM).is_pelvis for hu in (HU, abdomen, chest, shoulders)] == [True, False, False, False]


@pytest.mark.parametrize("seed", range(3))
def test_veins_are_no_metal_and_a_fold_opens_to_the_air(seed):
    rng = np.random.default_rng(seed)
    veins, fold = (
        compose(HU[None], PIXEL_MM, [0], draw(rng), Scanner(), rng) for draw in (devices.veins, devices.in_a_fold)
    )
    assert not veins.share.any() and (veins.clean[0] - HU).max() > 300
    assert fold.share.any() and ndimage.binary_fill_holes(fold.clean[0] > -500).sum() < 0.97 * body.sum()
