"""Each shipped network in one pass, beside the paper's 128/32 sliding window. Arguments: folders of labelled scans."""

import time
from collections import defaultdict
from functools import partial

import numpy as np
from carm_scans import scans

from markeras.carm.api import segmentation_model
from markeras.carm.files.projections import read_labelled
from markeras.carm.learning.evaluate import THRESHOLDS
from markeras.carm.learning.scores import mask_scores
from markeras.carm.segmentation.inference import Segmenter

VIEWS = 4
WAYS = [("segment-128", 128), ("segment-128", 0), ("segment-wide", 0)]

if __name__ == "__main__":
    seconds, scores = defaultdict(list), defaultdict(list)
    for folder in scans(VIEWS, 976):
        scan = read_labelled(folder, VIEWS)
        for way in WAYS:
            segment = partial(Segmenter.of(segmentation_model(way[0])).percent, opening=scan.opening, window=way[1])
            if not seconds[way]:
                segment(scan.views[:2])
            start = time.perf_counter()
            percent = segment(scan.views)
            seconds[way].append(time.perf_counter() - start)
            scores[way].append([mask_scores(percent >= least, scan.masks)["iou"] for least in THRESHOLDS])
    print("| Model | Inference | IoU at 5 | At 30 | At 55 | Times as fast |\n" + "|---" * 6 + "|")
    for way in WAYS:
        cells = [way[0], "Sliding window" if way[1] else "One pass", *(f"{iou:.3f}" for iou in np.mean(scores[way], 0))]
        print(f"| {' | '.join(cells)} | {sum(seconds[WAYS[0]]) / sum(seconds[way]):.1f} |")
