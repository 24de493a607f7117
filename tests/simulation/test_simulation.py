from dataclasses import replace

import numpy as np
import pytest
import xraydb
from scipy import ndimage

import markeras
from markeras.errors import InputError
from markeras.simulation.artifact import scan_changes_mm
from markeras.simulation.detector import scatter_share, water_correction
from markeras.simulation.insertion import scan_with
from markeras.simulation.materials import attenuation_per_mm, water_and_bone
from markeras.simulation.phantoms import FIELD_MM, pelvis, tandem_and_ovoids
from markeras.simulation.scanner import EXTENDED_HU_RANGE, Scanner
from markeras.simulation.scene import compose, fill
from markeras.simulation.shapes import Metal, ball, circle, rod, tube
from markeras.simulation.spectra import tube_spectrum
from markeras.tomography.beam import Beam

QUIET = Scanner(photons=1e12, scatter=0, electronic_noise=0, blur_mm=0.01)
BEAM = Beam.fan(16, 200, 0.5, 595)
WATER = np.zeros((1, 128, 128), np.float32)


def scene_of(parts, pixel_mm=1, scanner=QUIET, z_mm=(0,)):
    return compose(WATER.repeat(len(z_mm), 0), pixel_mm, z_mm, parts, scanner, np.random.default_rng(0))


