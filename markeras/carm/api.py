"""The C-arm functions of `markeras`, on arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from markeras.carm.check.consistency import AGREEMENT, COVERAGE_DEG
from markeras.carm.check.review import Review, review
from markeras.carm.detector.collimator import open_pixels
from markeras.carm.detector.exposure import to_line_integrals
from markeras.carm.detector.polarity import require_line_integrals
from markeras.carm.packed_masks import PackedMasks
from markeras.carm.reconstruction.inpainting import WATER_PER_MM, reconstruction_grid
from markeras.carm.reconstruction.volume import volume_hu
from markeras.carm.segmentation.inference import Segmenter, lit_pixels, scan_opening
from markeras.carm.segmentation.thresholds import mask_of, threshold_of
from markeras.errors import InputError
from markeras.io.stacks import as_masks
from markeras.networks.segmenter import SHIPPED_NAME, TASK
from markeras.networks.store import ModelFile, find_model, shipped_model
from markeras.tomography.cone_geometry import ConeGeometry

_SURE = 50


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The network's masks and, if there was a geometry, the check's `review` of them and the pixels that it used."""

    unchecked: PackedMasks
    review: Review | None = None
    visible: np.ndarray | None = None

    def masks(self) -> np.ndarray:
        return np.asarray(self.unchecked if self.review is None else self.review.accepted().masks)


def segmentation_model(model: Path | str | None) -> ModelFile:
    return find_model(model or shipped_model(SHIPPED_NAME), TASK)


def find_metal(
    views: np.ndarray, geometry: ConeGeometry | None, model: ModelFile, *, threshold: int | None = None, window: int = 0
) -> Segmentation:
    """Network and check, on finite line integrals."""
    threshold = threshold_of(model, threshold, checked=geometry is not None)
    opening = None if geometry is None else scan_opening(views)
    # In a check, the other views settle the same doubts in less time.
    percent = Segmenter.of(model).percent(views, opening, window=window, second_look=geometry is None)
    masks = PackedMasks.of(mask_of(view, threshold) for view in percent)
    if geometry is None:
        return Segmentation(masks)
    sure = PackedMasks.of(view >= max(threshold, _SURE) for view in percent)
    del percent
    visible = np.asarray(open_pixels(opening, geometry.shape, fully_lit=True))
    return Segmentation(masks, review(masks, geometry, sure=sure, exact=False, visible=visible), visible)


def metal_to_remove(
    views: np.ndarray, geometry: ConeGeometry, masks: np.ndarray | None, model: Path | str | None = None
) -> Review:
    """The check's review of the given `masks`, or else of the network's. A reconstruction inpaints only what passes."""
    if masks is None:
        found = find_metal(views, geometry, segmentation_model(model)).review
        assert found is not None
        return found
    if masks.shape != views.shape:
        raise InputError(f"the masks have shape {masks.shape}, but the projections {views.shape}")
    return review(masks, geometry, exact=False, visible=lit_pixels(views))


def line_integrals(
    intensities: ArrayLike,
    i0: ArrayLike | None = None,
    *,
    flat: ArrayLike | None = None,
    dark: ArrayLike | None = None,
    trust_polarity: bool = False,
) -> np.ndarray:
    """Turn detector intensities into line integrals, -ln(I / I0), and fill dead and saturated pixels.

    Parameters
    ----------
    intensities : array_like
        A stack of (views, rows, columns), or one view.
    i0 : float or array_like, optional
        The intensity in air: one number, or one for each view. With neither `i0` nor `flat`, each view's brightest part
        is taken for air.
    flat : array_like, optional
        Images of air.
    dark : array_like, optional
        Images without a beam.
    trust_polarity : bool, optional
        Accept views that look inverted, which otherwise raise `InputError`.

    Returns
    -------
    numpy.ndarray
        Finite values in the shape of `intensities`.

    Examples
    --------
    >>> scan = markeras.limb_phantom(views=2, pixels=96)
    >>> views = markeras.line_integrals(scan.intensities, scan.i0)
    >>> np.allclose(views, -np.log(scan.intensities / scan.i0), atol=0.01)
    True
    """
    values = np.asarray(intensities)
    stack = values[None] if values.ndim == 2 else values
    flats, darks = (None if images is None else np.asarray(images) for images in (flat, dark))
    views = to_line_integrals(stack, i0=i0, flat=flats, dark=darks)
    if not trust_polarity:
        require_line_integrals(stack, views, are_line_integrals=False, i0_known=i0 is not None or flat is not None)
    return views.reshape(values.shape)


def _repaired(stack: np.ndarray, trust_polarity: bool) -> np.ndarray:
    views = to_line_integrals(stack, are_line_integrals=True)
    if not trust_polarity:
        require_line_integrals(stack, views, are_line_integrals=True)
    return views


