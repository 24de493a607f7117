"""What a reviewer should know about a corrected series, and what to check, in sentences."""

import math

from markeras.constants import METAL_HU
from markeras.ct.report import wording
from markeras.ct.report.evidence import Record
from markeras.ct.structures.found import UNCERTAIN_NAME
from markeras.ct.structures.implants import CONTRAST_NAME, CONTRAST_PEAK_HU, SMALL_MM, SMALL_NAME

# A lesser tilt cannot be seen in the pictures.
_LEAST_TILT_DEGREES = 1.0


def was_corrected(record: Record) -> bool:
    return bool(record["slices_changed"] or record["slices_with_metal"])


def most(record: Record, figure: str) -> int:
    """The index of the slice in which a figure is greatest."""
    return max(range(len(record["slices"])), key=lambda index: record["slices"][index][figure])


def warnings(record: Record) -> dict[str, str]:
    """What is unusual about this series, each with what follows from it."""
    lines = {}
    if record["gaps"]:
        lines[f"Slices are missing {', '.join(record['gaps'])}."] = "Export the series again if the scan has them."
    if record["corrected_by"]:
        lines[f"The source had already been corrected by {record['corrected_by']}."] = (
            "The pictures marked as before show that correction, and not the plain scan."
        )
    if any(one["possible_contrast"] for one in record["implants"] or []):
        lines[f"What is outlined as {CONTRAST_NAME} may be contrast and not metal."] = (
            f"The values stay under {CONTRAST_PEAK_HU:,.0f} HU without being clipped, as those of undiluted contrast "
            "and tooth enamel do, while thick metal reads higher. Check the patient's history before you override the "
            "density."
        )
    if record["orientation"] is None:
        lines["The corrected series is no longer as it was written."] = (
            "Its evidence holds no orientation, so the pictures have no side marks. Left and right may be swapped."
        )
    return lines


def checks(record: Record) -> list[str]:
    if not was_corrected(record):
        return [
            "No metal was found, and no value was changed. If the patient has an implant, check whether it stays "
            f"under {METAL_HU:,.0f} HU or lies outside the scan. The option --metal marks a fainter one."
        ]
    return [*_on_the_change(record), _on_trust(record), *_on_the_metal(record)]


def notes(record: Record) -> list[str]:
    """How to read the pictures."""
    lines = []
    if record["version"] == 1:
        lines.append(
            "An earlier release wrote this series, and kept its pictures in whole HU up to 32,767. The values that "
            "this page reads out are rounded in that way."
        )
    if record["orientation"]:
        tilt = math.degrees(math.asin(min(math.hypot(record["orientation"][2], record["orientation"][5]), 1)))
        if tilt >= _LEAST_TILT_DEGREES:
            lines.append(f"The slices are tilted by {tilt:.0f} degrees, and the three views follow them.")
    return lines


def _on_the_change(record: Record) -> list[str]:
    if not record["slices_changed"]:
        return ["Metal was found, but no value was changed."]
    index = most(record, "mean_abs_change_hu")
    return [
        "Compare the anatomy before and after, above all beside and between implants. A correction can blur or remove "
        f"bone, gas and small markers there. The change is greatest in {wording.image(record, index)}, where the body "
        f"changed by {record['slices'][index]['mean_abs_change_hu']:.1f} HU on average."
    ]


def _on_trust(record: Record) -> str:
    if record["uncertain_above_hu"] is None:
        return (
            f"There is no uncertain region, and no {UNCERTAIN_NAME} contour, because this method and its weights do "
            "not estimate their own error. That does not mean that every value is right. Look for remaining streaks "
            "yourself."
        )
    above = f"the network expects an error above {record['uncertain_above_hu']} HU"
    if not (slices := sum(one["uncertain_pixels"] > 0 for one in record["slices"])):
        return f"The uncertain region, where {above}, is empty. That is an estimate, so look for remaining streaks."
    return (
        f"Do not rely on the values in the uncertain region, where {above}. It lies in "
        f"{wording.count(slices, 'slice')}, and is largest in {wording.image(record, most(record, 'uncertain_pixels'))}"
        ". If a beam crosses it or a target lies in it, consider overriding its density."
    )


def _on_the_metal(record: Record) -> list[str]:
    lines = ["Check that the outlined objects are the implants that the patient is known to have, and no others."]
    if {one["length_mm"] < SMALL_MM for one in record["implants"] or []} == {True, False}:
        lines.append(
            "A small object near a larger one may be the tip of a streak that was kept, and not a seed or a clip. Look "
            "at each in the three views."
        )
    if not record["metal_at_true_size"]:
        lines.append(
            "The outline is wider than the metal, because it includes the bright bloom around it. The volumes and "
            "lengths are too large for the same reason. Take an implant's size from its maker's data."
        )
    if names := _names(record, "clipped"):
        lines.append(
            f"The HU scale clips {names}, so the values there give neither the material nor its density. Override the "
            "density in the planning system."
        )
        if record["contrast_agent"]:
            lines.append(
                f"The header names a contrast agent ({record['contrast_agent']}). Where the scale clips, undiluted "
                "contrast reads the same as metal, so check whether a clipped object follows a vessel or the gut."
            )
    return lines


def _names(record: Record, flag: str) -> str:
    names = [one["name"] for one in record["implants"] or [] if one[flag]]
    words = [name for name in names if name != SMALL_NAME]
    if small := names.count(SMALL_NAME):
        words.append(f"{small} of the small objects")
    return wording.listing(words) if words else ""