def sinogram_mm(scene, beam=BEAM):
    body_mm = np.float32([200, 0])[:, None, None] * np.ones((beam.views // 4, beam.channels // 4), np.float32)
    return next(scan_changes_mm(scene, [0], iter([body_mm]), beam, np.random.default_rng(0)))


def change_mm(shape, material="titanium", scanner=QUIET):
    return sinogram_mm(scene_of([Metal(shape, material)], scanner=scanner))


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
    # A fifth of the slice holds metal, so four fifths of the beam pass beside it.
    thin = change_mm(rod(1, 20, tilt_rad=np.pi / 2), "gold", replace(QUIET, slice_mm=5))
    assert thin.max() == pytest.approx(np.log(1.25) / 0.0185, rel=0.1)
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


def test_a_filter_limits_the_noise_of_starved_rays():
    noisy = replace(QUIET, photons=1e5)
    filtered = change_mm(rod(20), "steel", replace(noisy, most_noise=0.02)) - change_mm(rod(20), "steel")
    assert filtered[:, 95:105].std() == pytest.approx(0.02 / 0.0185, rel=0.25)


def test_tilted_scatter_is_overcorrected_in_thin_views_and_left_in_thick_ones():
    scanner = replace(QUIET, scatter=0.1, scatter_overcorrection=1, scatter_tilt=0.5)
    primary = np.exp(-np.linspace(3, 5, BEAM.views))[:, None]
    share = scatter_share(primary, BEAM, scanner, np.random.default_rng(0))
    assert share[[0, -1], 0] == pytest.approx(0.1 * (np.exp([-0.5, 0.5]) - 1))


@pytest.mark.parametrize("pixel_mm", [0.3, 1.6])
def test_metal_has_its_true_size_and_place_on_any_grid(pixel_mm):
    (share,) = scene_of([Metal((rod(6) - rod(3)).moved(5, -3), "steel")], pixel_mm).share
    assert share.sum() * pixel_mm**2 == pytest.approx(np.pi * (9 - 2.25), rel=0.01)
    assert (np.array(ndimage.center_of_mass(share)) - 63.5) * pixel_mm == pytest.approx([-3, 5], abs=0.03)


@pytest.mark.parametrize(
    "scanner", [replace(QUIET, slice_mm=2), replace(QUIET, slice_mm=2, rows_per_turn=15, wobble=0.3)]
)
@pytest.mark.parametrize(
    ("shape", "volume_mm3"),
    [
        (ball(9).moved(0, 0, 0.7), np.pi / 6 * 9**3),
        (tube(circle(24), 4, 2).moved(turn_rad=(0.5, 0, 0)), np.pi * 24 * np.pi * (4 - 1)),
    ],
    ids=["ball", "tilted hollow ring"],
)
def test_a_run_of_slices_holds_the_implants_true_volume(shape, volume_mm3, scanner):
    share = scene_of([Metal(shape, "steel")], 0.7, scanner, np.arange(-12, 13, 2)).share
    assert share.sum() * 0.7**2 * 2 == pytest.approx(volume_mm3, rel=0.04) and not share[[0, -1]].any()


def test_the_end_of_a_marker_makes_a_windmill_only_in_a_helical_scan():
    beam, end = Beam.fan(240, 40, 0.5, 595), [Metal(rod(1.2, 6).moved(0, 0, 3.3), "gold")]
    axial, helical = (
        sinogram_mm(scene_of(end, scanner=replace(QUIET, rows_per_turn=rows)), beam).sum(1) for rows in (0, 15)
    )
    # One blade for each row that passes the slice.
    assert np.abs(np.fft.rfft(helical))[1:].argmax() + 1 == 15
    assert helical.std() > 0.2 * helical.mean() and axial.std() < 0.05 * axial.mean()


def test_an_extended_scale_is_the_same_scan_without_its_ceiling():
    def scanned(scanner):
        return scan_with([pelvis(128)], 3.2, [Metal(rod(20), "steel")], scanner, np.random.default_rng(0)).artifact

    extended = scanned(Scanner(hu_range=EXTENDED_HU_RANGE))
    assert extended.max() > 8000 and (np.minimum(extended, 3071) == scanned(Scanner())).all()


def test_what_is_not_metal_is_in_the_clean_slice():
    scene = scene_of(tandem_and_ovoids(), 0.8)
    (clean,), (share,) = scene.clean, scene.share
    assert clean[14, 64] == pytest.approx(700, abs=5)  # the balloon
    assert clean[74, 64 + 22 + 9] == pytest.approx(150, abs=5)  # a cap
    assert clean[64, 64] < -900 and share[64, 64] == 0  # the lumen


def test_shares_of_pixels_scan_as_the_solid_that_they_sample():
    solid = scene_of([Metal((rod(14) - rod(6)).moved(9, -4), "aluminium")])
    whole, half = (sinogram_mm(fill(WATER, 1, solid.share * part, "aluminium", QUIET)) for part in (1, 0.5))
    assert whole.sum(1) == pytest.approx(sinogram_mm(solid).sum(1), rel=0.01)
    assert np.abs(whole - sinogram_mm(solid)).max() < 0.25 * whole.max() and half == pytest.approx(whole / 2, abs=0.3)


def test_an_implant_goes_to_the_index_that_is_given():
    hu = np.stack([pelvis(64)] * 9)
    share = markeras.add_metal(hu, FIELD_MM / 64, "crowns", slice_mm=8, at=(6, 25, 40)).share
    assert ndimage.center_of_mass(share) == pytest.approx((6, 25, 40), abs=0.7)
    with pytest.raises(InputError, match="at must be an index"):
        markeras.add_metal(hu, FIELD_MM / 64, slice_mm=8, at=(9, 25, 40))
    with pytest.raises(InputError, match="needs slice_mm"):
        markeras.add_metal(hu, FIELD_MM / 64)


def test_a_users_mask_becomes_metal_with_a_dark_band_between_two_pieces():
    hu, mask = pelvis(128), np.zeros((128, 128), bool)
    mask[58:66, 30:38] = mask[58:66, 90:98] = True
    scan = markeras.add_metal(hu, FIELD_MM / 128, mask, material="steel")
    assert ((scan.share > 0.5) == mask).all() and (scan.artifact[mask] == 3071).all()
    assert (scan.artifact - hu)[60:64, 50:78].mean() < -100
    assert (markeras.add_metal(hu, FIELD_MM / 128, mask).artifact == scan.artifact).all()


def test_a_slice_without_metal_is_unchanged_and_bad_input_is_named():
    hu = pelvis(128) + np.float32(0.25)
    assert (markeras.add_metal(hu, 3.2, np.zeros(hu.shape)).artifact == hu).all()
    assert not scene_of([Metal(ball(5).moved(0, 0, 9), "gold")]).share.any()
    with pytest.raises(InputError, match="implant must be one of"):
        markeras.add_metal(hu, 3.2, "sword")
    with pytest.raises(InputError, match="no body"):
        markeras.add_metal(np.full((64, 64), -1000), 1, "hip")
