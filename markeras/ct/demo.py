"""`markeras demo`: a phantom with an applicator, scanned, written as DICOM, corrected and shown."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from markeras.ct.commissioning.image_metrics import rmse
from markeras.ct.correction.corrector import Corrector
from markeras.ct.files.series import only_series
from markeras.ct.learning.scores import scored_regions
from markeras.ct.reduce_files import reduce_files
from markeras.ct.report.pictures import side_by_side
from markeras.errors import InputError
from markeras.io.dicom_new import write_new_series
from markeras.simulation.insertion import scan_with
from markeras.simulation.phantoms import FIELD_MM, pelvis, tandem_and_ovoids
from markeras.simulation.scanner import Scanner

_MATRIX = 512
_SLICE_MM = 2.0
_PATIENT = "markeras-demo"
_SHOWN_ROWS = slice(80, 432)


class Demo(NamedTuple):
    scan: Path
    corrected: Path
    report: Path
    picture: Path
    rmse_before_hu: float
    rmse_after_hu: float


def run_demo(out: Path) -> Demo:
    """Running it again into the same folder reuses what is there."""
    pixel_mm, scan, picture = FIELD_MM / _MATRIX, out / "scan", out / "before-after.png"
    if scan.exists() and only_series(scan).slices[0].patient_id != _PATIENT:
        raise InputError(f"{scan}: holds another series; choose another folder for the demo")
    phantom = [pelvis(_MATRIX)] * 2
    simulated = scan_with(phantom, pixel_mm, tandem_and_ovoids(), Scanner(slice_mm=_SLICE_MM), np.random.default_rng(0))
    if not scan.exists():
        write_new_series(
            scan,
            simulated.artifact,
            pixel_mm=pixel_mm,
            slice_mm=_SLICE_MM,
            description="Pelvis phantom",
            patient_id=_PATIENT,
        )
    result = reduce_files(scan, out / "corrected", Corrector(), progress=True)
    if result.refused:
        raise InputError(result.refused[0])
    corrected = result.written[0].path
    before, after = (only_series(folder).slices[1].read().hu for folder in (scan, corrected))
    side_by_side({"Before": before[_SHOWN_ROWS], "After": after[_SHOWN_ROWS]}).save(picture)
    clean = simulated.clean[1]
    body, _ = scored_regions(clean, simulated.share[1] > 0, pixel_mm)
    return Demo(scan, corrected, result.report, picture, rmse(before, clean, body), rmse(after, clean, body))
