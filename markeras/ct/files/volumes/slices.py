"""The axial slices of a NIfTI, NRRD or MetaImage file."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from markeras.ct.files.slices import CtSlice, StoredSlice, check_grid, check_slice_count
from markeras.ct.files.volumes.itk import ItkVolume, itk_header
from markeras.ct.files.volumes.nifti import NiftiVolume, nifti_header
from markeras.ct.files.volumes.volume import Volume, axes
from markeras.errors import InputError, blaming
from markeras.io.itk import data_file, is_itk
from markeras.io.nifti import LPS_RAS_FLIP, is_nifti, nifti_stem

MAX_VOXELS = 2**31
CORRECTED_MARK = "MAR by markeras"
_CHUNK_VOXELS = 2**21
_DAMAGED = "truncated or damaged volume"
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
# Fat reads -100 HU. Masks, MR and normalised CT have nothing so low.
_LEAST_CT_HU = -50
_ONE_FILE = {".mhd": ".mha", ".nhdr": ".nrrd", ".gz": ".nii.gz"}


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeSlice(CtSlice):
    def load(self) -> StoredSlice:
        volume = load_volume(self.path)
        return volume.scaled(np.array(volume.axial(volume.stored)[self.phase, self.frame]))


def is_volume(path: Path) -> bool:
    return is_nifti(path) or is_itk(path)


def volume_stem(path: Path) -> str:
    return nifti_stem(path) if is_nifti(path) else path.stem


def output_suffix(path: Path) -> str:
    """The same format in one file, which can appear whole or not at all."""
    return _ONE_FILE.get(path.suffix.lower(), path.suffix.lower())


def volume_slices(path: Path, patient_id: str) -> list[VolumeSlice]:
    """The axial slices of a file, from its header alone."""
    with blaming(path, _DAMAGED):
        image = nifti_header(path) if is_nifti(path) else itk_header(path)
    if not 2 <= image.ndim <= 4 or image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: not a CT volume: {image.shape} voxels of {image.get_data_dtype()}")
    if np.prod(image.shape, dtype=float) > MAX_VOXELS:
        raise InputError(f"{path}: {image.shape} voxels are past the limit of {MAX_VOXELS}")
    unit_mm = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1)
    voxel_mm = np.linalg.norm(image.affine[:3, :3], axis=0) * unit_mm
    if not (np.isfinite(image.affine).all() and voxel_mm.all()):
        raise InputError(f"{path}: the affine gives no voxel size")
    sizes, (through, rows, columns) = (*image.shape, 1, 1), axes(image)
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
        VolumeSlice(
            path=path,
            frame=frame,
            phase=phase,
            patient_id=patient_id,
            key=f"{volume_stem(path)}#{phase}#{frame}",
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


def volume_files(path: Path) -> list[Path]:
    """The file, and the one with its voxels if that is another."""
    return list(dict.fromkeys([path, data_file(path) if is_itk(path) else path]))


def load_volume(path: Path) -> Volume:
    with blaming(path, "cannot be read"):
        modified_ns = tuple(one.stat().st_mtime_ns for one in volume_files(path))
    return _load_volume(path, modified_ns)


@lru_cache(maxsize=1)
def _load_volume(path: Path, modified_ns: tuple[int, ...]) -> Volume:
    """The last volume is kept, because gzip cannot seek to a slice."""
    with blaming(path, _DAMAGED):
        volume = NiftiVolume(path) if is_nifti(path) else ItkVolume(path)
        starts = range(0, volume.stored.size, _CHUNK_VOXELS)
        chunks = (volume.stored.ravel("F")[start : start + _CHUNK_VOXELS] for start in starts)
        ends = np.array([(np.fmin.reduce(chunk), np.fmax.reduce(chunk)) for chunk in chunks])
    least, most = np.fmin.reduce(volume.to_hu(ends), axis=None), np.fmax.reduce(volume.to_hu(ends), axis=None)
    if not least <= _LEAST_CT_HU:
        raise InputError(f"{path}: the values are not HU: they run from {least:g} to {most:g}, with no air or fat")
    return volume
