"""`markeras simulate series`: a copy of a clean series with simulated metal, and the truth to compare it with."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from markeras.ct.files.implant_mask import read_implant_mask
from markeras.ct.files.series import only_series
from markeras.ct.output.derived import derived_series
from markeras.ct.output.dicom_derived import Derivation
from markeras.errors import InputError
from markeras.io.atomic import whole_folder
from markeras.simulation.insertion import draw_implant, fill_mask, scan_with
from markeras.simulation.scanner import Scanner
from markeras.tomography.projectors import LANES


def simulate_series(
    source: Path, out: Path, implant: str | Path, *, material: str, length_mm: float, scanner: Scanner, seed: int
) -> list[Path]:
    """Write the series with metal and its reference into the new folder `out`, and return their paths.

    `implant` is a mask file, or the name of a kind, whose section runs through `length_mm` in the series' middle.
    """
    series, rng = only_series(source), np.random.default_rng(seed)
    slices, (pixel_mm, other_mm) = series.slices, series.slices[0].pixel_mm
    if not np.isclose(pixel_mm, other_mm, rtol=1e-3):
        raise InputError(f"{series.path}: simulating needs square pixels; got {pixel_mm:g} x {other_mm:g} mm")
    if isinstance(implant, Path):
        parts = [fill_mask(mask, pixel_mm, material) for mask in read_implant_mask(implant, series)]
    else:
        middle = slices[len(slices) // 2]
        section = draw_implant(implant, middle.read().padding_as_air(), pixel_mm, rng)
        parts = [section if abs(one.position_mm - middle.position_mm) <= length_mm / 2 else [] for one in slices]

    names = [name + ".nii.gz" * series.is_nifti for name in ("metal", "reference")]
    how = f"markeras, {scanner.kvp} kVp, seed {seed}"
    with_metal = Derivation("SIM", f"Simulated metal by {how}", "SIM-METAL", "Simulated metal")
    without = Derivation("SIM reference", f"Simulated implant without its metal by {how}", "SIM-REFERENCE", "Reference")
    with (
        whole_folder(out) as partial,
        derived_series(series, partial / names[0], with_metal) as scanned,
        derived_series(series, partial / names[1], without) as reference,
        tqdm(desc="Simulating", total=len(slices), unit="slice", disable=None) as bar,
    ):
        for index in (index for index, own in enumerate(parts) if not own):
            image = slices[index].load()
            scanned.write(index, image)
            reference.write(index, image)
            bar.update()
        chosen = [index for index, own in enumerate(parts) if own]
        for batch in (chosen[first : first + LANES] for first in range(0, len(chosen), LANES)):
            images = [slices[index].load() for index in batch]
            pixels = [image.pixels() for image in images]
            clean = [one.padding_as_air() for one in pixels]
            result = scan_with(clean, pixel_mm, [parts[index] for index in batch], scanner, rng)
            for writer, stack in ((scanned, result.artifact), (reference, result.clean)):
                for index, image, before, hu in zip(batch, images, pixels, stack, strict=True):
                    writer.write(index, image.with_hu(np.where(before.padding, before.hu, hu)))
            bar.update(len(batch))
    return [out / name for name in names]
