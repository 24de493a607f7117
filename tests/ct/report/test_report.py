"""The report's figures, files and sentences."""

import re
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from ct_files import SHIFT_HU, FakeCorrector, body, datasets_in, only_output, reduce, write_enhanced, write_series

from markeras.ct.report import packing, series_page, wording
from markeras.ct.report.evidence import Pictures


def page_of(tmp_path, hu, corrector=None, **tags):
    write_series(tmp_path / "in", hu, **tags)
    result = reduce(tmp_path / "in", tmp_path / "out", corrector, save_mask=True)
    (page,) = (tmp_path / "out").rglob(series_page.PAGE)
    return page.read_text("utf-8"), result.report.read_text("utf-8")


def test_figures(folder):
    series = folder.records["SUPINE"]
    assert (folder.report["version"], series["version"], len(folder.report["refused"])) == (2, 2, 1)
    assert (series["method"], series["weights_sha256"]) == ("unet", FakeCorrector.weights_sha256)
    assert (series["slices_with_metal"], series["slices_changed"], series["gaps"]) == (2, 8, [])
    assert [one["mean_change_hu"] for one in series["slices"]] == [0] + [SHIFT_HU] * 8 + [0] * 3
    assert [one["metal_pixels"] for one in series["slices"]] == [0] * 4 + [25, 9] + [0] * 6
    assert [one["uncertain_pixels"] for one in series["slices"]] == [0] * 4 + [24, 24] + [0] * 6
    documented = {"source", "frame", "position_mm", "changed_pixels", "mean_abs_change_hu", "max_abs_change_hu"}
    assert documented < series["slices"][0].keys()


def test_the_json_lists_each_implant(folder):
    (implant,) = folder.records["SUPINE"]["implants"]
    assert implant == {
        "name": "Metal_1",
        "volume_mm3": 34 * 1.5 * 1.5 * 3,
        "centre_mm": [0.75, 0.75, pytest.approx(-4.5 + 3 * 9 / 34, abs=0.01)],
        "length_mm": pytest.approx(10.5, abs=0.6),
        "peak_hu": 2976,
        "clipped": True,
        "possible_contrast": False,
        "voxel": [4, 20, 24],
        "first_slice": 4,
        "last_slice": 5,
    }


def test_the_overview_lists_each_series(folder):
    (row,) = re.findall(r"<tr><td>Doe, Jane · ID SUPINE.*?</tr>", folder.overview.read_text("utf-8"))
    assert all(words in row for words in ("2024-05-06", "1 object, 0.23 cm³", "8 of 12 slices"))
    assert all(words in folder.overview.read_text("utf-8") for words in ("between -3 and 3 mm", "a localizer"))


def test_a_page_holds_no_other_patient(folder):
    names = {"SUPINE", "PRONE", "TURNED", "TILTED", "localizer"}
    for patient, page in folder.pages.items():
        assert {name for name in names if name in page.read_text("utf-8")} == names & {patient}


def test_header_text_never_becomes_a_path_or_markup(folder):
    assert {path.name for path in folder.overview.parents[1].iterdir()} == {"in", "out"}
    assert all(re.fullmatch(r"\w[\w.-]*", path.name) for path in folder.overview.parent.iterdir())
    for page in (folder.overview, folder.pages["../A"]):
        assert not re.search("<img|<b>|https?:", page.read_text("utf-8"))


@pytest.mark.parametrize("values", [[-32768, 32767, 0, 5], [62512, -1024, 0, 3], [0.1, -1000.7, 1e-3, 3e4]])
def test_a_picture_keeps_every_value(values):
    before = np.array([values, values[::-1]], np.float32)
    picture = packing.Picture(before, before[::-1], np.arange(8, dtype=np.uint8).reshape(2, 4) % 4)
    np.testing.assert_equal(packing.unpack(packing.pack(picture), 2, (2, 4)), picture)


def test_images_are_named_as_the_corrected_series_numbers_them(tmp_path):
    def shuffle(dataset, index):
        dataset.InstanceNumber = [7, 5, 8, 6][index]

    write_enhanced(tmp_path / "enhanced.dcm", write_series(tmp_path / "in", edit=shuffle))
    for source, name in (("in", "image 2 (5 in the source)"), ("enhanced.dcm", "image 2 (frame 3 in the source)")):
        result = reduce(tmp_path / source, tmp_path / "out")
        assert datasets_in(only_output(result))[1].InstanceNumber == 2
        assert wording.image(result.written[0].record, 1) == name


