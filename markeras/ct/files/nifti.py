"""CT volumes in NIfTI files."""

import gzip
import shutil
import weakref
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from markeras.ct.files.slices import CtSlice, StoredSlice, check_grid, check_slice_count
from markeras.errors import InputError, blaming
from markeras.io.nifti import LPS_RAS_FLIP, nifti_stem

MAX_VOXELS = 2**31
CORRECTED_MARK = "MAR by markeras"
_CHUNK_VOXELS = 2**21
_DAMAGED = "truncated or damaged NIfTI"
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
# Fat reads -100 HU. Masks, MR and normalised CT have nothing so low.
_LEAST_CT_HU = -50


@dataclass(frozen=True, slots=True, kw_only=True)
class NiftiSlice(CtSlice):
    def load(self) -> StoredSlice:
        volume = load_volume(self.path)
        return volume.scaled(np.array(volume.axial(volume.stored)[self.phase, self.frame]))


class Volume:
    """A file's voxels as they are stored. They stay on the disk, unpacked into a temporary file if need be."""

    def __init__(self, image: Any, path: Path, *, copy_in: Path | None = None) -> None:
        """With `copy_in`, a folder, the voxels are a copy there that may be changed and saved."""
        self.image, self._writable = image, copy_in is not None
        packed = path.suffix.lower() == ".gz"
        self._file = TemporaryFile(dir=copy_in) if packed or copy_in else path.open("rb")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        if packed or copy_in:
            with gzip.open(path) if packed else path.open("rb") as source:
                shutil.copyfileobj(source, self._file)
            self._file.flush()

    @property
    def stored(self) -> np.ndarray:
        """Mapped afresh each time, so that the pages of earlier slices do not pile up in memory."""
        proxy = self.image.dataobj
        return np.memmap(self._file, proxy.dtype, "r+" if self._writable else "r", proxy.offset, proxy.shape, "F")

    def save(self, path: Path, description: str) -> None:
        """Every byte of the header stays as it was, but for the description."""
        field, offset = self.image.header.structarr.dtype.fields["descrip"]
        self._file.seek(offset)
        self._file.write(description.encode()[: field.itemsize - 1].ljust(field.itemsize, b"\0"))
        self._file.seek(0)
        with gzip.open(path, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
            shutil.copyfileobj(self._file, file)

    def axial(self, voxels: np.ndarray) -> np.ndarray:
        """A view of an array of the file's shape as [phase, slice, row, column]."""
        return voxels[(..., *[None] * (4 - voxels.ndim))].transpose(3, *_axes(self.image))

    def scaled(self, stored: np.ndarray) -> StoredSlice:
        return StoredSlice(stored, self.image.dataobj.slope, self.image.dataobj.inter)

    def to_hu(self, stored: np.ndarray) -> np.ndarray:
        return self.scaled(stored).to_hu(stored)


def _open(path: Path) -> Any:
    import nibabel

    with blaming(path, _DAMAGED):
        return nibabel.load(path)


def _axes(image: Any) -> tuple[int, int, int]:
    """The voxel axes that run through slices, rows and columns. Tools store a volume in any order."""
    directions = image.affine[:3, :3] / np.linalg.norm(image.affine[:3, :3], axis=0)
    through = int(np.abs(directions[2]).argmax())
    rows, columns = sorted({0, 1, 2} - {through}, key=lambda axis: -abs(directions[1, axis]))
    return through, rows, columns


def nifti_slices(path: Path, patient_id: str) -> list[NiftiSlice]:
    """The axial slices of a file, from its header alone."""
    image = _open(path)
    if not 2 <= image.ndim <= 4 or image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: not a CT volume: {image.shape} voxels of {image.get_data_dtype()}")
    if np.prod(image.shape, dtype=float) > MAX_VOXELS:
        raise InputError(f"{path}: {image.shape} voxels are past the limit of {MAX_VOXELS}")
    unit_mm = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1)
    voxel_mm = np.linalg.norm(image.affine[:3, :3], axis=0) * unit_mm
    if not (np.isfinite(image.affine).all() and voxel_mm.all()):
        raise InputError(f"{path}: the affine gives no voxel size")
    sizes, (through, rows, columns) = (*image.shape, 1, 1), _axes(image)
    if through != 2 and (sizes[2] == 1 or voxel_mm[2] > 1.5 * voxel_mm[:2].max()):
        plane = "coronal" if rows == 2 else "sagittal"
        raise InputError(f"{path}: a {plane} reformat; only the axial slices can be corrected")
    shape, pixel_mm = (sizes[rows], sizes[columns]), (float(voxel_mm[rows]), float(voxel_mm[columns]))
    check_grid(path, shape, pixel_mm)
    check_slice_count(path, sizes[through] * sizes[3])
    to_patient = (LPS_RAS_FLIP @ image.affine)[:3] * unit_mm
    orientation = (to_patient[:, [columns, rows]] / voxel_mm[[columns, rows]]).T
    normal = np.cross(*orientation)
    normal /= np.copysign(np.linalg.norm(normal), normal[2])
    origins = to_patient[:, 3] + np.arange(sizes[through])[:, None] * to_patient[:, through]
    return [
        NiftiSlice(
            path=path,
            frame=frame,
            phase=phase,
            patient_id=patient_id,
            key=f"{nifti_stem(path)}#{phase}#{frame}",
            pixel_mm=pixel_mm,
            shape=shape,
            position_mm=float(origins[frame] @ normal),
            origin_mm=tuple(origins[frame].tolist()),
            orientation=tuple(orientation.ravel().tolist()),
            corrected_by="markeras" if CORRECTED_MARK.encode() in image.header["descrip"].item() else "",
        )
        for phase in range(sizes[3])
        for frame in range(sizes[through])
    ]


def load_volume(path: Path) -> Volume:
    return _load_volume(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _load_volume(path: Path, modified_ns: int) -> Volume:
    """The last volume is kept, because gzip cannot seek to a slice."""
    image = _open(path)
    with blaming(path, _DAMAGED):
        volume = Volume(image, path)
        starts = range(0, volume.stored.size, _CHUNK_VOXELS)
        chunks = (volume.stored.ravel("F")[start : start + _CHUNK_VOXELS] for start in starts)
        ends = np.array([(np.fmin.reduce(chunk), np.fmax.reduce(chunk)) for chunk in chunks])
    least, most = np.fmin.reduce(volume.to_hu(ends), axis=None), np.fmax.reduce(volume.to_hu(ends), axis=None)
    if not least <= _LEAST_CT_HU:
        raise InputError(f"{path}: the values are not HU: they run from {least:g} to {most:g}, with no air or fat")
    return volume
