"""The evidence that a series is not whole."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset

from markeras.ct.files.series import Series, find_series, gaps
from markeras.ct.structures.relinking import referenced_series
from markeras.errors import InputError, blaming
from markeras.io.dicom_file import code, numbers, open_dicom
from markeras.node.job import Job
from markeras.node.spool import Spool

# Contours are often written with one decimal.
_ROUNDING_MM = 0.1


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
    """How many images of the series of `stacks` a structure set names, that are not in them."""
    slices = [one for stack in stacks for one in stack.dicom_slices]
    here = {one.instance_uid for one in slices}
    with blaming(structure_set, "damaged structure set"):
        dataset = open_dicom(structure_set)
        contours = [one for roi in dataset.get("ROIContourSequence", []) for one in roi.get("ContourSequence", [])]
        named, elsewhere = _images_in(contours), set[str]()
        listings = list(referenced_series(dataset))
        for listing in listings:
            listed = _images_in([listing])
            ours = len(listings) == 1 or listed & here or code(listing, "SeriesInstanceUID") == slices[0].series_uid
            (named if ours else elsewhere).update(listed)
        named -= elsewhere
        if not named & here:
            # An anonymiser may have changed the images' UIDs and not the set's. Then only positions can tell.
            normal = np.cross(slices[0].orientation[:3], slices[0].orientation[3:])
            planes_mm = [np.dot(one.origin_mm, normal) for one in slices]
            points = (numbers(contour, "ContourData")[:3] for contour in contours)
            heights_mm = (np.dot(point, normal) for point in points if len(point) == 3)
            if all(min(planes_mm) - _ROUNDING_MM <= mm <= max(planes_mm) + _ROUNDING_MM for mm in heights_mm):
                return 0
    return len(named - here)


def _images_in(items: list[Dataset]) -> set[str]:
    images = (image for item in items for image in item.get("ContourImageSequence", []))
    return {code(image, "ReferencedSOPInstanceUID") for image in images} - {""}
