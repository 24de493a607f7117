"""Which series of the spool a structure set was drawn on."""

from contextlib import suppress

from markeras.ct.files.dicom_slices import CT_CLASSES
from markeras.ct.files.series import Series, find_series
from markeras.ct.structures.relinking import StructureSet
from markeras.errors import InputError
from markeras.io.dicom_file import code, open_dicom
from markeras.node.job import Job


class NotYetError(Exception):
    """No series that is here fits the set, but one may come."""


def owners_of(structures: StructureSet, jobs: list[Job]) -> list[tuple[Job, list[Series]]]:
    """The series that a set goes with, each with those of its stacks that it was drawn on.

    Raises NotYetError if it should wait, and InputError if it can never be given to one.
    """
    if not structures.patient_id:
        jobs = [job for job in jobs if _is_in_frame(job, structures.frame_of_reference_uids)]
    stacks = {job: find_series(job.received).series for job in jobs if job.received.exists()}
    try:
        chosen = structures.drawn_on([stack for own in stacks.values() for stack in own])
    except InputError as error:
        if any(_fits(structures, stack) for own in stacks.values() for stack in own):
            raise  # it fits several, and more series will not change that
        raise NotYetError(str(error)) from error
    slices = [one for stack in chosen for one in stack.dicom_slices]
    holds_its_images = not structures.image_uids.isdisjoint(one.instance_uid for one in slices)
    # Of several series that it names, the one that it was drawn on may be the one that has yet to come.
    if not (chosen and (holds_its_images or structures.series_uids <= {one.series_uid for one in slices})):
        raise NotYetError("it fits none that is here")
    owned = {job: [stack for stack in own if any(stack is one for one in chosen)] for job, own in stacks.items()}
    return [(job, own) for job, own in owned.items() if own]


def _fits(structures: StructureSet, stack: Series) -> bool:
    with suppress(InputError):
        return bool(structures.drawn_on([stack]))
    return False


def _is_in_frame(job: Job, frame_of_reference_uids: frozenset[str]) -> bool:
    """From one header, because looking through every series of the spool would take minutes."""
    for path in job.received.glob("[!.]*"):
        with suppress(InputError):
            header = open_dicom(path, header_only=True)
            if code(header, "SOPClassUID") in CT_CLASSES:
                return code(header, "FrameOfReferenceUID") in frame_of_reference_uids
    return False
