"""A first look at the labels of measured scans, around a build of training shards."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from markeras.carm.files.projections import read_labelled
from markeras.carm.files.scan_folder import find_scans
from markeras.carm.learning.examples import MOST_METAL
from markeras.carm.segmentation.overlay import overlay
from markeras.errors import InputError

_SHOWN_VIEWS = 6


@contextmanager
def labels_inspected(source: Path, out: Path) -> Iterator[None]:
    """Refuse a bad measured scan before the block builds shards into `out`, and then add pictures of the labels."""
    measured, pictures = [scan for scan in find_scans(source, required=False) if "physics" not in scan.about], {}
    for scan in tqdm(measured, "Labelling", leave=False, disable=None):
        some = read_labelled(scan, _SHOWN_VIEWS)
        if some.masks.mean() > MOST_METAL:
            raise InputError(
                f"{scan.path}: {some.masks.mean():.0%} of the pixels are labelled metal; are the masks inverted?"
            )
        name = "-".join(scan.path.relative_to(source).parts) or source.resolve().name
        pictures[name] = overlay(some.views, some.masks, None, range(len(some.views)), some.chosen.tolist())
    yield
    for name, picture in pictures.items():
        (out / "overlays").mkdir(exist_ok=True)
        picture.save(out / "overlays" / f"{name}.png")
