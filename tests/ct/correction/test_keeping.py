"""The physical test of bright objects, against a network that is wrong on purpose."""

import numpy as np
import pytest
from keras import ops
from scipy import ndimage, special

from markeras.ct.correction import keeping
from markeras.ct.correction.guides import clipping, refined_guides
from markeras.ct.learning.scores import false_objects
from markeras.networks.guided_unet import Inputs, Outputs
from markeras.simulation.insertion import scan_with
from markeras.simulation.phantoms import FIELD_MM, pelvis
from markeras.simulation.scanner import Scanner
from markeras.simulation.shapes import Metal, rod

PIXEL_MM = FIELD_MM / 384
SHIELDS = [Metal(rod(7).moved(x_mm, 0), "tungsten") for x_mm in (-16, 16)]
CLEAN = pelvis(384)


def scanned(parts):
    return [image[0] for image in scan_with([CLEAN], PIXEL_MM, parts, Scanner(scatter=0.03), np.random.default_rng(0))]


def guides_of(hu, replaced, prior=CLEAN, *, tips=1):
    hu, replaced, prior = (ops.convert_to_tensor(image, "float32") for image in (hu, replaced, prior))
    return refined_guides(hu, tips * clipping(hu), replaced, prior, half=False)


def judged(hu, replaced, chance):
    guides = guides_of(hu, replaced)
    inputs = Inputs(*guides, *[ops.zeros_like(guides.nmar)] * 9)
    log_odds = ops.convert_to_tensor(special.logit(chance), "float32")
    corrected, kept = keeping.guarded(inputs, Outputs(guides.prior, log_odds, log_odds, log_odds, log_odds))
    return np.where(kept, hu, corrected)


@pytest.fixture(scope="module")
def shields():
    hu, _, share = scanned(SHIELDS)
    return hu, ndimage.binary_dilation(share > 0)


@pytest.mark.parametrize("replaced_too", [False, True])
@pytest.mark.parametrize("seed", [Metal(rod(1.2), "steel"), Metal(rod(1), "titanium")], ids=["bright", "faint"])
@pytest.mark.parametrize("site_mm", [(45, 0), (-10, -50)], ids=["in the streak", "clear of it"])
def test_a_seed_that_the_network_overlooks_stays(seed, site_mm, replaced_too, shields):
    hu, _, share = scanned([*SHIELDS, Metal(seed.shape.moved(*site_mm), seed.material)])
    metal = shields[1]
    own = (share > 0) & ~metal
    corrected = judged(hu, metal | (own & replaced_too), np.where(metal, 0.999, 1e-4))
    assert corrected[own].max() == hu[own].max() > 600


def test_a_streaks_tip_goes_though_the_network_half_believes_in_it(shields):
    hu, metal = shields
    far = ndimage.distance_transform_edt(~metal) > 12
    tip = np.zeros_like(metal)
    tip[np.unravel_index(np.argmax((hu - CLEAN) * far), hu.shape)] = True
    chance = np.where(metal, 0.999, np.where(tip, 0.85, 1e-4))
    corrected = judged(hu, metal, chance)
    assert (hu - CLEAN)[tip] > 1000 and abs(corrected - CLEAN)[tip] < 1
    assert not false_objects(corrected, CLEAN, metal) and (corrected == hu)[metal & (hu >= 2500)].all()


def test_solving_for_the_clipped_tips_halves_nmars_error(shields):
    hu, metal = shields
    near = ~metal & (ndimage.distance_transform_edt(~metal) < 20)
    without, solved = (np.std((np.asarray(guides_of(hu, metal, tips=tips).nmar) - CLEAN)[near]) for tips in (0, 1))
    assert solved < without / 2


def test_li_does_not_repeat_a_streak_that_the_prior_holds(shields):
    hu, metal = shields
    streak = np.zeros_like(CLEAN)
    streak[190:194, 130:254] = 400
    plain, misled = (guides_of(hu, metal, prior, tips=0) for prior in (CLEAN, CLEAN + streak))
    in_li, in_nmar = (np.asarray(misled[index] - plain[index])[(streak > 0) & ~metal].mean() for index in (1, 2))
    assert in_nmar > 200 and abs(in_li) < in_nmar / 4


def test_bright_pixels_beside_the_implant_stay_and_the_fainter_roots_of_its_streaks_go(shields):
    hu, metal = shields
    rim = ndimage.binary_dilation(metal) & ~metal
    root = ndimage.binary_dilation(metal, iterations=4) & ~metal & (hu - CLEAN > 400) & (hu < 2500)
    hu = np.where(rim & ~root, 3000, hu)
    corrected = judged(hu, metal | rim, np.where(metal, 0.999, np.where(root, 0.2, 0.05 * rim + 1e-4)))
    assert root.sum() > 10 and np.abs(corrected - CLEAN)[root].max() < 1 and (corrected[rim & ~root] == 3000).all()


def test_the_mask_is_the_metal_at_half_its_share_with_every_small_object_that_is_sure_and_stands_out():
    share = np.full((16, 48), 1e-4, np.float32)
    share[4:9, 3:11] = [0.1, 0.4, 0.6, 0.99, 0.99, 0.99, 0.45, 0.05]
    share[6, 20:23] = share[6, 30:33] = share[6, 40:43] = [0.03, 0.2, 0.12]
    hu, odds = 8000 * share, np.where(share > 0.01, 4, -9).astype(np.float32)
    hu[6, 30:33], odds[6, 40:43] = 100, 1
    outputs = Outputs(*map(ops.convert_to_tensor, (0 * hu, odds, odds, special.logit(share), odds)))
    mask, _ = keeping.implant(ops.convert_to_tensor(hu), outputs)
    assert np.flatnonzero(np.asarray(mask)[6]).tolist() == [5, 6, 7, 8, 21, 22]
