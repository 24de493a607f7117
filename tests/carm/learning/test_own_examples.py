"""A recipe that makes its own examples, from CT volumes and radiographs."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import markeras
from markeras.carm.simulator.pasting import pasted_view
from markeras.ct.learning.slabs import find_slabs

TINY = {
    "network.widths": [8, 8],
    "data.simulated": 3,
    "data.pasted": 4,
    "data.matrix": 64,
    "data.left_out": ["B"],
    "data.validation": 0,
    "training.steps": 2,
    "training.patch_size": 32,
    "training.optimizer": "adam",
    "training.precision": "float32",
}


def limb(slices):
    radius = np.hypot(*np.mgrid[-31.5:32, -31.5:32])
    return np.tile(np.select([radius < 8, radius < 25], [900, 30], -1000), (slices, 1, 1))


def radiograph():
    across = np.abs(np.arange(200) - 100)
    return Image.fromarray(np.tile(np.select([across < 8, across < 35], [140, 70], 10), (240, 1)).astype(np.uint8))


def test_slabs_leave_out_metal(tmp_path):
    hu = limb(120)
    hu[25, 30, 30] = 3000
    markeras.write_series(tmp_path, hu, 2, slice_mm=4)
    slabs = [slab.read() for slab in find_slabs(tmp_path)]
    assert [(len(hu), hu.max(), spacing_mm) for hu, spacing_mm in slabs] == [(n, 900, (4, 2, 2)) for n in (25, 47, 47)]


def test_pasted_metal_is_where_its_mask_is():
    contrasts = []
    for seed in range(12):
        view, mask = pasted_view(radiograph(), 96, np.random.default_rng(seed))
        assert view.shape == mask.shape == (96, 96) and np.isfinite(view).all()
        if mask.sum() > 50:
            contrasts.append(view[mask].mean() - view[ndimage.binary_dilation(mask, iterations=2) > mask].mean())
    assert 6 <= len(contrasts) < 12 and min(contrasts) > 0


def test_from_volumes_and_radiographs_to_masks(tmp_path, capsys):
    pictures = tmp_path / "data/radiographs/training"
    pictures.mkdir(parents=True)
    radiograph().save(pictures / "whole.jpg")
    (pictures / "cut.jpg").write_bytes((pictures / "whole.jpg").read_bytes()[:900])
    for patient in "AB":
        markeras.write_series(tmp_path / "data" / patient, limb(20), 2, slice_mm=4, patient_id=patient)
    trained = markeras.train("segment", tmp_path / "data", tmp_path / "run", settings=TINY)
    assert "cut.jpg: not a whole picture" in capsys.readouterr().err
    manifest = markeras.build_shards(tmp_path / "data", tmp_path / "run/records", "segment", settings=TINY)
    assert [shard["patient"] for shard in manifest.shards] == ["A", "radiographs"]
    view = np.asarray(radiograph(), np.float32)[:75, :133] / 50
    masks = [markeras.segment(view, model=trained.model, threshold=percent) for percent in (None, 30, 1)]
    assert masks[0].shape == view.shape and (masks[0] == masks[1]).all() and masks[2].sum() > masks[0].sum()


def test_without_radiographs_the_cause_is_named(tmp_path):
    with pytest.raises(markeras.InputError, match="no radiograph here"):
        markeras.build_shards(tmp_path, tmp_path / "out", "segment", settings=TINY | {"data.simulated": 0})
