"""Geometry files: RTK's XML, JSON, or a table of matrices or of ASTRA's vectors as text or .npy."""

import inspect
import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from markeras.carm.files.geometry_rows import matrices_of
from markeras.carm.files.number_file import read_numbers
from markeras.carm.files.rtk_geometry import rtk_matrices
from markeras.errors import InputError, check_version
from markeras.io.atomic import whole_file
from markeras.io.stacks import Detector
from markeras.tomography.cone_geometry import ConeGeometry

FORMAT_VERSION = 1


def read_geometry(path: Path, stack_shape: tuple[int, ...] | None, detector: Detector | None = None) -> ConeGeometry:
    """The geometry of a stack of (views, rows, columns), or without one, of the detector that the file describes.

    RTK's matrices end in mm, so they need the images' `detector`.
    """
    content, shape = path.read_bytes(), stack_shape[1:] if stack_shape else None
    start = content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    geometry: ConeGeometry | np.ndarray
    try:
        if start.startswith(b"<"):
            geometry = rtk_matrices(ElementTree.fromstring(content), detector, shape)
        elif start.startswith(b"{"):
            geometry = _from_json(json.loads(content), stack_shape)
        elif path.suffix.lower() == ".json":
            geometry = matrices_of(np.array(json.loads(content), float), shape)
        else:
            geometry = matrices_of(read_numbers(path), shape)
        if stack_shape is not None:
            return ConeGeometry.of(geometry, stack_shape)
        if not isinstance(geometry, ConeGeometry):
            raise InputError('expected JSON with the detector\'s "shape", as [rows, columns]')
        return geometry
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, TypeError, IndexError, ElementTree.ParseError) as error:
        raise InputError(f"{path}: not RTK's XML, nor JSON or a table of 3x4 matrices ({error})") from error


def write_geometry(path: Path, geometry: ConeGeometry) -> None:
    document = {"version": FORMAT_VERSION, "shape": geometry.shape, "matrices": geometry.matrices.tolist()}
    with whole_file(path) as partial:
        partial.write_text(json.dumps(document))


def _from_json(document: dict[str, Any], stack_shape: tuple[int, ...] | None) -> ConeGeometry | np.ndarray:
    if not document.keys() & {"matrices", "cone_vec", "orbit"}:
        raise InputError('expected "matrices", with one 3x4 matrix a view, "cone_vec" or "orbit"')
    check_version("geometry", document.get("version", 1), FORMAT_VERSION)
    if "orbit" not in document or "matrices" in document:
        shape = document.get("shape") or (stack_shape[1:] if stack_shape else None)
        matrices = matrices_of(np.array(document.get("matrices", document.get("cone_vec")), float), shape)
        return ConeGeometry(matrices, document["shape"]) if "shape" in document else matrices
    orbit = document["orbit"]
    known = inspect.signature(ConeGeometry.circular).parameters
    if unknown := set(orbit) - set(known):
        raise InputError(f"an orbit has {', '.join(known)}; got {', '.join(sorted(unknown))}")
    # A default here would be another scanner's, and silently wrong.
    if missing := {"arc_deg", "source_isocentre_mm", "source_detector_mm", "pixel_mm"} - set(orbit):
        raise InputError(f"the orbit lacks {', '.join(sorted(missing))}")
    for name, value in orbit.items():
        if np.asarray(value).dtype.kind not in "iuf" or not np.isfinite(value).all():
            raise InputError(f"the orbit's {name} must be a finite number, got {value!r}")
    sizes = {"views": stack_shape[0], "shape": stack_shape[1:]} if stack_shape else {}
    return ConeGeometry.circular(**(sizes | orbit))
