"""`markeras simulate series`: a copy of a clean series with simulated metal, and the truth to compare it with."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from markeras.ct.files.implant_mask import read_implant_mask
from markeras.ct.files.series import Series, only_series
from markeras.ct.files.slices import CtSlice
from markeras.ct.files.volumes.slices import output_suffix
from markeras.ct.output.derived import derived_series
from markeras.ct.output.dicom_derived import Derivation
from markeras.errors import InputError
from markeras.io.atomic import whole_folder
from markeras.io.nifti import is_nifti
from markeras.simulation.insertion import draw_implant, filled, in_slice_mm, scan
from markeras.simulation.scanner import EXTENDED_HU_RANGE, Scanner, helical_scanner
from markeras.simulation.scene import Scene, compose
from markeras.tomography.projectors import LANES

# Slices further apart than this are taken to have gaps between them.
_THICKEST_MM = 6.0

# Puts the implant into a batch of the series' clean slices.
_SceneOf = Callable[[np.ndarray, slice], Scene]


def simulate_series(
    source: Path,
    out: Path,
    implant: str | Path,
    *,
    material: str,
    at_mm: tuple[float, float, float] | None,
    length_mm: float | None,
    extended: bool,
    kvp: int,
    photons: float,
    seed: int,
) -> list[Path]:
    """Write the series with metal and its reference into the new folder `out`, and return their paths.

    `implant` is a mask file, or the name of a kind. That goes to the patient's coordinates `at_mm`, or else into the
    middle slice, and is cut to `length_mm` about there.
    """
    series, rng = only_series(source), np.random.default_rng(seed)
    slices, (pixel_mm, other_mm) = series.slices, series.slices[0].pixel_mm
    if not np.isclose(pixel_mm, other_mm, rtol=1e-3):
        raise InputError(f"{series.path}: simulating needs square pixels; got {pixel_mm:g} x {other_mm:g} mm")
    steps_mm = np.diff(np.unique([one.position_mm for one in slices]))
    scanner = helical_scanner(min(np.median(steps_mm), _THICKEST_MM) if len(steps_mm) else 1, kvp=kvp, photons=photons)
    if extended:
        scanner = replace(scanner, hu_range=EXTENDED_HU_RANGE)
        image = slices[0].load()
        if (most_hu := image.with_hu(np.full(slices[0].shape, EXTENDED_HU_RANGE[1])).peak_hu()) < 2 * Scanner.hu_range[
            1
        ]:
            raise InputError(f"{series.path}: its scale ends at {most_hu:g} HU, so it cannot hold an extended one")
    # The catalogue has the patient's back at the last rows.
    upright = np.s_[..., :: -1 if slices[0].orientation[4] < 0 else 1, :]
    if isinstance(implant, Path):
        scene_of = _masked(read_implant_mask(implant, series)[upright], pixel_mm, material, scanner)
    else:
        scene_of = _placed(implant, series, upright, at_mm, length_mm, scanner, rng)

    suffix = ".nii.gz" if is_nifti(series.path) else output_suffix(series.path) if series.is_volume else ""
    names = [name + suffix for name in ("metal", "reference")]
    how = f"markeras, {scanner.kvp} kVp, seed {seed}"
    with_metal = Derivation("SIM", f"Simulated metal by {how}", "SIM-METAL", "Simulated metal")
    without = Derivation("SIM reference", f"Simulated implant without its metal by {how}", "SIM-REFERENCE", "Reference")
    with (
        whole_folder(out) as partial,
        derived_series(series, partial / names[0], with_metal) as scanned,
        derived_series(series, partial / names[1], without) as reference,
        tqdm(desc="Simulating", total=len(slices), unit="slice", disable=None) as bar,
    ):
        for first in range(0, len(slices), LANES):
            batch = slice(first, first + LANES)
            images = [one.load() for one in slices[batch]]
            pixels = [image.pixels() for image in images]
            result = scan(scene_of(np.stack([one.padding_as_air() for one in pixels])[upright], batch), rng)
            for writer, stack in ((scanned, result.artifact), (reference, result.clean)):
                for index, (image, before, hu) in enumerate(zip(images, pixels, stack[upright], strict=True), first):
                    writer.write(index, image.with_hu(np.where(before.padding, before.hu, hu)))
            bar.update(len(images))
    return [out / name for name in names]


def _masked(share: np.ndarray, pixel_mm: float, material: str, scanner: Scanner) -> _SceneOf:
    return lambda clean, batch: filled(clean, pixel_mm, share[batch], material, scanner)


def _placed(
    name: str,
    series: Series,
    upright: tuple,
    at_mm: tuple[float, float, float] | None,
    length_mm: float | None,
    scanner: Scanner,
    rng: Generator,
) -> _SceneOf:
    slices, pixel_mm = series.slices, series.slices[0].pixel_mm[0]
    home, height_mm, point_mm = slices[len(slices) // 2], slices[len(slices) // 2].position_mm, None
    if at_mm:
        home, height_mm, (row, column) = _locate(np.array(at_mm), series, scanner.slice_mm)
        x_mm, y_mm = in_slice_mm(row, column, home.shape, pixel_mm)
        point_mm = (x_mm, y_mm * upright[1].step)
    parts = draw_implant(name, home.read().padding_as_air()[upright], pixel_mm, rng, point_mm)
    z_mm = np.array([one.position_mm - height_mm for one in slices])
    half_mm = np.inf if length_mm is None else length_mm / 2

    def scene_of(clean: np.ndarray, batch: slice) -> Scene:
        return compose(clean, pixel_mm, z_mm[batch], parts, scanner, rng, within_mm=(-half_mm, half_mm))

    return scene_of


def _locate(at_mm: np.ndarray, series: Series, slice_mm: float) -> tuple[CtSlice, float, np.ndarray]:
    """The slice nearest to a point of the patient, the point's position, and its row and column."""
    across, down = np.reshape(series.slices[0].orientation, (2, 3))
    normal = np.cross(across, down)
    height_mm = float(at_mm @ normal * np.sign(normal[2]))
    home = min(series.slices, key=lambda one: abs(one.position_mm - height_mm))
    index = np.array([down, across]) @ (at_mm - home.origin_mm) / home.pixel_mm
    if not (abs(home.position_mm - height_mm) <= slice_mm and (index >= 0).all() and (index < home.shape).all()):
        first, last = (np.round(one.origin_mm, 1).tolist() for one in (series.slices[0], series.slices[-1]))
        raise InputError(
            f"{series.path}: --at {at_mm.tolist()} lies outside it; its slices' corners run from {first} to {last} mm"
        )
    return home, height_mm, index
