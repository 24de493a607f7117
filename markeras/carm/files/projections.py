"""Projections and labelled scans, from their files to line integrals."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from markeras.carm.detector.collimator import open_pixels
from markeras.carm.detector.exposure import to_line_integrals
from markeras.carm.files.number_file import read_numbers
from markeras.carm.files.scan_folder import ScanFolder
from markeras.carm.segmentation.inference import scan_opening
from markeras.carm.segmentation.subtraction import subtraction_mask
from markeras.errors import InputError
from markeras.io.stacks import Detector, Stack, read_masks, read_stack


@dataclass(frozen=True)
class Exposure:
    """How pixel values relate to attenuation. `i0` is a number, or a file of numbers with one for each view."""

    flat: tuple[Path, ...] = ()
    dark: tuple[Path, ...] = ()
    i0: float | Path | None = None
    line_integrals: bool = False

    @classmethod
    def of(cls, scan: ScanFolder, name: str = "projections") -> "Exposure":
        """From the files beside a scan's stack. `i0-without-metal` wins over `i0` for that stack, and so on."""
        flat, dark, i0 = (scan.find(f"{kind}-{name}") or scan.find(kind) for kind in ("flat", "dark", "i0"))
        return cls((flat,) if flat else (), (dark,) if dark else (), i0, bool(scan.about.get("line_integrals")))

    def read_views(self, path: Path) -> Stack:
        """The stack as it is stored, without the flat and dark fields that may lie in its folder."""
        return read_stack(path, skip=[file for file in (*self.flat, *self.dark, self.i0) if isinstance(file, Path)])

    def apply(self, stack: Stack) -> np.ndarray:
        return to_line_integrals(
            self.values_of(stack),
            i0=_read_i0(self.i0) if isinstance(self.i0, Path) else self.i0,
            flat=_read_images(self.flat),
            dark=_read_images(self.dark),
            are_line_integrals=self.line_integrals,
        )

    def values_of(self, stack: Stack) -> np.ndarray:
        """The values with the polarity that the header gives, and no light behind its shutters."""
        values = stack.values
        if stack.scale.sign < 0 and not self.line_integrals:
            values = values.max() - values
        if stack.lit is not None:
            values = np.where(stack.lit, values, np.float32(np.inf) if self.line_integrals else 0)
        return values


def _read_images(paths: tuple[Path, ...]) -> np.ndarray | None:
    stacks = [read_stack(path).values for path in paths]
    for path, images in zip(paths, stacks, strict=True):
        if images.shape[1:] != stacks[0].shape[1:]:
            raise InputError(f"{path}: has {images.shape[1:]} pixels, but {paths[0]} has {stacks[0].shape[1:]}")
    return np.concatenate(stacks) if stacks else None


def _read_i0(path: Path) -> np.ndarray:
    try:
        return read_numbers(path)
    except ValueError as error:
        raise InputError(f"{path}: expected text or .npy with one I0 for each view ({error})") from error


@dataclass(frozen=True, eq=False)
class LabelledScan:
    """Some of a scan's views, with the collimator's `opening`, and the stack's own shape and `detector`."""

    views: np.ndarray
    masks: np.ndarray
    opening: np.ndarray
    chosen: np.ndarray
    stack_shape: tuple[int, ...]
    detector: Detector | None


def read_labelled(scan: ScanFolder, most_views: int = 0) -> LabelledScan:
    """Masks come from the scan's own file, or else by subtracting its twin without metal."""

    def line_integrals(name: str) -> Stack:
        exposure = Exposure.of(scan, name)
        stack = exposure.read_views(scan.require(name))
        return Stack(exposure.apply(stack), stack.detector)

    given = scan.find("masks")
    if not (given or scan.find("without-metal")):
        raise InputError(f"{scan.path}: the scan has no labels; add masks or without-metal")
    stack = line_integrals("projections")
    labels = (read_masks(given) if given else line_integrals("without-metal")).values
    if labels.shape != stack.values.shape:
        raise InputError(f"{scan.path}: the projections have shape {stack.values.shape}, their labels {labels.shape}")
    count = min(most_views or len(labels), len(labels))
    chosen = np.arange(count) * len(labels) // count
    views, labels = (values[chosen] if count < len(values) else values for values in (stack.values, labels))
    opening = scan_opening(stack.values)
    if not given:
        lit, masks = np.asarray(open_pixels(opening, views.shape[1:], fully_lit=True)), np.empty(views.shape, bool)
        for index, number in enumerate(chosen):
            try:
                masks[index] = subtraction_mask(views[index], labels[index], lit)
            except InputError as error:
                raise InputError(f"{scan.path}, view {number}: {error}") from error
        labels = masks
    return LabelledScan(views, labels, opening, chosen, stack.values.shape, stack.detector)
