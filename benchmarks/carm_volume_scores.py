"""Errors of a reconstructed volume against the simulated scene that it shows."""

import numpy as np
from scipy import ndimage

SOFT_HU = (-150, 150)


def truth_of(scene, grid):
    """The patient's HU at each voxel, and the voxels' distances in mm from all metal and from the screws."""
    to_patient = np.linalg.inv(scene.pose) @ grid.affine
    to_index = np.eye(4)[[2, 1, 0, 3]] / scene.anatomy.voxel_mm
    to_index[:3, 3], to_index[3, 3] = (np.array(scene.anatomy.hu.shape) - 1) / 2, 1
    hu = ndimage.affine_transform(scene.anatomy.hu, to_index @ to_patient, output_shape=grid.shape, order=1, cval=-1000)
    metal, screws = np.zeros((2, *grid.shape), bool)
    for implant in scene.implants:
        for solid in implant.solids:
            index = tuple(_voxels_in(solid, to_patient, grid.shape))
            metal[index] = True
            screws[index] |= implant.kind == "screw"
    return hu, *(ndimage.distance_transform_edt(~mask) * grid.voxel_mm for mask in (metal, screws))


def _voxels_in(solid, to_patient, shape):
    to_solid = np.linalg.inv(solid.pose) @ to_patient
    back = np.linalg.inv(to_solid)[:3]
    reach = np.abs(back[:, :3]).sum(axis=1)
    low, high = (np.clip(end, 0, shape).astype(int) for end in (back[:, 3] - reach, back[:, 3] + reach + 2))
    index = np.indices(high - low).reshape(3, -1) + low[:, None]
    local = to_solid[:3, :3] @ index + to_solid[:3, 3:]
    round_axes = {"box": 0, "cylinder": 2}.get(solid.kind, 3)
    inside = (np.sum(local[:round_axes] ** 2, axis=0) <= 1) & (np.abs(local) <= 1).all(axis=0)
    return index[:, inside & ((solid.kind != "dome") | (local[2] >= 0))]


def biases(hu, reference, truth, radius_mm, voxel_mm):
    """Mean errors: of soft tissue in the middle and at the rim, and 1 to 2 mm from a screw against the `reference`."""
    patient, from_metal, from_screws = truth
    z, y, x = ((axis - (len(hu) - 1) / 2) * voxel_mm / radius_mm for axis in np.indices(hu.shape, sparse=True))
    radius, slab = np.hypot(x, y), np.abs(z) < 0.7
    soft = slab & (patient > SOFT_HU[0]) & (patient < SOFT_HU[1]) & (from_metal > 5)
    halo = slab & (radius < 0.95) & (from_metal >= 1) & (from_screws <= 2)
    middle, rim = ((hu - patient)[soft & ring].mean() for ring in (radius < 0.3, (radius > 0.8) & (radius < 0.95)))
    return float(middle), float(rim), float((hu.astype(float) - reference)[halo].mean())
