from dataclasses import replace

import numpy as np
import pytest
import xraydb
from scipy import ndimage

import markeras
from markeras.errors import InputError
from markeras.simulation import applicators
from markeras.simulation.artifact import scan_change_mm, water_correction
from markeras.simulation.implants import IMPLANTS
from markeras.simulation.materials import attenuation_per_mm, water_and_bone
from markeras.simulation.phantoms import FIELD_MM, pelvis, tandem_and_ovoids
from markeras.simulation.placement import Survey
from markeras.simulation.scanner import Scanner
from markeras.simulation.scene import Metal, Soft, compose
from markeras.simulation.shapes import ball, rod
from markeras.simulation.spectra import tube_spectrum
from markeras.tomography.beam import Beam

QUIET = Scanner(photons=1e12, scatter=0, electronic_noise=0, blur_mm=0.01)
BEAM = Beam.fan(16, 200, 0.5, 595)
WATER = np.zeros((128, 128), np.float32)


def change_mm(solid, material="titanium", scanner=QUIET):
    rng, body_mm = np.random.default_rng(0), np.float32([200, 0])[:, None, None] * np.ones((4, 50), np.float32)
    return scan_change_mm(
        compose(WATER, 1, [Metal(solid, material)], scanner.slice_mm, rng), body_mm, scanner, rng, BEAM
    )


def test_attenuation_is_the_published_one():
    assert attenuation_per_mm("water", 60) == pytest.approx(0.02059, rel=0.003)  # NIST's table
    assert attenuation_per_mm("iron", 100) == pytest.approx(0.3717 * 0.7874, rel=0.003)
    assert attenuation_per_mm("gold", 90) == pytest.approx(xraydb.mu_elam("Au", 9e4) * 1.93, rel=0.003)


def test_water_and_bone_add_up_to_the_ct_number():
    hu = np.float32([-1000, -100, 100, 800, 1500, 2500])
    water, bone = water_and_bone(hu)
    assert 1000 * (water + bone * attenuation_per_mm("bone") / attenuation_per_mm("water") - 1) == pytest.approx(
        hu, abs=0.1
    )
    assert not bone[:3].any() and not water[4:].any()


def test_the_beam_hardens_and_the_water_correction_undoes_it():
    water_mm = np.array([100.0, 200, 400])
    integral = -np.log(tube_spectrum(120, aluminium_mm=9).transmission({"water": water_mm}))
    assert (np.diff(integral / water_mm) < 0).all()
    assert water_correction(Scanner())(integral) == pytest.approx(water_mm, abs=1)


def test_the_ray_through_a_rod_has_its_polychromatic_value():
    signal = QUIET.spectrum.transmission({"water": np.array([190.0, 200]), "titanium": np.array([10.0, 0])})
    expected = -np.diff(water_correction(QUIET)(-np.log(signal)))[0]
    change = change_mm(rod(10).moved(20, -8))
    assert change.max(1) == pytest.approx(expected, rel=0.01)
    assert change @ np.arange(200) / change.sum(1) == pytest.approx(BEAM.channel_of([20], [-8])[:, 0], abs=0.1)


def test_scatter_partial_volume_and_noise_act_on_rays_through_metal_only():
    plain = change_mm(rod(20), "steel")
    assert change_mm(rod(20), "steel", replace(QUIET, scatter=0.05)).max() < 0.7 * plain.max()
    # A third of the slice holds metal, so two thirds of the beam pass beside it.
    thin = change_mm(rod(1, 20, tilt_rad=np.pi / 2), "gold", replace(QUIET, slice_mm=5))
    assert thin.max() == pytest.approx(np.log(1.5) / 0.0185, rel=0.1)
    for noisy in (replace(QUIET, photons=1e5), replace(QUIET, photons=1e7, electronic_noise=300)):
        noise = change_mm(rod(20), "steel", noisy) - plain
        assert noise[:, 95:105].std() > 5 and not noise[:, :70].any()


def test_too_strong_a_scatter_correction_overstates_the_metal_and_waver_varies_it_by_view():
    plain = change_mm(rod(8), "steel")
    overcorrected = change_mm(rod(8), "steel", replace(QUIET, scatter=0.01, scatter_overcorrection=1.5))
    # Half a percent of the primary too much is taken from what the metal lets through.
    passed = np.exp(-0.0185 * plain.max())
    assert overcorrected.max() - plain.max() == pytest.approx(-np.log(1 - 0.005 / passed) / 0.0185, rel=0.15)
    wavering = change_mm(rod(8), "steel", replace(QUIET, waver=0.1))
    assert 0.02 < (wavering.max(1) / plain.max(1)).std() < 0.3 and not wavering[plain == 0].any()


