"""The results in words, for the terminal and for the record alike."""

from collections.abc import Iterator
from typing import Any

from markeras.ct.commissioning.listing import COLUMNS, by_name


def table(result: dict[str, Any]) -> Iterator[str]:
    """The figures, and the verdict if there is one, as lines of text."""
    alignment = result["alignment"]
    if alignment["resampled"]:
        yield f"Reference resampled: shift {alignment['shift_mm']} mm, turn {alignment['rotation_degrees']} degrees"
    else:
        yield "Reference compared pixel by pixel: the same grid, and no motion found"
    low, high = result["window_hu"]
    yield f"Slices scored: {result['slices_scored']}. PSNR and SSIM in the window {low:g} to {high:g} HU."
    columns = figure_columns(result)
    yield f"{'':38}" + "".join(f"{name:>13}" for name in columns)
    for row in columns["corrected"]:
        yield f"{row:38}" + "".join(f"{cell(column, row):>13}" for column in columns.values())
    yield from remarks(result)
    if result["calibration"]:
        yield calibration_used(result)
    if verdict := result["verdict"]:
        yield ""
        for check in verdict["checks"]:
            name = check["figure"] + (" (change)" if check["kind"] == "change" else "")
            yield f"{name:44}{measured(check):>10}  {tolerance(check):22}{check['result']}"
        yield f"{'PASS' if verdict['passed'] else 'FAIL'}: {summary(verdict)}"


def figure_columns(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    columns = {name: by_name(result[name]) for name in COLUMNS if name in result}
    return columns | ({"change": result["changes"]} if "changes" in result else {})


def cell(column: dict[str, Any], row: str) -> str:
    return "-" if (value := column.get(row, "")) is None else str(value)


def measured(check: dict[str, Any]) -> str:
    if check["value"] is None:
        return "-" if check["result"] == "not measured" else "infinite"
    return str(check["value"])


def tolerance(check: dict[str, Any]) -> str:
    low, high = check["min"], check["max"]
    if low is None or high is None:
        return f"at most {high:.10g}" if low is None else f"at least {low:.10g}"
    return f"{low:.10g} to {high:.10g}"


def summary(verdict: dict[str, Any]) -> str:
    results = [check["result"] for check in verdict["checks"]]
    met, unmeasured = results.count("pass"), results.count("not measured")
    text = f"The correction meets {met} of the {len(results)} tolerances."
    if len(results) == 1:
        text = f"The correction {'meets' if met else 'does not meet'} the one tolerance."
    return text + (" A figure that could not be measured does not pass." if unmeasured else "")


def remarks(result: dict[str, Any]) -> Iterator[str]:
    """What a reader must know beside the figures."""
    if hidden := result["alignment"]["undetermined"]:
        yield f"The phantom does not show a {' or a '.join(hidden)}, so the alignment makes none of its own."
    if not result["corrected"]["metal"]["pixels"]:
        yield "The corrected series holds no metal that the reference lacks."
    for name, implant in result["corrected"]["implants"].items():
        if implant["diameter_mm"] is None:
            yield f"No whole piece of metal was found at the place given for {name}."
        elif implant["clipped"]:
            yield f"The values of {name} reach the top of the HU scale, which makes it look wider than it is."
    if (changes := result.get("changes")) is None:
        return
    if not changes["pixels_changed"]:
        yield "The corrected series equals the baseline in every pixel."
        return
    yield (
        f"The corrected series differs from the baseline in {changes['pixels_changed']} of its pixels, by up to "
        f"{changes['largest_change_hu']:g} HU. The RMS difference in the body is {changes['rms_change_hu']:g} HU."
    )
    if result["verdict"] and all(check["kind"] != "change" for check in result["verdict"]["checks"]):
        yield "The tolerances set no limit on changes, so this difference has no part in the verdict."


def calibration_used(result: dict[str, Any]) -> str:
    if not (own := result["calibration"]):
        return (
            "Water-equivalent paths use a generic calibration, and not this scanner's: relative stopping power is 0 at "
            "-1000 HU, 1 at 0 HU and 1.5 at 1000 HU."
        )
    hu, values = own["columns"]
    return (
        f"Water-equivalent paths use '{values}' against '{hu}' in {own['file']}: "
        f"{len(own['hu'])} points from {own['hu'][0]:g} to {own['hu'][-1]:g} HU."
    )
