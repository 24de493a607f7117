"""What both jobs need of NIfTI: its file names, and its axes."""

from pathlib import Path

import numpy as np

# DICOM's patient axes point left, back and up (LPS), and NIfTI's right, front and up (RAS). This turns either way.
LPS_RAS_FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def nifti_stem(path: Path) -> str:
    return path.name[: path.name.lower().rindex(".nii")]
