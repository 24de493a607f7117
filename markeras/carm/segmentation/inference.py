"""The probability of metal in each pixel of a view: in one pass, or by the paper's sliding window."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from markeras.backend import Frozen, Tensor, compiled
from markeras.carm import require_tensorflow
from markeras.carm.detector.collimator import extend, find_opening, open_pixels
from markeras.carm.detector.exposure import lambert_beer
from markeras.carm.segmentation.orientations import Predict, with_a_second_look
from markeras.errors import InputError
from markeras.networks.segmenter import features, is_wide, logits, size_multiple
from markeras.networks.store import ModelFile

_WINDOWS_AT_ONCE = 8
_OVERVIEW_PIXELS = 300
# In a finer view, the wide network sees too few millimetres to tell a hollow nail from bone.
_MOST_PIXELS = 512
_LEAST_CHANCE = 1e-5


def metal_probability(network: Frozen, intensities: Tensor, i0: Tensor) -> Tensor:
    """From intensities of (views, rows, columns), and I0 of a shape that broadcasts to them. Traceable at any size."""

    def one(pair: tuple[Tensor, Tensor]) -> Tensor:
        view = lambert_beer(*pair)
        return _view_probability(
            partial(_forward, network), is_wide(network), view, find_opening(view), second_look=True
        )

    pairs = (intensities, tf.broadcast_to(i0, tf.shape(intensities)))
    return tf.map_fn(one, pairs, fn_output_signature=tf.TensorSpec((None, None)), parallel_iterations=2)


def levelled(view: Tensor, opening: Tensor) -> Tensor:
    """A view as the network sees it: without the collimator, and 0 where it is brightest, whatever I0 was."""
    view = extend(view, open_pixels(opening, tf.shape(view), fully_lit=True))
    return view - tf.reduce_min(tf.nn.avg_pool2d(view[None, ..., None], 8, 8, "VALID"))


def _view_probability(
    forward: Predict, wide: bool, view: Tensor, opening: Tensor, slide: Predict | None = None, *, second_look: bool
) -> Tensor:
    views, predict = levelled(view, opening)[None], slide or forward
    if wide:
        chances = _at_a_moderate_size(partial(with_a_second_look, predict) if second_look else predict, views)
    else:
        chances = _with_overview(forward, views, predict(views))
    return tf.where(open_pixels(opening, tf.shape(view)), chances[0], 0.0)


def _at_a_moderate_size(predict: Predict, views: Tensor) -> Tensor:
    shape = tf.shape(views)[1:]
    shorter = tf.reduce_min(shape)

    def binned() -> Tensor:
        chances = predict(_resized(views, shape * _MOST_PIXELS // shorter, "area"))
        chances = tf.clip_by_value(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        # Between two pixels, logits tell where an edge lies. Probabilities only tell that there is one.
        return tf.sigmoid(_resized(tf.math.log(chances / (1 - chances)), shape))

    return tf.cond(shorter > _MOST_PIXELS, binned, lambda: predict(views))


def _with_overview(forward: Predict, views: Tensor, fine: Tensor) -> Tensor:
    """A prosthesis is wider than the paper's network sees. Binned, it fits; there, only what is likely metal counts."""
    shape = tf.shape(views)[1:]
    binning = (tf.reduce_min(shape) + _OVERVIEW_PIXELS // 2) // _OVERVIEW_PIXELS

    def both() -> Tensor:
        coarse = forward(_resized(views, shape // binning, "area"))
        return tf.maximum(fine, (_resized(coarse, shape) - 0.45) / 0.55)

    return tf.cond(binning > 1, both, lambda: fine)


def _resized(views: Tensor, shape: Tensor, method: str = "bilinear") -> Tensor:
    return tf.image.resize(views[..., None], shape, method)[..., 0]


def _forward(network: Frozen, views: Tensor) -> Tensor:
    multiple = size_multiple(network)
    rows, columns = tf.shape(views)[1], tf.shape(views)[2]
    for axis, count in ((1, rows), (2, columns)):
        # A mirror, as `tf.pad` would make it, but of any width.
        index = tf.range(count + -count % multiple) % (2 * count)
        views = tf.gather(views, tf.minimum(index, 2 * count - 1 - index), axis=axis)
    return tf.sigmoid(logits(network(features(views)))[:, :rows, :columns])


_find_opening = compiled(find_opening, xla=False)


@partial(compiled, xla=False)
def as_seen(view: Tensor, mask: Tensor, opening: Tensor) -> tuple[Tensor, Tensor]:
    """A `levelled` view, and its mask continued behind the collimator in the same way."""
    return levelled(view, opening), extend(mask, open_pixels(opening, tf.shape(view), fully_lit=True))


def scan_opening(views: np.ndarray) -> np.ndarray:
    """The collimator's opening in a scan. Metal moves from view to view, so it is not taken for the blades."""
    some = views[:: max(len(views) // 24, 1)]
    levels = np.quantile(some[:, ::8, ::8], 0.01, axis=(1, 2), keepdims=True)
    return np.asarray(_find_opening((some - levels).min(axis=0).astype(np.float32)))


def lit_pixels(views: np.ndarray) -> np.ndarray:
    """The pixels of a scan that neither the collimator nor its blurred edge darkens."""
    return np.asarray(open_pixels(scan_opening(views), views.shape[1:], fully_lit=True))


class Segmenter:
    """A trained network, ready to run."""

    def __init__(self, network: Frozen) -> None:
        require_tensorflow()
        spec = [tf.TensorSpec((None, None, None))]
        self._forward = tf.function(lambda views: _forward(network, views), spec, autograph=False)
        self._of_view = partial(_view_probability, self._forward, is_wide(network))
        self._whole = compiled(self._of_view, xla=False)

    @staticmethod
    def of(model: ModelFile) -> "Segmenter":
        if model.sha256 not in _LOADED:
            _LOADED[model.sha256] = Segmenter(model.frozen())
        return _LOADED[model.sha256]

    def percent(
        self, views: np.ndarray, opening: np.ndarray | None = None, *, window: int = 0, second_look: bool = False
    ) -> np.ndarray:
        """The probability in whole percent, rounded down, for finite line integrals of (views, rows, columns).

        Without an `opening`, each view's own is found. A `window` slides in steps of a quarter of its side. Only the
        wide network takes a `second_look` at doubtful views.
        """
        result = np.empty(views.shape, np.uint8)

        def run(index: int) -> None:
            result[index] = self.probability(views[index], opening, window=window, second_look=second_look) * 100

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            done = pool.map(run, range(len(views)))
            for _ in tqdm(done, "Segmenting", len(views), leave=False, unit="view", disable=None):
                pass
        return result

    def probability(
        self, view: np.ndarray, opening: np.ndarray | None = None, *, window: int = 0, second_look: bool = False
    ) -> np.ndarray:
        opening = _find_opening(view) if opening is None else opening
        if not window:
            return np.asarray(self._whole(view, opening, second_look=second_look))
        if window < 4:
            raise InputError(f"window: expected at least 4 pixels, got {window}")

        def slide(views: Tensor) -> np.ndarray:
            return self._slide(views[0].numpy(), window)[None]

        return np.asarray(self._of_view(view, opening, slide, second_look=second_look))

    def _slide(self, view: np.ndarray, window: int) -> np.ndarray:
        """The mean over the windows that hold each pixel. The last windows end at the edge."""
        tops, lefts = ([*range(0, size - window, window // 4), max(size - window, 0)] for size in view.shape)
        boxes = [np.s_[top : top + window, left : left + window] for top in tops for left in lefts]
        total, count = np.zeros((2, *view.shape), np.float32)
        for start in range(0, len(boxes), _WINDOWS_AT_ONCE):
            batch = boxes[start : start + _WINDOWS_AT_ONCE]
            for box, patch in zip(batch, self._forward(np.stack([view[box] for box in batch])).numpy(), strict=True):
                total[box] += patch
                count[box] += 1
        return total / count


_LOADED: dict[str, Segmenter] = {}
