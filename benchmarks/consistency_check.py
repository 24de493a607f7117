"""The consistency check at the paper's size, against RTK's dense back and forward projection (needs itk-rtk)."""

import resource
import sys
import time

import numpy as np
from skimage.draw import disk

import markeras
from markeras.simulation.implants import hardware
from markeras.simulation.solids import path_lengths_mm

SHAPE, PIXEL_MM, VOXELS, VOXEL_MM = (976, 976), 0.305, 920, 0.31
RTK_VIEWS = 4


def implants():
    rng = np.random.default_rng(7)
    wire = hardware.wire(np.array([[-50.0, 20, -40], [45, -10, 50]]), 0.8)
    joints = np.linspace((22.0, 8, -75), (26, 2, 75), 9)
    plate = hardware.plate(joints, np.array([1.0, 0, 0]), 30, 5, rng)
    for head in (joints[1:] + joints[:-1]) / 2:
        plate += hardware.screw(head, np.array([-1.0, 0, 0]), 45, 2.25, rng)
    return {"K-wire": wire, "large plate with 8 screws": plate}


def with_blobs(masks):
    """Five discs in each view, of 5 to 30 pixels in radius on the paper's detector."""
    rng, result, scale = np.random.default_rng(0), masks.copy(), masks.shape[1] / SHAPE[0]
    for mask in result:
        for row, column, radius in rng.uniform((0, 0, 5), (*SHAPE, 30), (5, 3)) * scale:
            mask[disk((row, column), radius, shape=mask.shape)] = True
    return result


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def time_ours():
    times = {}
    geometry = markeras.ConeGeometry.circular()
    masks = np.empty((len(geometry), *SHAPE), bool)
    for name, solids in implants().items():
        for mask, matrix in zip(masks, geometry.matrices, strict=True):
            mask[:] = path_lengths_mm(solids, matrix, SHAPE) > 0
        for step in (1, 4, 10):
            scan = (np.ascontiguousarray(masks[::step]), geometry[::step])
            runs = [seconds(markeras.consistency_check, *scan, voxels=VOXELS, voxel_mm=VOXEL_MM) for _ in range(2)]
            times[name, 400 // step] = runs
        print(f"{name}: {seconds(markeras.consistency_check, masks, geometry):.1f} s on the larger default grid")
        print(f"{name}: 400 views take {times[name, 400][1] / times[name, 40][1]:.1f} times as long as 40")
        blobs = with_blobs(masks[::4]) > masks[::4]
        left = markeras.consistency_check(masks[::4] | blobs, geometry[::4])[blobs].mean()
        print(f"{name}: the check removes {1 - left:.2%} of the area of false blobs")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Peak memory of the whole process: {peak / 1e9:.1f} GB")
    return times


def rtk_seconds_a_view():
    import rtk_peer as rtk

    orbit = rtk.orbit((np.arange(RTK_VIEWS) + 0.5) * 200 / RTK_VIEWS)
    # Filled, so that the memory is there before the clock starts.
    volume, views = np.full((VOXELS,) * 3, 0, np.float32), np.ones((RTK_VIEWS, *SHAPE), np.float32)
    back = seconds(rtk.backproject, views, PIXEL_MM, orbit, volume, VOXEL_MM)
    return (back + seconds(rtk.project, volume, VOXEL_MM, orbit, SHAPE, PIXEL_MM)) / RTK_VIEWS


if __name__ == "__main__":
    ours, dense = time_ours(), rtk_seconds_a_view()
    print(f"RTK: {dense:.2f} s a view, from {RTK_VIEWS} views")
    for (name, views), (first, again) in ours.items():
        print(
            f"{name}, {views} views: {again:.2f} s, {dense * views / again:.0f} times as fast as RTK; "
            f"with compiling {first:.2f} s, {dense * views / first:.0f} times"
        )
