"""A structure set that comes after its series has gone is linked to the images that went, and follows them."""

from pathlib import Path

from markeras.ct.files.series import Series, find_series
from markeras.ct.output.dicom_derived import Derivation, DerivedDicom
from markeras.ct.reduce_files import EVIDENCE
from markeras.ct.report.evidence import Pictures, read_record
from markeras.ct.structures.found import Structure
from markeras.ct.structures.relinking import write_relinked
from markeras.errors import InputError
from markeras.io.atomic import whole_file
from markeras.io.dicom_file import code, open_dicom
from markeras.node.arrivals import Identity
from markeras.node.holds import absent_images
from markeras.node.job import OVERRIDE, Job, Stage, log
from markeras.node.spool import Spool


def add_late_set(path: Path, identity: Identity, job: Job, stacks: list[Series], spool: Spool) -> None:
    """Put a copy beside the corrected images of each of `stacks`, to be sent, or else note why not."""
    try:
        absent = absent_images(path, find_series(job.received).series)
        if absent and not (job.folder / OVERRIDE).exists():
            raise InputError(f"it names {absent} images that are NOT in the forwarded series")
        for result, structures in [_result_of(stack, job) for stack in stacks]:
            if not (copy := result.folder / f"RS-{path.name}").exists():
                with whole_file(copy, durable=True) as partial:
                    write_relinked(path, result, partial, structures)
    except InputError as error:
        note = f"late structure set {identity.instance_uid} is kept, but not forwarded: {error}"
        spool.advance(job, job.arrivals, job.state.stage, notes=[*job.state.notes, note])
        log.warning("%s: %s", job.folder, note)
    else:
        spool.advance(job, job.arrivals, Stage.SENDING)
        log.info("%s: structure set %s came after its series, and follows it", job.folder, identity.instance_uid)


def _result_of(stack: Series, job: Job) -> tuple[DerivedDicom, list[Structure]]:
    """The corrected series that was made from exactly these slices, with the UIDs and structures that it was given."""
    sources = [(one.path.name, one.frame) for one in stack.slices]
    for folder in job.corrected.glob(f"{EVIDENCE}/*"):
        record = read_record(folder)
        if record and [(one["source"], one["frame"]) for one in record["slices"]] == sources:
            result = DerivedDicom(stack, job.corrected / folder.name, Derivation("MAR", "", "", ""))
            headers = (open_dicom(result.path(index), header_only=True) for index in range(len(sources)))
            result.series_uid = record["series_uid"]
            result.instance_uids = [code(header, "SOPInstanceUID") for header in headers]
            with Pictures(folder, record) as pictures:
                return result, pictures.structures()
    raise InputError("no forwarded series has all of the images that it was drawn on")
