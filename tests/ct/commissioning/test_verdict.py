"""Tolerances, the implant's size, the baseline and the record."""

import base64
import io
import json
import math
import re

import numpy as np
import pytest
from PIL import Image

import markeras
from markeras.ct.commissioning.figures import compare
from markeras.ct.commissioning.implant_size import implant_size
from markeras.ct.commissioning.listing import by_name, titles
from markeras.ct.commissioning.record.pictures import rows
from markeras.ct.commissioning.regions import Sphere
from markeras.ct.commissioning.scan import Scan
from markeras.ct.commissioning.tolerances import judge, read_tolerances

Y, X = np.mgrid[-40:41, -40:41]
WATER = np.where(np.hypot(X, Y) < 36, 0.0, -1000)
ROD = Sphere("rod", (10, 0, 0), 5)


def with_rod(hu, diameter_mm=10.0, stretch=1.0):
    return hu + 4000 * (1 - np.tanh((np.hypot((X - 10) / stretch, Y) - diameter_mm / 2) * 1.5))


def scan(hu):
    return Scan(hu[None].astype(np.float32), np.array([[-40.0, -40, 0]]), np.array([[0, 1.0, 0], [1, 0, 0]]))


@pytest.fixture
def evaluate(tmp_path, monkeypatch, run_command):
    """Runs the command on a correction that is 8 HU too dark, and gives its output and its JSON."""
    monkeypatch.chdir(tmp_path)
    for name, hu in {"reference": WATER, "after": with_rod(WATER - 8), "earlier": with_rod(WATER - 5)}.items():
        markeras.write_series(name, hu, 1, description="<script>")

    def run(tolerances, *options, status):
        (tmp_path / "site.toml").write_text(f"version = 1\n{tolerances}")
        files = ("after", "reference", "--tolerances", "site.toml", "--json", "out.json")
        output = run_command("evaluate", "series", *files, *options, status=status)
        return output, None if status == 1 else json.loads((tmp_path / "out.json").read_text())

    return run


@pytest.mark.parametrize(
    ("limit", "status", "result"),
    [
        ('"metal objects" = { min = 1, max = 1 }', 0, "pass"),
        ('"soft_tissue bias_hu" = { min = -5, max = 5 }', 4, "fail"),
        ('"lung bias_hu" = { max = 999 }', 4, "not measured"),
        ("bone_dice = { min = 0 }", 4, "not measured"),
        ('"metal objects_lost" = { max = 0 }', 4, "not measured"),
    ],
)
def test_the_status_follows_the_verdict(evaluate, limit, status, result):
    output, figures = evaluate(f"[limits]\nssim = {{ min = 0.5 }}\n{limit}", status=status)
    assert [check["result"] for check in figures["verdict"]["checks"]] == ["pass", result]
    assert output.splitlines()[-1].startswith("FAIL" if status else "PASS")


@pytest.mark.parametrize(
    ("tolerances", "cause"),
    [
        ('[limits]\n"soft tissue bias" = { max = 5 }', "did you mean 'soft_tissue bias_hu'"),
        ("[limits]\nssim = {}", "give min, max or both"),
        ("[limits]\nssim = { min = 1, max = 0 }", "above max"),
        ("[changes]\nssim = -1", "at least 0"),
        ("[limits]", "no tolerance is given"),
    ],
)
def test_a_slip_in_the_tolerances_is_bad_input_and_no_verdict(evaluate, tolerances, cause):
    assert cause in evaluate(tolerances, status=1)[0]


@pytest.mark.parametrize(
    ("value", "limit", "shown", "passed"),
    [(20.004, {"max": 20}, 20.004, False), (20.000001, {"max": 20}, 20, True), (math.inf, {"min": 40}, math.inf, True)],
)
def test_rounding_never_decides(value, limit, shown, passed):
    verdict = judge(read_tolerances({"limits": {"psnr_db": limit}}, ["psnr_db"]), {"psnr_db": value}, {})
    assert (verdict["checks"][0]["value"], verdict["passed"]) == (shown, passed)


