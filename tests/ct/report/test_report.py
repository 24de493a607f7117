"""The report's figures, and its page in a real browser."""

import json
import re
import shutil

import pytest
from ct_files import (
    SHIFT_HU,
    FakeCorrector,
    body,
    needs,
    reduce,
    write_series,
)

from markeras.ct.report import page as report

HOSTILE = "</script><img src=x onerror=alert(1)><!-- ../../é"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_series(folder / "in/a", body(12, [4], (40, 48)), SeriesDescription=HOSTILE, PatientID="../A")
    write_series(folder / "in/b", body(5, []), PatientID="B")[2].unlink()
    write_series(folder / "in/<b>c", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    return reduce(folder / "in", folder / "out").report


def test_figures(page):
    figures = json.loads(page.with_suffix(".json").read_text("utf-8"))
    series = figures["series"][0]
    assert (figures["version"], len(figures["refused"])) == (1, 1)
    assert (series["method"], series["weights_sha256"]) == ("unet", FakeCorrector.weights_sha256)
    assert (series["description"], series["slices_with_metal"], series["slices_changed"]) == (HOSTILE, 1, 7)
    assert [one["mean_change_hu"] for one in series["slices"]] == [0] + [SHIFT_HU] * 7 + [0] * 4
    assert [one["metal_pixels"] for one in series["slices"]] == [0] * 4 + [9] + [0] * 7


def test_header_text_never_becomes_a_path_or_markup(page):
    assert {path.name for path in page.parents[1].iterdir()} == {"in", "out"}
    assert all(re.fullmatch(r"\w[\w.-]*", path.name) for path in page.parent.iterdir())
    assert not re.search("<img|<b>|https?:", page.read_text("utf-8"))


def test_evidence_from_before_gaps_were_recorded_stays_in_the_report(tmp_path):
    write_series(tmp_path / "in")
    reduce(tmp_path / "in", tmp_path / "out")
    (path,) = (tmp_path / "out").rglob("series.json")
    record = json.loads(path.read_text())
    del record["gaps"]
    path.write_text(json.dumps(record))
    result = reduce(tmp_path / "in", tmp_path / "out")
    assert (result.written[0].earlier, result.written[0].record["gaps"]) == (True, [])
    assert json.loads(result.report.with_suffix(".json").read_text())["series"] == [record]


def test_a_large_report_keeps_the_most_changed_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_PICTURE_BYTES", 6000)
    write_series(tmp_path / "in", body(20, [10]))
    shown = re.findall(r'id="picture-0-(\d+)"', reduce(tmp_path / "in", tmp_path / "out").report.read_text("utf-8"))
    assert shown
    assert set(map(int, shown)) < set(range(7, 14))


@needs("chromium", "chromedriver")
def test_the_page_in_a_browser(page):
    webdriver = pytest.importorskip("selenium.webdriver")
    from selenium.webdriver.support.ui import Select, WebDriverWait

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:

        def find(name):
            return browser.find_element("id", name)

        def wait_for(words):
            WebDriverWait(browser, 20, 0.05).until(lambda _: words in find("status").text)

        def colour(name, row, column):
            script = "return [...arguments[0].getContext('2d').getImageData(arguments[1], arguments[2], 1, 1).data]"
            return browser.execute_script(script, find(name), column, row)[:3]

        browser.get(page.as_uri())
        wait_for("Slice 2 of 12")
        assert HOSTILE in find("facts").text
        assert "<b>c/CT00001.dcm: a localizer" in find("refused").text
        assert "between -3 and 3 mm" in find("gaps").text
        find("slice").send_keys(webdriver.Keys.RIGHT * 3)
        wait_for("9 metal pixels")
        hu = body(12, [4], (40, 48))[4, 12, 30]
        assert colour("before", 12, 30) == [pytest.approx(255 * (hu + 160) / 400, abs=0.6)] * 3
        assert colour("after", 12, 30) == [pytest.approx(255 * (hu + SHIFT_HU + 160) / 400, abs=0.6)] * 3
        assert colour("difference", 12, 30)[0] == round(255 * SHIFT_HU / 200)
        assert (colour("after", 18, 24), colour("after", 19, 24)) == ([255, 210, 63], [255] * 3)
        find("outline").click()
        assert len(set(colour("after", 18, 24))) == 1
        Select(find("preset")).select_by_visible_text("Bone")
        assert colour("before", 12, 30) == [pytest.approx(255 * (hu + 500) / 1800, abs=0.6)] * 3
        webdriver.ActionChains(browser).scroll_from_origin(
            webdriver.common.actions.wheel_input.ScrollOrigin.from_element(find("after")), 0, 50
        ).perform()
        wait_for("Slice 6 of 12")
        Select(find("zoom")).select_by_visible_text("4")
        assert "scale(4)" in find("before").get_attribute("style")
        Select(find("series")).select_by_index(1)
        wait_for("unchanged")
        assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
