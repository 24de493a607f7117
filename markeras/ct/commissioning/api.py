"""`markeras evaluate series`: a corrected series against a scan without metal, and the verdict."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from markeras import __version__
from markeras.constants import HU_RANGE
from markeras.ct.commissioning.calibration import read_calibration
from markeras.ct.commissioning.figures import compare
from markeras.ct.commissioning.listing import by_name, rounded, titles
from markeras.ct.commissioning.record.page import record_page
from markeras.ct.commissioning.regions import Sphere
from markeras.ct.commissioning.sources import read_scan
from markeras.ct.commissioning.tolerances import judge, read_tolerances
from markeras.ct.commissioning.wording import table
from markeras.errors import InputError
from markeras.io.atomic import whole_file
from markeras.io.paths import existing

VERSION = 2
Place = tuple[str, float, float, float, float]


@dataclass(frozen=True)
class Evaluation:
    """`evaluate_series` describes each field."""

    passed: bool | None
    figures: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(table(self.figures))

    def __bool__(self) -> bool:
        """So that `if evaluate_series(...)` never takes a failure for a pass."""
        return bool(self.passed)


def evaluate_series(
    corrected: Path | str,
    reference: Path | str,
    *,
    uncorrected: Path | str | None = None,
    baseline: Path | str | None = None,
    tolerances: Path | str | Mapping[str, Any] | None = None,
    calibration: Path | str | None = None,
    calibration_columns: Sequence[str] = (),
    regions: Sequence[Place] = (),
    implants: Sequence[Place] = (),
    window_hu: tuple[float, float] = HU_RANGE,
    json_path: Path | str | None = None,
    record: Path | str | None = None,
) -> Evaluation:
    """Compare a corrected series with a scan of the same phantom without metal, as `markeras evaluate series` does.

    A figure out of tolerance raises nothing: look at the result's `passed`.

    Parameters
    ----------
    corrected, reference : str or Path
        Each a folder with one DICOM series, or a volume's file. The reference is aligned rigidly first.
    uncorrected : str or Path, optional
        The series before correction, for its figures and for those of the metal.
    baseline : str or Path, optional
        An earlier correction of the same scan, such as the one that was accepted before an upgrade.
    tolerances : str, Path or dict, optional
        A TOML file with the tables `limits` and `changes`, or a dictionary of them.
    calibration : str or Path, optional
        A table in text from HU to relative stopping power or density, for the water-equivalent paths.
    calibration_columns : sequence of str, optional
        The headings of the columns to use, if that table has several of a kind.
    regions : sequence of (name, x, y, z, radius), optional
        Spheres of your own, in mm in the corrected series' DICOM patient coordinates.
    implants : sequence of (name, x, y, z, diameter), optional
        Rods or balls whose true diameter you know, each with a point at its centre.
    window_hu : pair of float, optional
        The window of PSNR and SSIM.
    json_path : str or Path, optional
        A file to save the figures in.
    record : str or Path, optional
        A file to save the printable record in, as HTML.

    Returns
    -------
    Evaluation
        `passed` is True if every tolerance is met, False if one is not or its figure could not be measured, and None
        without tolerances. `figures` is what the JSON file holds. It prints as a table.

    Examples
    --------
    >>> hu, pixel_mm = markeras.pelvis_phantom(64)
    >>> files = markeras.write_series("without-metal", hu, pixel_mm)
    >>> files = markeras.write_series("corrected", hu.round() - 30, pixel_mm)
    >>> limits = {"soft_tissue bias_hu": {"min": -20, "max": 20}}
    >>> result = markeras.evaluate_series("corrected", "without-metal", tolerances={"limits": limits})
    >>> result.passed, result.figures["corrected"]["regions"]["soft_tissue"]["bias_hu"]
    (False, -30.0)
    """
    if not -math.inf < window_hu[0] < window_hu[1] < math.inf:
        raise InputError(f"window_hu must run from a lower value to a higher one; got {window_hu}")
    if calibration_columns and calibration is None:
        raise InputError("a column of the calibration is named, but no calibration is given")
    # The small files come first, so that a slip in one is known at once.
    spheres, rods = _spheres("region", regions, 1), _spheres("implant", implants, 0.5)
    names = titles((one.name for one in spheres), (one.name for one in rods))
    limits = None if tolerances is None else read_tolerances(tolerances, names)
    curve = None if calibration is None else read_calibration(existing(calibration), calibration_columns)

    paths = {"corrected": corrected, "reference": reference, "uncorrected": uncorrected, "baseline": baseline}
    read = {name: read_scan(path) for name, path in paths.items() if path is not None}
    scans = {name: scan for name, (scan, _) in read.items()}
    for name, cause in (("uncorrected", "its source"), ("baseline", "a correction of the same scan")):
        if name in scans and not scans[name].same_grid(scans["corrected"]):
            raise InputError(f"{paths[name]}: not on the grid of {corrected}, so it is not {cause}")
    try:
        comparison = compare(**scans, window_hu=window_hu, spheres=spheres, implants=rods, calibration=curve)
    except InputError as error:
        raise InputError(f"{corrected} and {reference}: {error}") from error

    exact = comparison.figures
    verdict = judge(limits, by_name(exact["corrected"]), exact.get("changes", {})) if limits else None
    about = {
        "markeras": __version__,
        "evaluated": datetime.now().astimezone().isoformat(timespec="seconds"),
        "series": {name: identity for name, (_, identity) in read.items()},
        "places": {"regions": [asdict(one) for one in spheres], "implants": [asdict(one) for one in rods]},
        "calibration": curve and {"file": str(calibration), **asdict(curve)},
        "verdict": verdict,
    }
    figures = {"version": VERSION} | _plain(exact, rounding=True) | _plain(about, rounding=False)
    if json_path:
        _write(Path(json_path), json.dumps(figures, indent=1))
    if record:
        _write(Path(record), record_page(figures, comparison, names))
    return Evaluation(verdict["passed"] if verdict else None, figures)


def _spheres(kind: str, places: Sequence[Place], radius_per_size: float) -> list[Sphere]:
    spheres: dict[str, Sphere] = {}
    for place in places:
        try:
            name, (x, y, z, size) = str(place[0]), map(float, place[1:])
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(f"each {kind} must be a name, x, y, z and a size in mm; got {place!r}") from error
        if not (math.isfinite(x + y + z + size) and size > 0):
            raise InputError(f"{kind} {name}: its centre must be finite, and its size above 0")
        if name in spheres:
            raise InputError(f"{kind} {name}: that name is taken")
        spheres[name] = Sphere(name, (x, y, z), size * radius_per_size)
    return list(spheres.values())


def _plain(value: Any, name: str = "", *, rounding: bool) -> Any:
    """With None for what JSON cannot hold: a figure of no pixels, or the PSNR of equal images."""
    if isinstance(value, dict):
        return {key: _plain(one, key, rounding=rounding) for key, one in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(one, rounding=rounding) for one in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return rounded(value, name) if rounding and isinstance(value, float) else value


def _write(path: Path, text: str) -> None:
    with whole_file(path) as partial:
        # A file's name need not be valid text.
        partial.write_text(text, "utf-8", "backslashreplace")
