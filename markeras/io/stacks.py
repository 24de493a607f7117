"""Stacks of views in TIFF, DICOM, MetaImage, NRRD and .npy files, or in a folder of them."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from markeras.errors import InputError, blaming
from markeras.io.atomic import whole_file
from markeras.io.dicom_file import looks_like_dicom, open_dicom
from markeras.io.dicom_jpeg import plugin_for
from markeras.io.itk import RAW_SUFFIXES, is_itk, read_itk
from markeras.io.names import natural_order
from markeras.io.xray_dicom import Scale, XrayHeader

SUFFIXES = (".tif", ".tiff", ".png", ".mha", ".mhd", ".nrrd", ".nhdr", ".npy", ".dcm")
MAX_PIXELS = 2**31 - 1
# Programs write these when they know no pixel size.
_SCREEN_DPI = (1, 72, 96, 100, 150, 300, 600)
# Headers round their origin to a few digits.
_CENTRED_MM = 0.01


@dataclass(frozen=True, eq=False)
class Detector:
    """`to_mm` takes (column, row, 1) to mm on the detector. Many formats give only the pitch, and no origin."""

    to_mm: np.ndarray
    has_origin: bool = True

    @staticmethod
    def of_pitch(column_mm: float, row_mm: float) -> "Detector":
        return Detector(np.diag([column_mm, row_mm, 1.0]), has_origin=False)

    def with_pitch(self, pixel_mm: float, shape: tuple[int, ...]) -> "Detector":
        """The directions and the origin stay, but a detector that was centred on zero is centred again."""
        to_mm, middle = self.to_mm.copy(), np.array([shape[-1] - 1, shape[-2] - 1, 2]) / 2
        to_mm[:2, :2] *= pixel_mm / np.linalg.norm(to_mm[:2, :2], axis=0)
        if np.allclose((self.to_mm @ middle)[:2], 0, atol=_CENTRED_MM):
            to_mm[:2, 2] -= (to_mm @ middle)[:2]
        return Detector(to_mm, self.has_origin)


@dataclass(frozen=True, eq=False)
class Stack:
    """`values` is (views, rows, columns). The `detector` is there if the file gives the size of its pixels."""

    values: np.ndarray
    detector: Detector | None = None
    position: float = 0  # of a DICOM file in its series
    scale: Scale = field(default_factory=Scale)
    lit: np.ndarray | None = None  # the pixels that the header's shutters leave open
    kvp: float = 0  # the tube voltage, if the file says


def read_stack(path: Path, *, skip: Collection[Path] = ()) -> Stack:
    """Read a file, or a folder's images but `skip`: DICOM by InstanceNumber, others by the numbers in their names."""
    if not path.is_dir():
        return _read_file(path)
    skipped = {other.resolve() for other in skip}
    files = [
        file for file in sorted(path.iterdir(), key=natural_order) if _is_image(file) and file.resolve() not in skipped
    ]
    if not files:
        raise InputError(f"{path}: holds no images; expected DICOM or one of {', '.join(SUFFIXES)}")
    stacks: list[Stack] = []
    pixels = 0
    for file in files:
        stacks.append(stack := _read_file(file))
        _check_size(path, pixels := pixels + stack.values.size)
        if stack.values.shape[1:] != stacks[0].values.shape[1:]:
            shapes = f"{stack.values.shape[1:]} pixels, but {files[0].name} has {stacks[0].values.shape[1:]}"
            raise InputError(f"{file}: has {shapes}")
    stacks.sort(key=lambda stack: stack.position)
    return replace(stacks[0], values=np.concatenate([stack.values for stack in stacks]))


def write_stack(path: Path, views: Iterable[np.ndarray], detector: Detector | None = None) -> None:
    """Write a TIFF of one page a view. Masks become 0 and 255, compressed."""
    pages = [view.view(np.uint8) * np.uint8(255) if view.dtype == bool else view for view in views]
    with whole_file(path) as partial:
        tifffile.imwrite(
            partial,
            iter(pages),
            shape=(len(pages), *pages[0].shape),
            dtype=pages[0].dtype,
            photometric="minisblack",
            bigtiff=len(pages) * pages[0].nbytes > 2**32 - 2**25,
            compression="zlib" if pages[0].itemsize == 1 else None,
            compressionargs={"level": 1} if pages[0].itemsize == 1 else None,
            metadata={"pixel_to_mm": detector.to_mm.tolist(), "has_origin": detector.has_origin} if detector else {},
        )


def read_masks(path: Path) -> Stack:
    """Masks of any type in which the background is 0."""
    stack = read_stack(path)
    return Stack(as_masks(stack.values, str(path)), stack.detector)


