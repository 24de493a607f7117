"""A C-arm scan of a CT volume with implants: polychromatic, with scatter, blur and noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from markeras.carm.simulator.anatomy import Anatomy, made_up_body, made_up_bones, plastics
from markeras.carm.simulator.detection import Physics, detect, in_field
from markeras.carm.simulator.surgery import Implant, Site, draw_implants
from markeras.simulation.draws import log_uniform
from markeras.simulation.solids import Solid, frame, path_lengths_mm
from markeras.simulation.spectra import tube_spectrum
from markeras.tomography.cone_geometry import ConeGeometry

# Metal whose own masks are kept, to measure its recall.
PARTS = ("k-wire", "outside")
_AIR_COUNTS = 40000
_PAPER_PIXEL_MM = 0.163  # at the isocentre
_SCATTER_MM = 40
_CHUNK_VIEWS = 25
_MOTION_CYCLES = 3


@dataclass(frozen=True)
class View:
    """Detector counts with and without the metal, where the metal is, and the counts in air."""

    counts: np.ndarray
    without_metal: np.ndarray | None
    mask: np.ndarray
    parts: dict[str, np.ndarray]
    i0: float


@dataclass(frozen=True, eq=False)
class Scene:
    """`pose` takes a point of the patient to the scanner's frame. `extras` are (material, density, solids).

    The patient sways by a sine of three cycles a scan, with the amplitudes `motion_mm` along the axis and across it.
    """

    geometry: ConeGeometry
    pose: np.ndarray
    anatomy: Anatomy | None
    implants: list[Implant]
    physics: Physics
    extras: list[tuple[str, float, list[Solid]]] = field(default_factory=list)
    motion_mm: tuple[float, float] = (0.0, 0.0)

    def poses(self) -> np.ndarray:
        """(views, 4, 4): `pose` at the time of each view."""
        across, _, along = frame(self.geometry.axis, (1, 0, 0))
        sway = np.sin(2 * np.pi * _MOTION_CYCLES * np.arange(len(self.geometry)) / len(self.geometry))
        poses = np.tile(self.pose, (len(sway), 1, 1))
        poses[:, :3, 3] += np.outer(sway, self.motion_mm[0] * along + self.motion_mm[1] * across)
        return poses


def papers_c_arm(views: int, pixels: int) -> ConeGeometry:
    """With its detector of 298 mm binned to so many pixels a side."""
    return ConeGeometry.circular(views=views, shape=(pixels, pixels), pixel_mm=0.305 * 976 / pixels)


def draw_scene(
    anatomy: Anatomy,
    geometry: ConeGeometry,
    rng: np.random.Generator,
    *,
    kinds: Sequence[str] = (),
    varied: bool = False,
) -> Scene:
    """Lay the limb along the scanner's axis, with a bone near the isocentre, and operate on it.

    `varied` is for training: any pose, tube, dose, scatter and pixel pitch, and made-up tissue beside the real.
    """
    tilt = Rotation.from_rotvec(rng.normal(0, 0.25 if varied else 0.07, 3))
    axes = (tilt * Rotation.from_rotvec((0, 0, rng.uniform(0, 2 * np.pi)))).as_matrix()
    axes = Rotation.align_vectors([geometry.axis], [(0, 0, 1)])[0].as_matrix() @ axes
    centre = rng.normal(anatomy.bone_near(np.zeros(3), 100 if varied else 10, rng), 6)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = axes, -axes @ centre
    if varied:
        geometry = _zoomed_and_turned(geometry, rng)
    radius = geometry.field_mm / 2
    site = Site(anatomy, centre, axes.T @ geometry.axis, min(radius, 100) if varied else radius)
    implants = draw_implants(site, rng, kinds)
    if not varied:
        # At one dose, a binned pixel counts more photons.
        photons = round(Physics.photons * (geometry.isocentre_pixel_mm / _PAPER_PIXEL_MM) ** 2, -2)
        return Scene(geometry, pose, anatomy, implants, Physics(photons=max(photons, 100)))

    real = rng.random() < 0.75
    extras = [("water", rng.uniform(0.9, 1.1), made_up_body(centre, rng))] if not real or rng.random() < 0.15 else []
    bones = made_up_bones(centre, min(radius, 70), int(rng.integers(0, 3) if real else rng.integers(1, 7)), rng)
    extras += [("bone", rng.uniform(0.15, 0.75), [bone]) for bone in bones]
    if rng.random() < 0.3:
        extras.append(("water", rng.uniform(0.5, 1.5), plastics(centre, radius, rng)))
    return Scene(geometry, pose, anatomy if real else None, implants, Physics.drawn(rng), extras)


def _zoomed_and_turned(geometry: ConeGeometry, rng: np.random.Generator) -> ConeGeometry:
    pixel_mm = log_uniform(rng, 0.13, 0.3) if rng.random() < 0.55 else log_uniform(rng, 0.3, 1.2)
    turn = rng.uniform(0, 2 * np.pi) * (rng.random() < 0.5)
    image = np.eye(3)
    image[:2, :2] = Rotation.from_rotvec((0, 0, turn)).as_matrix()[:2, :2] * geometry.isocentre_pixel_mm / pixel_mm
    middle = (np.array(geometry.shape[::-1]) - 1) / 2
    image[:2, 2] = middle - image[:2, :2] @ middle
    return geometry.remapped(image)


def acquire(scene: Scene, rng: np.random.Generator, *, without_metal: bool = True) -> Iterator[View]:
    """Each view in turn. A pixel's mask says whether the ray through its centre meets metal."""
    physics, shape = scene.physics, scene.geometry.shape
    spectrum = tube_spectrum(physics.kvp, aluminium_mm=physics.aluminium_mm, copper_mm=physics.copper_mm, bin_kev=10)
    seen = ConeGeometry(scene.geometry.matrices @ scene.poses(), shape)
    scatter_pixels = _SCATTER_MM / scene.geometry.isocentre_pixel_mm
    lit = in_field(shape, physics)
    drift = rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, len(seen))
    for matrix, tissue, phase in zip(seen.matrices, _tissue_mm(scene, seen), drift, strict=True):
        clean = spectrum.transmission(tissue)
        metal = {
            name: path_lengths_mm(
                (s for i in scene.implants if i.metal == name for s in i.solids), matrix, shape, physics.samples
            )
            for name in sorted({implant.metal for implant in scene.implants})
        }
        if physics.metal_blur_pixels:
            width = physics.metal_blur_pixels * physics.samples
            metal = {name: ndimage.gaussian_filter(mm, width, truncate=2.5) for name, mm in metal.items()}
        rays = np.flatnonzero(sum(metal.values()) > 0)
        row, column = np.divmod(rays, shape[1] * physics.samples)
        pixels = row // physics.samples * shape[1] + column // physics.samples
        paths = {name: mm.ravel()[pixels] for name, mm in tissue.items()}
        lost = clean.ravel()[pixels] - spectrum.transmission(
            paths | {name: mm.ravel()[rays] for name, mm in metal.items()}
        )
        primary = clean - np.bincount(pixels, lost / physics.samples**2, clean.size).reshape(shape).astype(np.float32)

        parts = {
            kind: lit
            & (path_lengths_mm((s for i in scene.implants if i.kind == kind for s in i.solids), matrix, shape) > 0.02)
            for kind in {implant.kind for implant in scene.implants}
        }
        i0 = round(_AIR_COUNTS * (1 + 0.15 * np.sin(phase)))  # automatic exposure control
        yield View(
            counts=detect(primary, i0, scatter_pixels, physics, rng),
            without_metal=detect(clean, i0, scatter_pixels, physics, rng) if without_metal else None,
            mask=np.any(list(parts.values()), axis=0),
            parts={kind: parts[kind] for kind in PARTS if kind in parts},
            i0=i0,
        )


def _tissue_mm(scene: Scene, seen: ConeGeometry) -> Iterator[dict[str, np.ndarray]]:
    for start in range(0, len(seen), _CHUNK_VIEWS):
        chunk = seen[start : start + _CHUNK_VIEWS]
        water, bone = np.zeros((2, len(chunk), *seen.shape), np.float32)
        if scene.anatomy:
            water, bone = (project(chunk) for project in scene.anatomy.projectors)
        for view, matrix in enumerate(chunk.matrices):
            tissue = {"water": water[view], "bone": bone[view] * np.float32(scene.physics.bone_gain)}
            for material, density, solids in scene.extras:
                tissue[material] += density * path_lengths_mm(solids, matrix, seen.shape)
            yield tissue
