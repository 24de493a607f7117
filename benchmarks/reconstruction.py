"""RMSE of C-arm volumes against the same scan without metal. Arguments: folders of simulated scans."""

import numpy as np
from carm_scans import scans
from scipy import ndimage

import markeras
from markeras.carm.check.consistency import check
from markeras.carm.files.geometry_file import read_geometry
from markeras.carm.files.projections import Exposure
from markeras.carm.reconstruction.inpainting import reconstruct, reconstruction_grid
from markeras.io.stacks import read_masks, read_stack
from markeras.tomography.cone_projectors import Projector

VOXELS, WATER_PER_MM, METAL_HU = 192, 0.02, 2500


def compare(scan):
    views, clean = (
        Exposure.of(scan).apply(read_stack(scan.require(name))) for name in ("projections", "without-metal")
    )
    geometry, truth = read_geometry(scan.require("geometry"), views.shape), read_masks(scan.require("masks")).values
    grid = reconstruction_grid(geometry, voxels=VOXELS)

    def hu(views, masks=None):
        return (
            reconstruct(views, geometry, grid, None if masks is None else check(masks, geometry))
            * (1000 / WATER_PER_MM)
            - 1000
        )

    reference, plain = hu(clean), hu(views)
    z, y, x = (np.arange(VOXELS).reshape(shape) / (VOXELS - 1) * 2 - 1 for shape in ((-1, 1, 1), (-1, 1), (-1,)))
    field = (np.hypot(x, y) < 0.97) & (np.abs(z) < 0.85)
    fine = check(truth, geometry)
    index = np.rint(
        (fine.voxels - (fine.grid.shape[0] - 1) / 2) * fine.grid.voxel_mm / grid.voxel_mm + (VOXELS - 1) / 2
    )
    metal = np.zeros(grid.shape, bool)
    metal[tuple(index[((index >= 0) & (index < VOXELS)).all(axis=1)].astype(int).T)] = True
    tissue = field & (ndimage.gaussian_filter(reference, 1) > -500) & ~ndimage.binary_dilation(metal, iterations=2)

    thresholded = Projector((plain > METAL_HU) & (np.hypot(x, y) < 1), grid.voxel_mm)(geometry) > 0.1
    volumes = {
        "uncorrected": plain,
        "volume thresholded": hu(views, thresholded),
        "markeras": hu(views, markeras.segment(views, geometry)),
    }
    errors = {name: np.sqrt(np.mean(np.square(volume - reference)[tissue])) for name, volume in volumes.items()}
    listed = ", ".join(f"{name} {error:.0f} HU" for name, error in errors.items())
    print(f"{scan.path.name}: {listed}; {errors['markeras'] / errors['uncorrected']:.2f} of uncorrected")


if __name__ == "__main__":
    for scan in scans(200, 320):
        compare(scan)
