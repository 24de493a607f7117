"""The evidence that a series is not whole."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from markeras.ct.files.series import Series, find_series, gaps
from markeras.ct.structures.contours import contours, image_uids, some_points
from markeras.ct.structures.relinking import referenced_series
from markeras.errors import InputError, blaming
from markeras.io.dicom_file import code, open_dicom
from markeras.node.job import Job
from markeras.node.spool import Spool

# Contours are often written with one decimal, and are rounded once more here.
_ROUNDING_MM = 0.2


def reasons_to_hold(job: Job, spool: Spool) -> list[str]:
    with spool.lock:
        reasons = [*_unfinished_transfers(job), *_split_between_patients(job, spool)]
    survey = find_series(job.received)
    reasons += [f"slices are missing {gap}" for series in survey.series for gap in gaps(series)]
    for path in survey.structure_sets if survey.series else []:
        try:
            if absent := absent_images(path, survey.series):
                reasons.append(f"its structure set names {absent} images that have not come")
        except InputError:  # the correction names it
            continue
    return list(dict.fromkeys(reasons))


def _unfinished_transfers(job: Job) -> Iterator[str]:
    here = {one.number for one in job.images}
    if not all(cut.is_made_good(here) for cut in job.state.cuts):
        yield "its transfer was cut off"
    if any(transfer.unrepeated for transfer in job.transfers.values()):
        yield "its sender has fallen silent without ending the transfer"
    for instance_uid in job.state.lost_images.values():
        yield f"image {instance_uid} was offered, but did not reach the disk"


def _split_between_patients(job: Job, spool: Spool) -> Iterator[str]:
    """Two patients' series share their instance numbers. Two parts of one series, one of them relabelled, do not."""
    ours = {one.number for one in job.images}
    for other in spool.under(job.images[0].series_uid) if ours else []:
        if other.images and ours.isdisjoint(one.number for one in other.images):
            yield f"other slices of this series came under another patient ID, and are in {other.folder.name}"


def absent_images(structure_set: Path, stacks: list[Series]) -> int:
    """How many images a structure set shows the series of `stacks` to have, that are not in them."""
    slices = [one for stack in stacks for one in stack.dicom_slices]
    here = {one.instance_uid for one in slices}
    with blaming(structure_set, "damaged structure set"):
        dataset = open_dicom(structure_set)
        drawn = list(contours(dataset, slices[0].frame_of_reference_uid))
        named, elsewhere = image_uids(drawn), {""}
        listings = list(referenced_series(dataset))
        for listing in listings:
            listed = image_uids([listing])
            ours = len(listings) == 1 or listed & here or code(listing, "SeriesInstanceUID") == slices[0].series_uid
            (named if ours else elsewhere).update(listed)
        if named & here:
            return len(named - here - elsewhere)
        # It names no images, or an anonymiser has changed theirs and not its own. Only positions can tell.
        own = (one for one in drawn if not image_uids([one]) & elsewhere)
        normal = np.cross(slices[0].orientation[:3], slices[0].orientation[3:])
        planes_mm = [np.dot(one.origin_mm, normal) for one in slices]
        # Markers and applicators need not lie on a slice.
        outlines = (points @ normal for points in map(some_points, own) if len(points) > 2)
        heights_mm = {round(float(mm[0]), 1) for mm in outlines if np.ptp(mm) < _ROUNDING_MM}
    return sum(not min(planes_mm) - _ROUNDING_MM <= mm <= max(planes_mm) + _ROUNDING_MM for mm in heights_mm)
