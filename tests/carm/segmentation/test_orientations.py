import keras
import numpy as np
import pytest
import tensorflow as tf
from carm_phantoms import c_arm, line_integrals
from scipy import ndimage

import markeras
from markeras.carm.api import segmentation_model
from markeras.carm.segmentation.inference import Segmenter
from markeras.carm.segmentation.orientations import with_a_second_look
from markeras.networks.segmenter import build_wide_segmenter
from markeras.networks.store import save_model


def shifted(views):
    """A network that is far from treating all orientations alike."""
    return tf.roll(views, (1, 2), (1, 2))


@pytest.mark.parametrize("signature", [None, [tf.TensorSpec((1, None, None))]], ids=["known size", "any size"])
def test_a_doubtful_view_gets_the_mean_of_its_eight_orientations(signature):
    views = np.random.default_rng(0).uniform(0.2, 0.7, (1, 12, 17)).astype("f")
    knights_moves = [(a * down, b * right) for down, right in ((1, 2), (2, 1)) for a in (1, -1) for b in (1, -1)]
    looked = tf.function(lambda given: with_a_second_look(shifted, given), signature, autograph=False)(views)
    np.testing.assert_allclose(looked, np.mean([np.roll(views, move, (1, 2)) for move in knights_moves], 0), atol=1e-6)


@pytest.mark.parametrize("chance", [0.0, 1.0], ids=["no metal", "plain metal with a soft edge"])
def test_a_plain_view_gets_one_pass(chance):
    views = ndimage.uniform_filter(np.pad(np.full((1, 6, 20), chance, "f"), ((0, 0), (9, 9), (9, 9))), (1, 3, 3))
    np.testing.assert_array_equal(with_a_second_look(shifted, tf.constant(views)), shifted(views))


def test_without_a_check_an_unsure_network_gives_the_same_mask_however_the_view_is_turned(tmp_path):
    keras.utils.set_random_seed(0)
    network, model = build_wide_segmenter([4, 4]), tmp_path / "model.keras"
    network.layers[-2].bias.assign([1.95] * 4)
    save_model(network, model, "segmentation", {"threshold": 30})
    view, one_pass = line_integrals(c_arm(1, 96))[0, :, 9:], Segmenter.of(segmentation_model(model)).probability
    assert np.mean((one_pass(view) > 0.3) != (one_pass(view.T).T > 0.3)) > 0.05
    mask, turned = (markeras.segment(one, model=model) for one in (view, view.T))
    assert 0.05 < mask.mean() < 0.95 and np.mean(mask != turned.T) < 0.001
