"""`markeras reduce`: every CT series under a folder becomes a corrected series, with a report."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from tqdm import tqdm

from markeras import __version__
from markeras.ct.correction.corrector import Corrector
from markeras.ct.files.dicom_labels import CORRECTED_BY_MARKERAS
from markeras.ct.files.series import Series, Survey, find_series, gaps
from markeras.ct.marks import Marked
from markeras.ct.output.derived import DerivedVolume, derived_series
from markeras.ct.output.dicom_derived import Derivation, DerivedDicom
from markeras.ct.output.metal_mask import write_on_grid
from markeras.ct.output.naming import OUTPUT_NAME, output_name
from markeras.ct.report import evidence, overview
from markeras.ct.report.identity import series_fields, slice_fields
from markeras.ct.report.recording import Recorder
from markeras.ct.streaming import Marks, corrected_slices
from markeras.ct.structures.found import Structure
from markeras.ct.structures.new_set import write_new_set
from markeras.ct.structures.relinking import StructureSet, write_relinked
from markeras.errors import InputError, blaming
from markeras.io.atomic import PARTIAL_PREFIX, claimed, whole_folder

EVIDENCE = "markeras-evidence"


@dataclass(frozen=True)
class Written:
    path: Path  # the series' folder, or a volume's file
    record: dict[str, Any]
    earlier: bool  # an earlier run had finished it


@dataclass
class Reduction:
    report: Path
    written: list[Written] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # one line each, naming a file and the cause
    not_ct: list[str] = field(default_factory=list)


def reduce_files(
    source: Path,
    out: Path,
    corrector: Corrector,
    *,
    allow_corrected: bool = False,
    save_mask: bool = False,
    marked: Marked = Marked(),  # noqa: B008
    progress: bool = False,
    notify: Callable[[Written | str], None] = lambda event: None,
) -> Reduction:
    """Correct each series under `source` that `out` does not hold yet. `notify` hears of each result and refusal."""
    home, masks = out.resolve(), [path.resolve() for path in marked.files()]

    def is_no_input(folder: Path, name: str) -> bool:
        named = name in (EVIDENCE, overview.HTML, overview.JSON) or OUTPUT_NAME.fullmatch(name)
        return bool(named and folder.resolve() == home) or bool(masks and (folder / name).resolve() in masks)

    survey = find_series(source, skip=is_no_input, progress=progress)
    if not (survey.series or survey.refused):
        raise InputError(survey.why_empty(source))
    if masks and (count := len({series.slices[0].patient_id for series in survey.series})) > 1:
        raise InputError(f"{source}: holds {count} patients, but a mask file is for one; give only that patient")
    result = Reduction(out / overview.HTML, [], survey.refused, survey.not_ct)
    structure_sets = _structure_sets(survey)
    for line in result.refused:
        notify(line)
    with claimed(out / EVIDENCE):
        _clear_what_a_kill_left(out)
        for series in survey.series:
            try:
                if series.corrected_by and not allow_corrected:
                    raise InputError(
                        f"{series.path}: already corrected by {series.corrected_by}; --allow-corrected overrides this"
                    )
                written = _reduce_once(series, structure_sets[series.slices[0]], out, corrector, marked, progress)
                if save_mask:
                    _save_mask(series, written)
                result.written.append(written)
                notify(written)
            except (InputError, OSError) as error:
                line = _gone([*(one.path for one in series.slices), *structure_sets[series.slices[0]]])
                if isinstance(error, OSError) and not line:
                    # A full disk would fail every other series too, and its error names no file.
                    raise OSError(error.errno, error.strerror, error.filename or str(out)) from error
                result.refused.append(line or str(error))
                notify(result.refused[-1])
        overview.write_report(out, _finished(out), result.refused, result.not_ct)
    return result


def _gone(sources: list[Path]) -> str:
    """The refusal of a series with a file that can no longer be opened, if it has one."""
    for path in dict.fromkeys(sources):
        try:
            path.open("rb").close()
        except OSError as error:
            return f"{path}: moved, removed or locked during the run ({error.strerror}); put it back and run again"
    return ""


def _clear_what_a_kill_left(out: Path) -> None:
    for left in (*out.glob(f"{PARTIAL_PREFIX}*"), *(out / EVIDENCE).glob(f"{PARTIAL_PREFIX}*")):
        if OUTPUT_NAME.fullmatch(left.name):
            shutil.rmtree(left) if left.is_dir() else left.unlink()


def _structure_sets(survey: Survey) -> dict[Any, list[Path]]:
    """The structure sets of each series, by its first slice. Those that belong to none are noted in `survey`."""
    paths, seen = defaultdict(list), set()
    for path in survey.structure_sets:
        try:
            owners = StructureSet.read(path).drawn_on(survey.series)
            with blaming(path, "cannot be read"):
                content = hashlib.sha256(path.read_bytes()).digest()
        except InputError as error:
            survey.refused.append(str(error))
            continue
        if not owners:
            survey.not_ct.append(f"{path}: a structure set for none of these series")
        elif content not in seen:
            seen.add(content)
            for series in owners:
                paths[series.slices[0]].append(path)
    return paths


def _finished(out: Path) -> dict[Path, dict[str, Any]]:
    """Earlier runs into the same folder stay in its report."""
    folders = sorted(folder for folder in (out / EVIDENCE).iterdir() if (out / folder.name).exists())
    return {folder: record for folder in folders if (record := evidence.read_record(folder))}


def _reduce_once(
    series: Series, structure_sets: list[Path], out: Path, corrector: Corrector, marked: Marked, progress: bool
) -> Written:
    name = output_name(series, structure_sets, corrector, marked)
    path, folder = out / name, out / EVIDENCE / name
    if path.exists():
        record = evidence.read_record(folder)
        if record is None or (path.is_dir() and len(list(path.glob("CT*.dcm"))) != len(series.slices)):
            raise InputError(f"{path}: files of this earlier result are missing; remove it and run again")
        return Written(path, record | {"gaps": gaps(series)}, earlier=True)
    marks = marked.on(series, structure_sets)
    shutil.rmtree(folder, ignore_errors=True)
    weights = f", weights SHA-256 {corrector.weights_sha256}" if corrector.weights_sha256 else ""
    overruled = ", with regions marked by the user" if marked else ""
    derivation = Derivation(
        prefix="MAR",
        description=f"{CORRECTED_BY_MARKERAS} {__version__}, method {corrector.method}{weights}{overruled}",
        code=f"MAR-{corrector.method.upper()}",
        meaning=f"{corrector.method} {(corrector.weights_sha256 or '')[:48]}".strip(),
        reduces_metal=True,
    )
    # The evidence lands first, so that a series never lacks it.
    with derived_series(series, path, derivation) as writer, whole_folder(folder) as partial:
        with evidence.Pictures(partial) as pictures:
            found = _correct(series, corrector, marks, writer.write, pictures, progress)
            structures = pictures.structures()
        record = _record(series, corrector, found, _output_numbers(series, writer))
        record |= {"output": name, "marked_as_metal": list(marked.metal), "protected": list(marked.protect)}
        record |= {"source_series_uid": None, "series_uid": None, "structure_sets": []}
        if isinstance(writer, DerivedDicom):
            record |= {"source_series_uid": writer.sources[0].series_uid, "series_uid": writer.series_uid}
            record["structure_sets"] = _write_sets(structure_sets, structures, writer)
        evidence.write_record(partial, record)
    return Written(path, record, earlier=False)


def _write_sets(sources: list[Path], structures: list[Structure], writer: DerivedDicom) -> list[str]:
    """Each of the series' own sets gets the structures. If it has none, they get a new one."""
    names = [f"RS{number + 1}.dcm" for number in range(len(sources) or bool(structures))]
    for source, name in zip(sources, names, strict=False):
        write_relinked(source, writer, writer.folder / name, structures)
    if names and not sources:
        write_new_set(structures, writer, writer.folder / names[0])
    return names