def test_an_upgrade_is_checked_against_the_baseline(evaluate):
    changes = '[changes]\nlargest_change_hu = 0\n"soft_tissue bias_hu" = 4'
    assert "equals the baseline in every pixel" in evaluate(changes, "--baseline", "after", status=0)[0]
    checks = evaluate(changes, "--baseline", "earlier", status=4)[1]["verdict"]["checks"]
    assert [(one["value"], one["result"]) for one in checks] == [(3, "fail"), (-3, "pass")]
    assert {one["result"] for one in evaluate(changes, status=4)[1]["verdict"]["checks"]} == {"not measured"}


def test_the_sites_calibration_sets_the_water_path(evaluate, tmp_path):
    (tmp_path / "steep.csv").write_text("-500,0\n0,1\n1000,1.5")
    generic, steep = (
        evaluate("[limits]\nssim = { min = 0 }", *options, status=0)[1]["corrected"]["water_path_error_mm"]["mean"]
        for options in ((), ("--calibration", "steep.csv"))
    )
    assert steep == pytest.approx(2 * generic, abs=0.015)
    assert generic < -0.3


@pytest.mark.parametrize(("diameter_mm", "stretch"), [(10, 1), (8.5, 1), (10, 1.5)])
def test_a_rods_diameter_is_measured_however_it_lies(diameter_mm, stretch):
    size = implant_size(scan(with_rod(WATER, diameter_mm, stretch)), ROD)
    assert (size["diameter_error_mm"], size["widest_mm"]) == pytest.approx(
        (diameter_mm - 10, diameter_mm * stretch), abs=0.2
    )


def test_a_clipped_rod_is_named_and_an_erased_one_is_not_measured():
    noise = np.random.default_rng(0).normal(0, 10, X.shape)
    assert [implant_size(scan(with_rod(noise).clip(max=top)), ROD)["clipped"] for top in (3071, 9999)] == [True, False]
    erased = compare(scan(WATER), scan(WATER), scan(with_rod(WATER)), implants=[ROD]).figures["corrected"]
    assert np.isnan([erased["implants"]["rod"]["diameter_mm"], erased["metal"]["largest_shift_mm"]]).all()


def test_every_figure_can_have_a_tolerance():
    after = scan(with_rod(WATER))
    figures = by_name(compare(after, scan(WATER), after, implants=[ROD]).figures["corrected"])
    assert figures.keys() ^ titles([], ["rod"]).keys() == {"rod clipped"} | {
        f"{absent} {figure}" for absent in ("bone", "lung") for figure in ("bias_hu", "rmse_hu")
    }


def test_the_record_holds_the_verdict_and_pictures_and_users_text_stays_text(evaluate, tmp_path):
    tolerances = 'title = "<i>A & B</i>"\n[limits]\n"<u> diameter_error_mm" = { min = -1, max = 1 }'
    evaluate(tolerances, "--implant", "<u>", 10, 0, 0, 12, "--record", "record.html", status=4)
    page = (tmp_path / "record.html").read_text("utf-8")
    assert not re.search("<script>|<i>|<u>", page)
    assert all(text in page for text in ("<b>FAIL</b>", "&lt;i&gt;A &amp; B", "&lt;script&gt;", "Signature"))
    assert page.count("data:image/png") == 4


def test_a_prone_series_is_drawn_with_the_patients_left_on_the_right():
    def picture(turn):
        after, reference = (
            Scan(one.hu[:, ::turn, ::turn], one.origins_mm * turn, one.steps_mm * turn)
            for one in (scan(with_rod(WATER)), scan(WATER))
        )
        png = next(rows(compare(after, reference), [], [])).pictures["Corrected"]
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(png))))

    supine, prone = picture(1), picture(-1)
    assert np.nonzero(prone == 255)[1].min() > prone.shape[1] / 2
    assert (supine != prone).mean() < 0.01