def as_masks(values: np.ndarray, name: str) -> np.ndarray:
    if values.ndim != 3 or not values.size:
        raise InputError(f"{name}: expected (views, rows, columns), got shape {values.shape}")
    if values.dtype.kind == "f" and any((view != np.rint(view)).any() for view in values):
        raise InputError(f"{name}: expected masks, got fractions or NaN; threshold the probabilities first")
    if values.dtype != bool and len(np.unique(values[len(values) // 2, ::2, ::2])) > 64:
        raise InputError(f"{name}: expected masks, got grey images")
    return values.astype(bool, copy=False)


def _is_image(path: Path) -> bool:
    if not path.is_file() or path.name.startswith(".") or path.name.upper() == "DICOMDIR":
        return False
    return path.suffix.lower() in SUFFIXES or (path.suffix.lower() not in RAW_SUFFIXES and looks_like_dicom(path))


def _check_size(path: Path, pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise InputError(f"{path}: {pixels} pixels are past the limit of {MAX_PIXELS}; bin the detector")


def _read_file(path: Path) -> Stack:
    readers = {".tif": _tiff, ".tiff": _tiff, ".png": _png, ".npy": _numpy}
    read = readers.get(path.suffix.lower(), _itk if is_itk(path) else _dicom)
    if read is _dicom and not looks_like_dicom(path):
        raise InputError(f"{path}: expected DICOM or one of {', '.join(SUFFIXES)}")
    with blaming(path, "truncated or damaged, or cannot be decoded"):
        stack = read(path)
    values = stack.values
    if values.ndim == 4 and 1 in values.shape:
        values = values.squeeze(values.shape.index(1))
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "biuf":
        raise InputError(f"{path}: expected (views, rows, columns) of numbers, got {values.shape} of {values.dtype}")
    _check_size(path, values.size)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return replace(stack, values=values.reshape(-1, *values.shape[-2:]))


def _itk(path: Path) -> Stack:
    import SimpleITK

    image: Any = read_itk(path)
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise InputError(f"{path}: expected one channel")
    to_mm = np.eye(3)
    to_mm[:2, :2] = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:2, :2] * image.GetSpacing()[:2]
    to_mm[:2, 2] = image.GetOrigin()[:2]
    # An origin of zero is what ITK gives an image that was never told one.
    return Stack(SimpleITK.GetArrayFromImage(image), Detector(to_mm, has_origin=bool(to_mm[:2, 2].any())))


def _numpy(path: Path) -> Stack:
    return Stack(np.asarray(np.load(path, mmap_mode="c")))


def _grey(path: Path, colour: np.ndarray) -> np.ndarray:
    if (colour[..., :3] != colour[..., :1]).any():
        raise InputError(f"{path}: expected grey values, got a colour picture")
    return colour[..., 0]


def _png(path: Path) -> Stack:
    from PIL import Image

    with Image.open(path) as image:
        return Stack(_grey(path, np.asarray(image.convert("RGB"))) if len(image.getbands()) > 1 else np.asarray(image))


@contextmanager
def _tiff_errors_raised() -> Iterator[None]:
    """tifffile only logs that a file is cut short, and returns the pages that it found."""

    def refuse(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise ValueError(record.getMessage())
        return False

    tifffile.logger().addFilter(refuse)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(refuse)


def _tiff(path: Path) -> Stack:
    with _tiff_errors_raised(), tifffile.TiffFile(path) as file:
        first, series = file.pages.first, file.series
        for number, page in enumerate(file.pages, 1):
            # A thumbnail says that it is one.
            if page.shape != first.shape and not page.aspage().is_reduced:
                raise InputError(f"{path}: page {number} has {page.shape} pixels, but page 1 has {first.shape}")
        # Pages that were appended one by one each make a series of their own.
        alike = [one.asarray() for one in series if one.keyframe.shape == first.shape]
        values = alike[0] if len(alike) == 1 else np.concatenate([one.reshape(-1, *first.shape) for one in alike])
        if first.samplesperpixel > 1 and first.planarconfig == tifffile.PLANARCONFIG.CONTIG:
            values = _grey(path, values)
        if "pixel_to_mm" in (ours := (file.shaped_metadata or [{}])[0]):
            return Stack(values, Detector(np.array(ours["pixel_to_mm"], float), ours.get("has_origin", True)))
        imagej_unit = (file.imagej_metadata or {}).get("unit", "")
        unit_mm = {"mm": 1.0, "cm": 10.0}.get(imagej_unit) or {2: 25.4, 3: 10.0}.get(first.resolutionunit)
        if not unit_mm or not all(first.resolution) or (unit_mm == 25.4 and round(first.resolution[0]) in _SCREEN_DPI):
            return Stack(values)
        return Stack(values, Detector.of_pitch(*(unit_mm / count for count in first.resolution)))


def _dicom(path: Path) -> Stack:
    dataset = open_dicom(path)
    if "PixelData" not in dataset:
        raise InputError(f"{path}: a DICOM file without pixels, or cut short")
    dataset.pixel_array_options(decoding_plugin=plugin_for(dataset.file_meta.TransferSyntaxUID))
    values = dataset.pixel_array
    if dataset.SamplesPerPixel > 1:
        values = _grey(path, values)
    header = XrayHeader(dataset)
    values, scale = header.scaled(values)
    spacing = header.numbers("ImagerPixelSpacing", "ImagePlanePixelSpacing", "PixelSpacing")
    detector = Detector.of_pitch(spacing[-1], spacing[0]) if spacing and all(spacing) else None
    position, kvp = ((header.numbers(keyword) or [0])[0] for keyword in ("InstanceNumber", "KVP"))
    return Stack(values, detector, position, scale, header.field(values.shape[-2:]), kvp)