def _correct(
    series: Series,
    corrector: Corrector,
    marks: Marks,
    write: Callable[..., None],
    pictures: evidence.Pictures,
    progress: bool,
) -> evidence.Record:
    """Write every slice and its picture, and return what was found and changed."""
    recorder = Recorder(series.slices, pictures, with_structures=not series.is_volume)
    with closing(corrected_slices(series.slices, corrector, marks)) as outcomes:
        options: dict[str, Any] = {"unit": "slice", "leave": False, "delay": 0.5, "disable": None if progress else True}
        for outcome in tqdm(outcomes, "Correcting", len(series.slices), **options):
            write(outcome.index, outcome.after)
            recorder.add(outcome)
    return recorder.finish()


def _output_numbers(series: Series, writer: DerivedDicom | DerivedVolume) -> list[int | None]:
    """Each new slice's InstanceNumber, which is the one that a planning system shows."""
    if isinstance(writer, DerivedVolume):
        return [None] * len(series.slices)
    return [int(one.instance_number) if writer.keeps_numbers else at + 1 for at, one in enumerate(writer.sources)]


def _record(series: Series, corrector: Corrector, found: evidence.Record, numbers: list[int | None]) -> evidence.Record:
    first = series.slices[0]
    return {
        "version": evidence.VERSION,
        "input": str(first.path.parent if first.frame is None and len(series.slices) > 1 else first.path),
        "patient_id": first.patient_id,
        **series_fields(series),
        "number": series.number,
        "description": series.description,
        "part": series.part,
        "corrected_by": series.corrected_by,
        "method": corrector.method,
        "weights_sha256": corrector.weights_sha256,
        "markeras": __version__,
        "written": datetime.now().astimezone().isoformat(timespec="seconds"),
        "shape": first.shape,
        "pixel_mm": first.pixel_mm,
        "gaps": gaps(series),
        **found,
        "slices": [
            {"source": where.path.name, "frame": where.frame, "position_mm": round(where.position_mm, 3)}
            | slice_fields(where)
            | {"output_image": number, **figures}
            for where, number, figures in zip(series.slices, numbers, found["slices"], strict=True)
        ],
    }


def _save_mask(series: Series, written: Written) -> None:
    folder = written.path.parent / EVIDENCE / written.path.name
    with evidence.Pictures(folder, written.record) as pictures:
        write_on_grid(series, pictures.metal, "u1", folder / "metal-mask")
        if written.record.get("uncertain_above_hu") is not None:
            write_on_grid(series, pictures.error_hu, evidence.ERROR_TYPE, folder / "expected-error")