def test_prostheses_are_drawn_more_often_at_a_joint_and_go_into_it():
    hu, pixel_mm, rng = pelvis(256), FIELD_MM / 256, np.random.default_rng(0)
    joint, boneless = Survey(hu, pixel_mm), Survey(np.minimum(hu, 100), pixel_mm)
    assert joint.odds(["hip", "tandem"])[0] > 2 * boneless.odds(["hip", "tandem"])[0]
    sites = np.array([parts[0].solid.centre_mm for _ in range(20) if (parts := joint.place("hip", rng))])
    assert np.median(np.hypot(np.abs(sites[:, 0]) - 95, sites[:, 1])) < 20


@pytest.mark.parametrize("pixel_mm", [0.3, 1.6])
def test_metal_has_its_true_size_and_place_on_any_grid(pixel_mm):
    share = compose(
        WATER, pixel_mm, [Metal((rod(6) - rod(3)).moved(5, -3), "steel")], 1, np.random.default_rng(0)
    ).share
    assert share.sum() * pixel_mm**2 == pytest.approx(np.pi * (9 - 2.25), rel=0.01)
    assert (np.array(ndimage.center_of_mass(share)) - 63.5) * pixel_mm == pytest.approx([-3, 5], abs=0.03)


def test_what_is_not_metal_is_in_the_clean_slice():
    scene = compose(WATER, 0.8, tandem_and_ovoids(), 1, np.random.default_rng(0))
    assert scene.clean[14, 64] == pytest.approx(700, abs=5)  # the balloon
    assert scene.clean[74, 64 + 22 + 9] == pytest.approx(150, abs=5)  # a cap
    assert scene.clean[64, 64] < -900 and scene.share[64, 64] == 0  # the lumen


def test_applicators_come_with_all_their_parts():
    parts = [part for seed in range(30) for part in applicators.shielded_ovoids(np.random.default_rng(seed))]
    soft = [part for part in parts if isinstance(part, Soft)]
    assert {part.material for part in parts if isinstance(part, Metal)} >= {"steel", "titanium", "tungsten"}
    assert any(p.hu == -1000 for p in soft) and any(p.mottle_hu for p in soft) and any(p.hu > 600 for p in soft)


@pytest.mark.parametrize("name", [name for name in IMPLANTS if name != "contrast"])
def test_every_implant_lies_inside_the_body(name):
    hu, pixel_mm = pelvis(128), FIELD_MM / 128
    rngs = map(np.random.default_rng, range(3))
    scenes = [compose(hu, pixel_mm, Survey(hu, pixel_mm).place(name, rng), 1, rng) for rng in rngs]
    assert any(scene.share.any() for scene in scenes)
    for scene in scenes:
        # A device lifts the skin over it.
        body = scene.clean > -900 if name == "device" else hu > -500
        assert not scene.share[~ndimage.binary_fill_holes(body)].any()


def test_a_users_mask_becomes_metal_with_a_dark_band_between_two_pieces():
    hu, mask = pelvis(128), np.zeros((128, 128), bool)
    mask[58:66, 30:38] = mask[58:66, 90:98] = True
    scan = markeras.add_metal(hu, FIELD_MM / 128, mask, material="steel")
    assert ((scan.share > 0.5) == mask).all() and (scan.artifact[mask] == 3071).all()
    assert (scan.artifact - hu)[60:64, 50:78].mean() < -100
    assert (markeras.add_metal(hu, FIELD_MM / 128, mask).artifact == scan.artifact).all()


def test_a_slice_without_metal_is_unchanged_and_bad_input_is_named():
    hu = pelvis(128)
    assert (markeras.add_metal(hu, 3.2, np.zeros(hu.shape)).artifact == hu).all()
    assert not compose(hu, 3.2, [Metal(ball(5, above_mm=9), "gold")], 3, np.random.default_rng(0)).share.any()
    with pytest.raises(InputError, match="implant must be one of"):
        markeras.add_metal(hu, 3.2, "sword")
    with pytest.raises(InputError, match="no body"):
        markeras.add_metal(np.full((64, 64), -1000), 1, "hip")
