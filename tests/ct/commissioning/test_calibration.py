"""A calibration table gives one curve however it was saved, or a message that names the cause."""

import numpy as np
import pytest

from markeras.ct.commissioning.calibration import read_calibration
from markeras.errors import InputError

SEVERAL = "Plug,HU 80 kV,HU 120 kV,RED,RSP\nAir,-1000,-1000,0.001,0.001\nWater,0,0,1,1\nBone,1700,1200,1.69,1.62\n"


def read(tmp_path, text, encoding="utf-8", columns=()):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return read_calibration(tmp_path / "table.csv", columns)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("HU,RSP\n-1000,0.001\n0,1\n1200,1.62\n", "utf-8-sig"),
        (
            "Gerät 2;;\r\nkV;120;\r\n\r\nStoff;HU;SPR\r\nLuft;-1.000;0,001\r\n;;\r\nWasser;0;1\r\nKnochen;1.200;1,62",
            "cp1252",
        ),
        ("RSP\tCT number\n1.62\t1 200\n1.000\t0\n0.001\t\u22121000\n", "utf-16"),
        ("# scanner 2, 120 kV\n-1000 1e-3\n    0 1.0\n# bone\n 1200 1.62\n", "ascii"),
        ("Plug      HU     RSP\nDry air   -1000  0.001\nWater     0      1\nBone 800  1200   1.62\n", "ascii"),
        ('No,HU,SD,RSP\n1,0,5,1\n2,"-1,000",3,0.001\n3,"1,200",9,1.62\n4,0,4,1\nMeasured in May\n', "ascii"),
    ],
)
def test_every_way_of_saving_gives_one_curve(tmp_path, text, encoding):
    curve = read(tmp_path, text, encoding)
    assert (curve.hu, curve.relative_to_water) == ((-1000, 0, 1200), (0.001, 1, 1.62))


def test_columns_are_chosen_by_their_headings(tmp_path):
    curve = read(tmp_path, SEVERAL, columns=["rsp", "HU 120 kV"])
    assert (curve.columns, curve(np.array([600, 3000])).tolist()) == (("HU 120 kV", "RSP"), [1.31, 1.62])


def test_a_heading_in_a_windows_code_page_can_be_named(tmp_path):
    assert read(tmp_path, "HU,g/cm³,RED\n-1000,0,0\n0,1,1\n900,1.6,1.5", "cp1252", ["g/cm³"])(900) == 1.6


def test_a_table_that_stops_at_lung_is_continued_to_air(tmp_path):
    assert read(tmp_path, "-600,0.4\n0,1\n900,1.5")(np.array([-800, -1024])).tolist() == pytest.approx([0.2, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SEVERAL, "'HU 80 kV', 'HU 120 kV' could each be meant"),
        ("HU,RED\n0,0\n1000,1\n2200,1.7", "If water is 1000 or 1024"),
        ("HU,RED\n-1000,0\n0,100\n1200,170", "about 1 at 0 HU"),
        ("HU,RED\n-1000,0\n0,1\n1200,1.7\n3000,", "line 5: expected two numbers"),
        ("HU,RED\n-1OOO,0\n-500,0.5\n0,1\n1200,1.7", "line 2: expected two numbers"),
        ("HU,RED\n-1000,0\n0,1\n800,1.5\n1200,0.17", "line 5 has 0.17 at 1200 HU"),
        ("HU,RED\n-1000,0\n0,1\n800,1.5\nHU,RED\n-990,0\n900,1.5", "line 5.*one table"),
        ("HU,RED\n-1000,0\n0,1\n800,1,5\n1200,1,7", "line 4: a decimal comma"),
        ("", "a row for each point"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"table.csv: .*{cause}"):
        read(tmp_path, text)
