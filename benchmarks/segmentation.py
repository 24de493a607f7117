"""The default inference beside the paper's 128/32 sliding window. Arguments: folders of labelled scans."""

import time

import numpy as np
from carm_scans import scans

from markeras.carm.api import segmentation_model
from markeras.carm.files.projections import read_labelled
from markeras.carm.learning.evaluate import THRESHOLDS
from markeras.carm.learning.scores import mask_scores
from markeras.carm.segmentation.inference import Segmenter

VIEWS = 4

if __name__ == "__main__":
    segmenter = Segmenter.of(segmentation_model(None))
    seconds, scores = {0: [], 128: []}, {0: [], 128: []}
    for folder in scans(VIEWS, 976):
        scan = read_labelled(folder, VIEWS)
        for window in seconds:
            if not seconds[window]:
                segmenter.percent(scan.views[:2], scan.opening, window=window)
            start = time.perf_counter()
            percent = segmenter.percent(scan.views, scan.opening, window=window)
            seconds[window].append((time.perf_counter() - start) / len(percent))
            scores[window].append([mask_scores(percent >= least, scan.masks)["iou"] for least in THRESHOLDS])
    for window, name in ((0, "One pass"), (128, "Sliding window")):
        print(
            f"{name}: {np.mean(seconds[window]):.3f} s a view; IoU at 5, 30, 55: {np.mean(scores[window], 0).round(4)}"
        )
    print(f"One pass is {sum(seconds[128]) / sum(seconds[0]):.1f} times as fast")
