"""One folder of corrected phantoms, and one browser, for all tests of the report."""

import base64
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import imagecodecs
import nibabel
import numpy as np
import pytest
from ct_files import FakeCorrector, body, reduce, store, write_series

HOSTILE = "</script><img src=x onerror=alert(1)><!-- ../../é"
PATIENCE_SECONDS = 60


class SeriesCorrector(FakeCorrector):
    """Gives a share of metal, and an error that is large in a patch of the slices with metal."""

    def finish(self, one):
        error_hu = np.full(one.guess.shape, 54.5, np.float32)
        error_hu[10:14, 28:34] = 55.25 if one.guess.any() else 55
        return super().finish(one)._replace(share=one.guess.astype(np.float32), error_hu=error_hu)


def phantom():
    """Its bone is on the patient's right, at the back, and only in the slices towards the head. No two are alike."""
    hu = body(12, [4, 5], (40, 48))
    hu[:5][(hu[:5] > 500) & (hu[:5] < 1000)] = 30
    hu[4, 18:23, 22:27] = 2976
    return hu


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The same anatomy stored in several ways, and series that give the report other things to say."""
    root, hu = tmp_path_factory.mktemp("report"), phantom()

    def count_down(dataset, index):
        dataset.InstanceNumber = 99 - index

    identity = {"PatientName": "Doe^Jane", "PatientBirthDate": "19500203", "AcquisitionDate": "20240506"}
    write_series(root / "in/a", hu, edit=count_down, PatientID="SUPINE", **identity)
    write_series(root / "in/b", hu[:, ::-1, ::-1], PatientID="PRONE", ImageOrientationPatient=[-1, 0, 0, 0, -1, 0])
    write_series(root / "in/c", hu.transpose(0, 2, 1), PatientID="TURNED", ImageOrientationPatient=[0, 1, 0, 1, 0, 0])
    write_series(root / "in/d", hu, PatientID="TILTED", ImageOrientationPatient=[1, 0, 0, 0, 0.8660254, -0.5])
    write_series(root / "in/e", hu, PatientID="FINE", edit=lambda dataset, _: store(dataset, slope=0.3))
    write_series(root / "in/f", body(30, [0], (40, 300)), PatientID="WIDE")
    hostile = {"SeriesDescription": HOSTILE, "PatientName": HOSTILE, "PatientID": "../A"}
    write_series(root / "in/g", body(5, []), **hostile)[2].unlink()
    write_series(root / "in/<b>h", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    nibabel.Nifti1Image(hu[::-1, ::-1, ::-1].T, np.diag([1.5, 1.5, -3, 1])).to_filename(root / "in/RAS.nii")
    # A phantom's corrected series and their evidence, as that release's `reduce` wrote them with the method li.
    shutil.unpack_archive(Path(__file__).with_name("written-by-0.2.0.zip"), root / "out")
    overview = reduce(root / "in", root / "out", SeriesCorrector(), save_mask=True).report
    report = json.loads(overview.with_suffix(".json").read_text("utf-8"))
    records = {one["patient_id"]: one for one in report["series"]}
    pages = {patient: overview.parent / one["page"] for patient, one in records.items()}
    return SimpleNamespace(overview=overview, report=report, records=records, pages=pages, hu=hu, hostile=HOSTILE)


class Browser:
    """Chromium, in the smallest window that the report supports."""

    def __init__(self, driver, pages):
        self.driver, self.pages, self.run = driver, pages, driver.execute_script

    def open(self, patient):
        self.driver.get(self.pages[patient].as_uri())
        self.settle()

    def settle(self):
        """Wait until the pictures are unpacked, and whatever has been asked for is drawn."""
        self._once_drawn("body", "id")

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self._once_drawn(selector, "innerText")

    def _once_drawn(self, selector, member):
        answer = f"arguments[1](document.querySelector(arguments[0]).{member})"
        script = f"viewer.ready.then(() => requestAnimationFrame(() => {answer}))"
        return self.driver.execute_async_script(script, selector)

    def actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.driver, duration=0)

    def press(self, *keys):
        self.actions().send_keys(*keys).perform()

    def pixels(self, selector):
        """A canvas as [rows, columns, RGB]."""
        address = self._once_drawn(selector, "toDataURL()")
        return imagecodecs.png_decode(base64.b64decode(address.partition(",")[2]))[..., :3].astype(int)

    def command(self, name, **parameters):
        return self.driver.execute_cdp_cmd(name, parameters)


@pytest.fixture(scope="session")
def chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium, chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-smooth-scrolling", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in [*flags, *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else [])]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_script_timeout(PATIENCE_SECONDS)
        size = {"width": 1280, "height": 600, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        yield driver


@pytest.fixture
def browser(chromium, folder):
    yield Browser(chromium, folder.pages)
    assert [entry for entry in chromium.get_log("browser") if entry["level"] == "SEVERE"] == []