def test_the_saved_error_gives_the_uncertain_region(folder):
    error_hu = nibabel.load(folder.pages["SUPINE"].with_name("expected-error.nii.gz")).get_fdata().T
    expected = np.zeros(folder.hu.shape)
    expected[1:9], expected[4:6, 10:14, 28:34] = 55, 56
    np.testing.assert_array_equal(error_hu, expected)
    volume = nibabel.load(folder.pages["RAS"].with_name("expected-error.nii.gz"))
    np.testing.assert_array_equal(volume.get_fdata().T, expected[::-1])


def test_an_error_that_is_no_number_is_uncertain_and_a_later_run_can_save_it(tmp_path):
    class Lost(FakeCorrector):
        def finish(self, one):
            return super().finish(one)._replace(error_hu=np.full(one.guess.shape, np.nan, np.float32))

    write_series(tmp_path / "in", edit=lambda d, index: d.ImagePositionPatient.__setitem__(2, index**2))
    assert (
        reduce(tmp_path / "in", tmp_path / "out", Lost()).written[0].record["slices"][1]["uncertain_pixels"]
        == 48**2 - 9
    )
    assert reduce(tmp_path / "in", tmp_path / "out", Lost(), save_mask=True).written[0].earlier
    assert (tifffile.imread(*(tmp_path / "out").rglob("expected-error.tif")) == 65535).all()


def test_the_page_says_what_the_method_does_not_give(tmp_path, folder):
    plain, full = page_of(tmp_path, body())[0], folder.pages["SUPINE"].read_text("utf-8")
    for words in ("There is no uncertain region", "The outline is wider than the metal"):
        assert (words in plain, words in full) == (True, False)
    assert "an error above 55 HU. It lies in 2 slices" in full
    assert not list((tmp_path / "out").rglob("expected-error*"))


def test_contrast_is_named_on_both_pages(tmp_path):
    hu = body(metal=[])
    hu[1, 20:26, 20:26] = 3500 + 10 * np.arange(36).reshape(6, 6)
    assert all("Maybe_Contrast may be contrast and not metal" in page for page in page_of(tmp_path, hu))


def test_clipped_metal_is_in_doubt_only_if_the_header_names_an_agent(tmp_path, folder):
    assert "names a contrast agent (Iohexol)" in page_of(tmp_path, body(), ContrastBolusAgent="Iohexol")[0]
    assert not re.search("be contrast|contrast agent", folder.pages["SUPINE"].read_text("utf-8"))


def test_seeds_share_a_row(tmp_path):
    hu = body(metal=[])
    hu[1, 18:30:3, 18:30:3] = 3071
    page, overview = page_of(tmp_path, hu)
    table = re.search(r'id="implants".*?</table>', page)[0]
    assert (table.count("<tr>"), "16 small objects, 16 clipped" in table) == (2, True)
    assert "16 small objects, 0.11 cm³" in overview


def test_a_large_page_keeps_the_most_changed_slices_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(series_page, "MAX_PICTURE_BYTES", 8000)
    page = page_of(tmp_path, body(20, [10]))[0]
    shown = set(map(int, re.findall(r'id="picture-(\d+)"', page)))
    assert {10} < shown < set(range(7, 14))
    assert f"no room for {7 - len(shown)} of the changed slices" in page


def test_a_series_of_release_0_2_0_gains_its_identity_and_implants(folder):
    record = folder.records["OLD"]
    assert (record["version"], record["method"], record["patient_name"]) == (1, "li", "Phantom^Old")
    assert [(one["voxel"], one["peak_hu"]) for one in record["implants"]] == [([1, 16, 16], 2976)]
    assert "Phantom, Old · ID OLD" in folder.overview.read_text("utf-8")
    with Pictures(folder.pages["ras"].parent, folder.records["ras"]) as pictures:
        assert (pictures.metal(4).sum(), pictures.picture(4).step, pictures.picture(0).step) == (9, 1, 2)


def test_a_series_of_release_0_2_0_that_has_lost_a_file_claims_no_sides(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("written-by-0.2.0.zip"), tmp_path / "out")
    next((tmp_path / "out").glob("OLD*/CT00004.dcm")).unlink()
    write_series(tmp_path / "in")
    assert "no longer as it was written" in reduce(tmp_path / "in", tmp_path / "out").report.read_text("utf-8")
    page = next((tmp_path / "out").rglob(f"OLD*/{series_page.PAGE}")).read_text("utf-8")
    assert ('"orientation": null' in page, page.count('id="picture-')) == (True, 4)