def segment(
    line_integrals: ArrayLike,
    geometry: ConeGeometry | ArrayLike | None = None,
    *,
    model: Path | str | None = None,
    threshold: int | None = None,
    trust_polarity: bool = False,
) -> np.ndarray:
    """Find the metal in projections.

    The check tolerates motion and views that missed an object. It raises `InputError` when it discards most
    of the metal.

    Parameters
    ----------
    line_integrals : array_like
        -ln(I / I0) as (views, rows, columns), or one view.
    geometry : ConeGeometry or array_like, optional
        The geometry, or just its (views, 3, 4) matrices. Without it there is no consistency check.
    model : str or Path, optional
        A model file or a training run's folder, in place of the shipped weights.
    threshold : int, optional
        The least probability of metal, in percent. By default it is the model's own, and at most 10 with a geometry.
    trust_polarity : bool, optional
        Accept views that look inverted, which otherwise raise `InputError`.

    Returns
    -------
    numpy.ndarray
        Boolean masks in the shape of `line_integrals`.

    Examples
    --------
    >>> scan = markeras.limb_phantom(views=2, pixels=96)
    >>> masks = markeras.segment(markeras.line_integrals(scan.intensities, scan.i0))
    >>> bool(masks[scan.masks].mean() > 0.9)
    True
    """
    values = np.asarray(line_integrals)
    stack = values[None] if values.ndim == 2 else values
    scanner = None if geometry is None else ConeGeometry.of(geometry, stack.shape)
    views = _repaired(stack, trust_polarity)
    return find_metal(views, scanner, segmentation_model(model), threshold=threshold).masks().reshape(values.shape)


def consistency_check(
    masks: ArrayLike,
    geometry: ConeGeometry | ArrayLike,
    *,
    agreement: float = AGREEMENT,
    coverage_deg: float = COVERAGE_DEG,
    voxel_mm: float | None = None,
    voxels: int | None = None,
) -> np.ndarray:
    """Keep only the metal that is consistent in 3D, and fill its gaps, exactly as the paper does.

    Raises `InputError` when most of the metal is discarded, as with a wrong geometry.

    Parameters
    ----------
    masks : array_like
        The metal in each view, as (views, rows, columns).
    geometry : ConeGeometry or array_like
        The geometry, or just its (views, 3, 4) matrices.
    agreement : float, optional
        A voxel is metal if at least this fraction of the views that see it say so.
    coverage_deg : float, optional
        The least arc that those views must span.
    voxel_mm : float, optional
        The size of the voxels that are checked. By default it follows from the geometry.
    voxels : int, optional
        The number along each side of that grid. By default it follows from the geometry.

    Returns
    -------
    numpy.ndarray
        Boolean masks in the shape of `masks`.

    Examples
    --------
    >>> scan = markeras.limb_phantom(views=30, pixels=96)
    >>> spoiled = scan.masks.copy()
    >>> spoiled[0, :8, :8] = True
    >>> bool(markeras.consistency_check(spoiled, scan.geometry)[0, :8, :8].any())
    False
    """
    values = np.asarray(masks)
    scanner = ConeGeometry.of(geometry, values.shape)
    marked = as_masks(values, "masks")
    result = review(marked, scanner, agreement=agreement, coverage_deg=coverage_deg, voxel_mm=voxel_mm, voxels=voxels)
    return np.asarray(result.accepted().masks)


def reconstruct(
    line_integrals: ArrayLike,
    geometry: ConeGeometry | ArrayLike,
    masks: ArrayLike | None = None,
    *,
    uncorrected: bool = False,
    voxel_mm: float | None = None,
    voxels: int | None = None,
    water_per_mm: float = WATER_PER_MM,
    kvp: float | None = None,
    trust_polarity: bool = False,
) -> np.ndarray:
    """Reconstruct a volume without metal streaks.

    Parameters
    ----------
    line_integrals : array_like
        -ln(I / I0) as (views, rows, columns).
    geometry : ConeGeometry or array_like
        The geometry, or just its (views, 3, 4) matrices.
    masks : array_like, optional
        The metal in each view. Without them, the metal is segmented first. Either way they are checked, and what
        the check discards stays in the views.
    uncorrected : bool, optional
        Leave the metal's streaks.
    voxel_mm : float, optional
        The size of a voxel.
    voxels : int, optional
        The number along each side. The cube spans the field of view unless `voxel_mm` is given too.
    water_per_mm : float, optional
        The attenuation that reads 0 HU.
    kvp : float, optional
        The tube voltage. With it, the beam hardening of water is corrected.
    trust_polarity : bool, optional
        Accept views that look inverted, which otherwise raise `InputError`.

    Returns
    -------
    numpy.ndarray
        A cube of int16 HU, indexed (z, y, x) and centred on the isocentre.

    Examples
    --------
    >>> scan = markeras.limb_phantom(views=30, pixels=96)
    >>> views = markeras.line_integrals(scan.intensities, scan.i0)
    >>> markeras.reconstruct(views, scan.geometry, scan.masks, voxels=32).shape
    (32, 32, 32)
    """
    stack = np.asarray(line_integrals)
    scanner = ConeGeometry.of(geometry, stack.shape)
    grid, views = reconstruction_grid(scanner, voxel_mm, voxels), _repaired(stack, trust_polarity)
    given = None if masks is None else as_masks(np.asarray(masks), "masks")
    metal = None if uncorrected else metal_to_remove(views, scanner, given).accepted()
    return volume_hu(views, scanner, grid, metal, water_per_mm, kvp)
