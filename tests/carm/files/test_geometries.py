from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from carm_phantoms import c_arm

from markeras.carm.files.geometry_file import read_geometry, write_geometry
from markeras.carm.files.scan_input import Layout, ScanInput
from markeras.errors import InputError
from markeras.io.stacks import Stack, read_stack

RTK = Path(__file__).parents[2] / "rtk"
GEOMETRY = c_arm(5, 16).remapped(np.eye(3), (14, 20))
POINTS = [(0, 0, 0), (20, -10, 30), (-5, 40, 9)]
ROWS = GEOMETRY.matrices.reshape(5, 12)


def cone_vec(geometry):
    """ASTRA's source, middle of the detector, and steps from pixel (0, 0) to (0, 1) and to (1, 0)."""
    rays = np.linalg.inv(geometry.matrices[:, :, :3])
    source = -(rays @ geometry.matrices[:, :, 3:])[..., 0]
    middle = source + 2 * rays @ ((geometry.shape[1] - 1) / 2, (geometry.shape[0] - 1) / 2, 1)
    return np.hstack([source, middle, 2 * rays[..., 0], 2 * rays[..., 1]])


def text(rows, between=" "):
    return "\n".join(between.join(map(str, row)) for row in rows)


TABLES = {
    "rows.txt": lambda path: np.savetxt(path, ROWS, header="one view a line"),
    "blocks.txt": lambda path: path.write_text("\n\n".join(map(text, GEOMETRY.matrices))),
    "titled.csv": lambda path: path.write_text("Scan 7\np11,p12,p13\n" + text(ROWS, ","), "utf-8-sig"),
    "german.csv": lambda path: path.write_text(text(ROWS, ";").replace(".", ","), "utf-16"),
    "matrices.npy": lambda path: np.save(path, GEOMETRY.matrices),
    "list.json": lambda path: path.write_text(str(GEOMETRY.matrices.tolist())),
    "astra.txt": lambda path: np.savetxt(path, cone_vec(GEOMETRY)),
    "astra.npy": lambda path: np.save(path, cone_vec(GEOMETRY)),
    "astra.json": lambda path: path.write_text(f'{{"cone_vec": {cone_vec(GEOMETRY).tolist()}}}'),
    "astra-as-matrices.json": lambda path: path.write_text(f'{{"matrices": {cone_vec(GEOMETRY).tolist()}}}'),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_table_gives_the_same_geometry(name, tmp_path):
    TABLES[name](tmp_path / name)
    np.testing.assert_allclose(read_geometry(tmp_path / name, (5, 14, 20)).locate(POINTS), GEOMETRY.locate(POINTS))


@pytest.mark.parametrize(("line", "cause"), [("1 2 3", "expected 12 numbers"), ("#REF! 1 2", "expected only numbers")])
def test_a_bad_line_is_named(line, cause, tmp_path):
    (tmp_path / "rows.txt").write_text(f"{text(ROWS)}\n{line}")
    with pytest.raises(InputError, match=f"rows.txt: line 6: {cause}"):
        read_geometry(tmp_path / "rows.txt", (5, 14, 20))


@pytest.mark.parametrize(
    ("options", "store"),
    [
        ({"reverse_views": True}, lambda views: views[::-1]),
        ({"flip_left_right": True}, lambda views: views[:, :, ::-1]),
        ({"flip_top_bottom": True}, lambda views: views[:, ::-1]),
        ({"transpose": True, "flip_left_right": True}, lambda views: views[:, :, ::-1].swapaxes(1, 2)),
    ],
)
def test_the_geometry_follows_views_that_were_stored_another_way(options, store, tmp_path):
    write_geometry(tmp_path / "geometry.json", GEOMETRY)

    def marked(geometry):
        views = np.zeros((5, *geometry.shape))
        views[(range(5), *np.rint(geometry.locate(POINTS[1])[:, 0]).astype(int).T[::-1])] = 1
        return views

    stored = store(marked(GEOMETRY))
    np.testing.assert_array_equal(marked(Layout(**options).geometry(tmp_path / "geometry.json", Stack(stored))), stored)


def located(stack, path=RTK / "geometry.xml", **options):
    return ScanInput(path, path, layout=Layout(**options)).placed(stack)[1].locate(POINTS)


def rtk_geometry_moved(folder, mm):
    """RTK's file, with the detector's zero moved."""
    parts = (RTK / "geometry.xml").read_text().replace("</Matrix>", "<Matrix>").split("<Matrix>")
    for index in range(1, len(parts), 2):
        matrix = np.array([[1, 0, mm[0]], [0, 1, mm[1]], [0, 0, 1]]) @ np.array(parts[index].split(), float).reshape(
            3, 4
        )
        parts[index] = f"<Matrix>{text(matrix)}</Matrix>"
    (folder / "moved.xml").write_text("".join(parts))
    return folder / "moved.xml"


def test_rtks_geometry_finds_the_first_pixel_of_images_without_an_origin(tmp_path):
    stack = read_stack(RTK / "projections.mha")
    bare, expected = Stack(stack.values), located(stack)
    np.testing.assert_allclose(located(bare, pixel_mm=8), expected)
    np.testing.assert_allclose(located(bare, rtk_geometry_moved(tmp_path, (156, 140)), pixel_mm=8), expected)
    unclear = rtk_geometry_moved(tmp_path, (80, 70))
    with pytest.raises(InputError, match="--origin-mm"):
        located(bare, unclear, pixel_mm=8)
    np.testing.assert_allclose(located(bare, unclear, pixel_mm=8, origin_mm=(-76, -70)), expected)


def test_a_pixel_size_keeps_a_metaimages_origin(tmp_path):
    image = sitk.ReadImage(RTK / "projections.mha")
    image.SetOrigin((-120, -130, 0))
    sitk.WriteImage(image, tmp_path / "views.mha")
    stack = read_stack(tmp_path / "views.mha")
    np.testing.assert_allclose(located(stack, pixel_mm=8), located(stack))


def test_rtks_orbit_turns_about_the_patients_long_axis():
    stack = read_stack(RTK / "projections.mha")
    geometry = read_geometry(RTK / "geometry.xml", stack.values.shape, stack.detector)
    assert abs(geometry.axis[2]) > 0.99
    assert geometry.sources[0, 1] < -0.9  # at a gantry angle of 10 degrees, the source is in front of the patient
