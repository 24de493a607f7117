"""Write a changed copy of a series in the format that it came in."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from markeras.ct.files.series import Series
from markeras.ct.files.slices import StoredSlice
from markeras.ct.files.volumes.slices import load_volume
from markeras.ct.output.dicom_derived import Derivation, DerivedDicom
from markeras.io.atomic import whole_file, whole_folder


class DerivedVolume:
    """Keeps the source's header: its affines, data type and scaling."""

    def __init__(self, series: Series, path: Path, derivation: Derivation) -> None:
        self.series, self.path, self.derivation = series, path, derivation
        self._copy = load_volume(series.path).copy(path.parent)

    def write(self, index: int, image: StoredSlice) -> None:
        where = self.series.slices[index]
        self._copy.axial(self._copy.stored)[where.phase, where.frame] = image.values

    def finish(self) -> None:
        self._copy.save(self.path, f"{self.derivation.prefix} by markeras: {self.derivation.meaning}")


@contextmanager
def derived_series(series: Series, path: Path, derivation: Derivation) -> Iterator[DerivedDicom | DerivedVolume]:
    """Yield a writer, to `write(index, image)` every slice. `path` appears only if the block succeeds.

    `path` is a new folder for DICOM, and a new file with the `output_suffix` of a volume.
    """
    if series.is_volume and path.exists():
        raise FileExistsError(f"{path}: already exists, and is never overwritten")
    with whole_file(path) if series.is_volume else whole_folder(path) as partial:
        writer = (DerivedVolume if series.is_volume else DerivedDicom)(series, partial, derivation)
        yield writer
        writer.finish()
