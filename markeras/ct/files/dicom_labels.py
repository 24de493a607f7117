"""What a header says of its pixels: whether they are HU, and whether their metal has been corrected."""

import math
import re
import sys
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset

from markeras.ct.files.dicom_frames import multi_energy_kinds
from markeras.ct.files.slices import DamagedError
from markeras.errors import InputError
from markeras.io.dicom_file import code, element, numbers, tag, text, word

CORRECTED_BY_MARKERAS = "Metal artifact reduction by markeras"
# Siemens iMAR, Philips O-MAR, Canon SEMAR, GE Smart MAR and MARS, Fujifilm HiMAR, United Imaging's plain MAR.
_SCANNER_MAR = re.compile(
    r"(?<![a-z])((i|o-|se|hi|smart ?)mar|(?-i:O?MAR|GSI.*MARS))(?![a-z])|metal art[ie]fact red", re.IGNORECASE
)
_NOT_MAR = re.compile(
    r"(?<![a-z])(no|non|not|without|w/?o|ohne|sans|sin|pre|before)[ _-]*[a-z]{0,2}-?mar(?![a-z])"
    r"|mar[ _:=-]*(off|no|none)(?![a-z])|\d[ _./-]*mar[ _./-]*\d|mar[ _./-]*(\d\d?,? )?(19|20)\d\d",
    re.IGNORECASE,
)


def check_hu(path: Path, header: Dataset, kinds: list[str]) -> None:
    unit = code(header, "RescaleType").upper()
    mapped = [
        item.get("CodeValue", "")
        for mapping in (
            header.RealWorldValueMappingSequence if element(header, "RealWorldValueMappingSequence") else []
        )
        for item in mapping.get("MeasurementUnitsCodeSequence") or []
    ]
    slope, intercept = numbers(header, "RescaleSlope"), numbers(header, "RescaleIntercept")
    cause = ""
    if mapped and not any("hnsf" in name or name == "HU" for name in mapped):
        cause = f"their unit is {mapped[0]}"
    elif unit in ("", "US") and (maps := [kind for kind in multi_energy_kinds(header) if kind != "VMI"]):
        cause = f"it is a {maps[0]} image with no stated unit; export the conventional or monoenergetic series"
    elif not (unit in ("", "HU") or unit.startswith("HOUNSFIELD") or (unit == "US" and _habit_only(header, kinds))):
        cause = f"RescaleType is {unit}"
    elif word(header, "SamplesPerPixel") not in (1, None) or word(header, "BitsAllocated") != 16:
        cause = "the pixels are not 16-bit grey values"
    elif not (slope and intercept and slope[0] and math.isfinite(slope[0] + intercept[0])):
        raise DamagedError(f"{path}: the values are not HU: there is no usable RescaleSlope and RescaleIntercept")
    elif intercept[0] >= 0 and slope[0] > 0 and word(header, "PixelRepresentation") != 1:
        cause = f"unsigned pixels with RescaleIntercept {intercept[0]:g} cannot hold air"
    if cause:
        raise InputError(f"{path}: the values are not HU: {cause}")


def _habit_only(header: Dataset, kinds: list[str]) -> bool:
    """Some scanners call the unit US, unspecified, on original images, which must be HU. GDCM and ITK always do."""
    by_gdcm = code(header.file_meta, "ImplementationVersionName").startswith("GDCM")
    return kinds[:1] != ["DERIVED"] or (by_gdcm and kinds[2:] in ([], ["AXIAL"]))


def corrected_by(header: Dataset) -> str:
    derivation = text(header, "DerivationDescription")
    if derivation and CORRECTED_BY_MARKERAS in derivation:
        return "markeras"
    if tag("MetalArtifactReductionSequence") in header and any(
        code(item, "MetalArtifactReductionApplied") == "YES" for item in header.MetalArtifactReductionSequence
    ):
        return "the scanner or another program (MetalArtifactReductionApplied is YES)"
    for keyword in ("ImageType", "SeriesDescription", "ConvolutionKernel", "ImageComments", "DerivationDescription"):
        value = text(header, keyword)
        if _names_mar(value):
            return sys.intern(f"the scanner ({keyword} is {value!r})")
    return ""


@lru_cache(maxsize=256)
def _names_mar(value: str) -> bool:
    return bool(_SCANNER_MAR.search(_NOT_MAR.sub(" ", value)))
