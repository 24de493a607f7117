"""The CT functions of `markeras` that read and write files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from markeras.ct.api import checked_slices
from markeras.ct.correction.corrector import Corrector
from markeras.ct.files.series import only_series
from markeras.ct.marks import Marked
from markeras.ct.reduce_files import Reduction, Written, reduce_files
from markeras.errors import InputError
from markeras.io.dicom_new import write_new_series
from markeras.io.paths import existing


@dataclass(frozen=True, eq=False)
class CtSeries:
    """A series in memory. `read_series` describes each field."""

    hu: np.ndarray = field(repr=False)
    padding: np.ndarray = field(repr=False)
    pixel_mm: tuple[float, float]
    slice_mm: float | None
    positions_mm: np.ndarray = field(repr=False)
    patient_id: str
    description: str


def read_series(source: Path | str) -> CtSeries:
    """Read one CT series, with its slices in order towards the head, whatever their files are called.

    Parameters
    ----------
    source : str or Path
        A DICOM or NIfTI file, or a folder tree that holds exactly one series.

    Returns
    -------
    CtSeries
        `hu` is float32 [slices, rows, columns], and `padding` marks its pixels outside the scanner's field of view.
        `pixel_mm` is the spacing of the rows and of the columns. `positions_mm` has each slice's position, and
        `slice_mm` is the median step between them, or None for one slice. It also has the `patient_id` and the
        `description`.

    Examples
    --------
    >>> files = markeras.write_series("air", np.full((3, 16, 16), -1000), 0.5, slice_mm=2)
    >>> series = markeras.read_series("air")
    >>> series.hu.shape, series.pixel_mm, series.slice_mm
    ((3, 16, 16), (0.5, 0.5), 2.0)
    """
    series = only_series(existing(source))
    first = series.slices[0]
    if (phases := len({one.phase for one in series.slices})) > 1:
        raise InputError(f"{source}: holds {phases} volumes; give a file with only one")
    hu = np.empty((len(series.slices), *first.shape), np.float32)
    padding = np.empty(hu.shape, bool)
    for index, one in enumerate(series.slices):
        pixels = one.read()
        hu[index], padding[index] = pixels.hu, pixels.padding
    positions_mm = np.array([one.position_mm for one in series.slices])
    slice_mm = float(np.median(np.diff(positions_mm))) if len(hu) > 1 else None
    return CtSeries(hu, padding, first.pixel_mm, slice_mm, positions_mm, first.patient_id, series.description)


def write_series(
    folder: Path | str,
    hu: ArrayLike,
    pixel_mm: float | Sequence[float],
    *,
    slice_mm: float | None = None,
    patient_id: str = "PHANTOM",
    description: str = "markeras",
) -> list[Path]:
    """Write HU as a new axial DICOM series, in a study of its own and centred on the origin.

    To correct a patient's series for a planning system, use `reduce_folder`, which keeps its study and its position.

    Parameters
    ----------
    folder : str or Path
        Where the files go. It must be missing or empty.
    hu : array_like
        One slice, or [slices, rows, columns]. Columns run to the patient's left, rows to the back and slices to the
        head. Values are rounded, and saturate at -32768 and 32767.
    pixel_mm : float or pair of float
        One size, or the spacing of the rows and of the columns.
    slice_mm : float, optional
        The distance between slices. One slice needs none, and is then 1 mm thick.
    patient_id : str, optional
        The PatientID, by which training tells patients apart.
    description : str, optional
        The SeriesDescription.

    Returns
    -------
    list of Path
        A file for each slice.

    Examples
    --------
    >>> hu, pixel_mm = markeras.pelvis_phantom(64)
    >>> [file.name for file in markeras.write_series("phantom", [hu, hu], pixel_mm, slice_mm=3)]
    ['CT00001.dcm', 'CT00002.dcm']
    """
    given, spacing_mm = checked_slices(hu, pixel_mm, slice_mm)
    stack = given.reshape(-1, *given.shape[-2:])
    if slice_mm is None and len(stack) > 1:
        raise InputError(f"slice_mm must be given for a series of {len(stack)} slices")
    try:
        return write_new_series(
            Path(folder),
            stack,
            pixel_mm=spacing_mm,
            slice_mm=slice_mm or 1.0,
            patient_id=patient_id,
            description=description,
        )
    except FileExistsError as error:
        raise InputError(str(error)) from error


def reduce_folder(
    source: Path | str,
    out: Path | str,
    *,
    method: str = "unet",
    model: Path | str | None = None,
    allow_corrected: bool = False,
    save_mask: bool = False,
    metal: Path | str | Sequence[Path | str] = (),
    protect: Path | str | Sequence[Path | str] = (),
    notify: Callable[[Written | str], None] = lambda event: None,
) -> Reduction:
    """Correct every CT series in a folder, and write new series and a report, as `markeras reduce` does.

    A series that cannot be corrected raises nothing, and is listed in the result's `refused`. Call it again to finish
    an interrupted job.

    Parameters
    ----------
    source : str or Path
        A DICOM or NIfTI file, or a folder tree.
    out : str or Path
        The folder for the corrected series and the report.
    method : {"unet", "rl-arcnn", "nmar", "li"}, optional
        One of two networks, or of two classical methods.
    model : str or Path, optional
        A model file or a training run's folder, in place of the shipped weights.
    allow_corrected : bool, optional
        Also take series that markeras or the scanner's own MAR has already corrected.
    save_mask : bool, optional
        Also save each series' metal mask, and its expected error if the model gives one, under `markeras-evidence`.
    metal : str or Path, or a list of them, optional
        What to treat as metal, however faint it is. Each is a mask file, or the name of a contour in `source`.
    protect : str or Path, or a list of them, optional
        What must keep its values, given in the same way.
    notify : callable, optional
        Called with each entry of `written` and of `refused` as soon as it is known.

    Returns
    -------
    Reduction
        `written` has an entry for each series, with its `path` and its `record` of figures. `refused` has a line for
        each series that was left out, with the cause, and `not_ct` for each other file. `report` is the HTML page.

    Examples
    --------
    >>> hu, pixel_mm = markeras.pelvis_phantom(64)
    >>> files = markeras.write_series("export", markeras.add_metal(hu, pixel_mm, "hip").artifact, pixel_mm)
    >>> result = markeras.reduce_folder("export", "corrected")
    >>> [series.record["slices_changed"] for series in result.written], result.refused
    ([1], [])
    """
    return reduce_files(
        existing(source),
        Path(out),
        Corrector(method, model),
        allow_corrected=allow_corrected,
        save_mask=save_mask,
        marked=Marked(*(tuple(map(str, [one] if isinstance(one, str | Path) else one)) for one in (metal, protect))),
        progress=True,
        notify=notify,
    )
