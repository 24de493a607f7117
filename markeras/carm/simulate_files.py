"""From a CT volume to folders of simulated C-arm scans."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from tqdm import tqdm

from markeras.carm.files.geometry_file import write_geometry
from markeras.carm.files.output import own_folder
from markeras.carm.files.scan_folder import ScanFolder
from markeras.carm.simulator.anatomy import Anatomy
from markeras.carm.simulator.scan import Scene, acquire, draw_scene
from markeras.io.stacks import write_stack
from markeras.tomography.cone_geometry import ConeGeometry


def patient_name(stem: str, hu: np.ndarray) -> str:
    """A name that two volumes share only if their voxels are the same, wherever the files lie."""
    return f"{stem or 'patient'}-{zlib.crc32(np.ascontiguousarray(hu).data):08x}"


def simulate_scans(
    anatomy: Anatomy,
    patient: str,
    out: Path,
    geometry: ConeGeometry,
    *,
    scans: int = 1,
    kinds: Sequence[str] = (),
    varied: bool = False,
    seed: int = 0,
    name: str = "",
) -> None:
    """Write one scan into `out`, or several into numbered folders under it.

    The draws follow from the `seed` and the volume's `name`. Varied scans are for training, where volumes of one name
    must not all get the same tube and implants, so theirs follow from the `patient`.
    """
    salt = zlib.crc32((patient if varied else name or patient).encode())
    with (
        own_folder(out) as partial,
        tqdm(total=scans * len(geometry), desc="Simulating", unit="view", disable=None) as bar,
    ):
        for number in range(scans):
            rng = np.random.default_rng([seed, number, salt])
            scene = draw_scene(anatomy, geometry, rng, kinds=kinds, varied=varied)
            folder = ScanFolder(partial if scans == 1 else partial / f"{number:04}")
            _write_scan(folder, scene, rng, bar, without_metal=not varied)
            implants = [{"kind": implant.kind, "metal": implant.metal} for implant in scene.implants]
            folder.write_about(
                {"patient": patient, "seed": seed, "implants": implants, "physics": asdict(scene.physics)}
            )


def _write_scan(folder: ScanFolder, scene: Scene, rng: np.random.Generator, bar: tqdm, *, without_metal: bool) -> None:
    views = []
    for view in acquire(scene, rng, without_metal=without_metal):
        views.append(view)
        bar.update()
    write_stack(folder.path / "projections.tif", [view.counts for view in views])
    write_stack(folder.path / "masks.tif", [view.mask for view in views])
    if without_metal:
        write_stack(folder.path / "without-metal.tif", [v.without_metal for v in views if v.without_metal is not None])
    for part in views[0].parts:
        write_stack(folder.path / f"masks-{part}.tif", [view.parts[part] for view in views])
    np.savetxt(folder.path / "i0.txt", [view.i0 for view in views], "%d")
    write_geometry(folder.path / "geometry.json", scene.geometry)
