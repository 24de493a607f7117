"""Geometry files: RTK's XML, or JSON with `matrices` or a circular `orbit`."""

import inspect
import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from markeras.errors import InputError, check_version
from markeras.io.atomic import whole_file
from markeras.tomography.cone_geometry import ConeGeometry

FORMAT_VERSION = 1


def read_geometry(path: Path, stack_shape: tuple[int, ...] | None, to_mm: np.ndarray | None = None) -> ConeGeometry:
    """The geometry of a stack of (views, rows, columns), or without one, of the detector that the file describes.

    RTK's matrices end in mm on the detector, so they need `to_mm`, the matrix from (column, row, 1) to those mm.
    """
    content = path.read_bytes()
    geometry: ConeGeometry | np.ndarray
    try:
        if content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<"):
            geometry = _from_rtk(ElementTree.fromstring(content), to_mm)
        else:
            geometry = _from_json(json.loads(content), stack_shape)
        if stack_shape is not None:
            return ConeGeometry.of(geometry, stack_shape)
        if not isinstance(geometry, ConeGeometry):
            raise InputError('expected JSON with the detector\'s "shape", as [rows, columns]')
        return geometry
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, TypeError, IndexError, ElementTree.ParseError) as error:
        raise InputError(f"{path}: not RTK's XML, nor JSON with 3x4 matrices or an orbit ({error})") from error


def write_geometry(path: Path, geometry: ConeGeometry) -> None:
    document = {"version": FORMAT_VERSION, "shape": geometry.shape, "matrices": geometry.matrices.tolist()}
    with whole_file(path) as partial:
        partial.write_text(json.dumps(document))


def _from_json(document: Any, stack_shape: tuple[int, ...] | None) -> ConeGeometry | np.ndarray:
    if not isinstance(document, dict) or not ("matrices" in document or "orbit" in document):
        raise InputError('expected "matrices", with one 3x4 matrix a view, or "orbit"')
    check_version("geometry", document.get("version", 1), FORMAT_VERSION)
    if "matrices" in document:
        matrices = np.array(document["matrices"], float)
        matrices = matrices.reshape(-1, 3, 4) if matrices.shape[1:] == (12,) else matrices
        return ConeGeometry(matrices, document["shape"]) if "shape" in document else matrices
    orbit = document["orbit"]
    known = inspect.signature(ConeGeometry.circular).parameters
    if unknown := set(orbit) - set(known):
        raise InputError(f"an orbit has {', '.join(known)}; got {', '.join(sorted(unknown))}")
    # A default here would be another scanner's, and silently wrong.
    if missing := {"arc_deg", "source_isocentre_mm", "source_detector_mm", "pixel_mm"} - set(orbit):
        raise InputError(f"the orbit lacks {', '.join(sorted(missing))}")
    sizes = {"views": stack_shape[0], "shape": stack_shape[1:]} if stack_shape else {}
    return ConeGeometry.circular(**(sizes | orbit))


def _from_rtk(root: ElementTree.Element, to_mm: np.ndarray | None) -> np.ndarray:
    if root.tag != "RTKThreeDCircularGeometry":
        raise InputError(f"expected RTK's <RTKThreeDCircularGeometry>, got <{root.tag}>")
    if any(float(element.text or 0) for element in root.iter("RadiusCylindricalDetector")):
        raise InputError("the detector is cylindrical; only flat ones are supported")
    if to_mm is None:
        raise InputError("RTK's geometry is in mm, and the images do not give their pixel size; pass --pixel-mm")
    matrices = [view.findtext("Matrix", "").split() for view in root.iter("Projection")]
    if not matrices or any(len(matrix) != 12 for matrix in matrices):
        raise InputError("expected a <Matrix> of 12 numbers in each <Projection>")
    return np.linalg.inv(to_mm) @ np.array(matrices, float).reshape(-1, 3, 4)
