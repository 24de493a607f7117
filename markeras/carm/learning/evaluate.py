"""From labelled scans to the paper's two tables."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from markeras.carm.api import segmentation_model
from markeras.carm.check.consistency import check
from markeras.carm.detector.collimator import open_pixels
from markeras.carm.files.geometry_file import read_geometry
from markeras.carm.files.projections import read_labelled
from markeras.carm.files.scan_folder import find_scans
from markeras.carm.learning.scores import area_under_curve, auc_table, mask_scores, score_table
from markeras.carm.segmentation.inference import Segmenter
from markeras.carm.simulator.scan import PARTS
from markeras.io.stacks import read_masks
from markeras.networks.store import ModelFile

THRESHOLDS = (5, 30, 55)
_AUC_VIEWS = 10


def evaluate_segmentation(source: Path, models: Sequence[Path], *, sliding: bool = False) -> str:
    """Table 1 has a row for each model, and table 2 is for the first. A scan without a geometry is not checked."""
    networks = list(map(segmentation_model, models)) or [segmentation_model(None)]
    windows = [network.settings["window"] * sliding for network in networks]
    areas: dict[str, list[float]] = {_name(network): [] for network in networks}
    scores = defaultdict(list)
    scans = find_scans(source)
    for folder in tqdm(scans, "Evaluating", leave=False, unit="scan", disable=None):
        scan = read_labelled(folder)
        geometry_file = folder.find("geometry")
        geometry = read_geometry(geometry_file, scan.stack_shape, scan.detector) if geometry_file else None
        parts = {part: read_masks(path).values for part in PARTS if (path := folder.find(f"masks-{part}"))}
        some = np.s_[:: -(-len(scan.views) // _AUC_VIEWS)]
        for network, window in zip(networks, windows, strict=True):
            probabilities = (
                Segmenter.of(network).probability(v, scan.opening, window=window) for v in scan.views[some]
            )
            if np.isfinite(area := area_under_curve(probabilities, scan.masks[some])):
                areas[_name(network)].append(area)
        percent = Segmenter.of(networks[0]).percent(scan.views, scan.opening, window=windows[0])
        visible = np.asarray(open_pixels(scan.opening, percent.shape[1:], fully_lit=True))
        for threshold in THRESHOLDS:
            masks = percent >= threshold
            scores[threshold, False].append(mask_scores(masks, scan.masks, parts))
            if geometry and len(geometry) > 1:
                scores[threshold, True].append(
                    mask_scores(np.asarray(check(masks, geometry, visible=visible).masks), scan.masks, parts)
                )
    patients = len({str(folder.about["patient"]) for folder in scans})
    paragraphs = (
        f"Scans: {len(scans)}. Patients: {patients}.",
        "Table 1. Area under the ROC curve, by scan",
        auc_table(areas),
        f"Table 2. Mean ± standard deviation over scans, for {_name(networks[0])}",
        score_table(dict(sorted(scores.items()))),
    )
    return "\n\n".join(paragraphs)


def _name(model: ModelFile) -> str:
    window = model.settings["window"]
    where = model.path.parent.name if model.path.stem == "model" else model.path.stem
    return f"{f'{window} x {window}' if window else 'whole image'} ({where})"
