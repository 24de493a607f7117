"""From projections or masks to a folder of consistent masks, with the 3D metal, a picture and a report."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from markeras import __version__
from markeras.carm.api import Segmentation, find_metal, segmentation_model
from markeras.carm.check.consistency import Checked
from markeras.carm.check.review import review
from markeras.carm.files.output import own_folder
from markeras.carm.files.scan_input import ScanInput
from markeras.carm.files.volume_out import write_nifti
from markeras.carm.packed_masks import PackedMasks
from markeras.carm.segmentation.overlay import overlay, spread_views
from markeras.carm.segmentation.thresholds import threshold_of
from markeras.io.stacks import Detector, read_masks, write_stack

REPORT_VERSION = 1


def segment_scan(
    scan: ScanInput, out: Path, *, model: Path | None, threshold: int | None, sliding: bool
) -> dict[str, Any]:
    """Returns the report. If that holds a `fault`, the checked masks are written as masks-rejected.tif."""
    network = segmentation_model(model)
    threshold = threshold_of(network, threshold, checked=scan.geometry is not None)
    with own_folder(out) as folder:
        stack, geometry = scan.line_integrals()
        window = network.settings["window"] if sliding else 0
        found = find_metal(stack.values, geometry, network, threshold=threshold, window=window)
        if found.review:
            write_stack(folder / "masks-unchecked.tif", found.unchecked, stack.detector)
        about = {"model": str(network.path), "model_sha256": network.sha256, "threshold": threshold, "window": window}
        return _write(folder, scan, found, stack.values, stack.detector, about)


def check_masks(scan: ScanInput, out: Path, **settings: Any) -> dict[str, Any]:
    """As `segment_scan`, for masks from anywhere."""
    with own_folder(out) as folder:
        stack, geometry = scan.placed(read_masks(scan.images))
        assert geometry is not None
        masks = PackedMasks.of(stack.values)
        found = Segmentation(masks, review(masks, geometry, **settings))
        return _write(folder, scan, found, None, stack.detector, settings)


def _write(
    folder: Path,
    scan: ScanInput,
    found: Segmentation,
    views: np.ndarray | None,
    detector: Detector | None,
    about: dict[str, Any],
) -> dict[str, Any]:
    verdict = found.review
    masks = verdict.checked.masks if verdict else found.unchecked
    report = {
        "version": REPORT_VERSION,
        "markeras": __version__,
        "input": str(scan.images),
        "geometry": scan.geometry and str(scan.geometry),
        "shape": masks.shape,
        **about,
        "checked": verdict is not None,
        "metal_pixels": masks.count(),
        "fault": verdict.fault if verdict else "",
    }
    if found.visible is not None:
        report["collimated_share"] = round(1 - float(found.visible.mean()), 4)
    if verdict:
        grid = verdict.checked.grid
        report |= {
            "voxels": grid.shape[0],
            "voxel_mm": grid.voxel_mm,
            "metal_mm3": round(len(verdict.checked.voxels) * grid.voxel_mm**3, 1),
            "discarded_share": round(verdict.discarded_share, 4),
            "discarded": [asdict(one) for one in verdict.discarded],
        }
        if verdict.motion:
            shifts_mm = verdict.motion.shifts_mm.round(2).tolist()
            report |= {"motion_mm": round(verdict.motion.largest_mm, 2), "shifts_mm": shifts_mm}
        _write_metal(folder / "metal.nii.gz", verdict.checked)
    write_stack(folder / ("masks-rejected.tif" if report["fault"] else "masks.tif"), masks, detector)
    shown = spread_views(len(masks), [one.view for one in verdict.discarded] if verdict else ())
    overlay(views, found.unchecked, masks if verdict else None, shown).save(folder / "overlay.png")
    (folder / "report.json").write_text(json.dumps(report, indent=1))
    return report


def _write_metal(path: Path, checked: Checked) -> None:
    """The box around the metal: the whole grid would be gigabytes of zeros."""
    voxels = checked.voxels if len(checked.voxels) else np.array([checked.grid.shape]) // 2
    low = voxels.min(axis=0) - 1
    volume = np.zeros(voxels.max(axis=0) - low + 2, np.uint8)
    volume[tuple((checked.voxels - low).T)] = 1
    write_nifti(path, volume, checked.grid.voxel_mm, (checked.grid.affine @ np.append(low, 1))[:3])
