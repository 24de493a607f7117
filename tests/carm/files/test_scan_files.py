import json

import ct_files  # noqa: F401 (its plug-in compresses DICOM)
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from carm_phantoms import c_arm
from PIL import Image
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, JPEGLSLossless, XRayAngiographicImageStorage, generate_uid

from markeras.carm.files.geometry_file import read_geometry, write_geometry
from markeras.errors import InputError
from markeras.io.stacks import read_masks, read_stack, write_stack

VIEWS = np.random.default_rng(0).integers(0, 60000, (12, 20, 24), np.uint16)
ORBIT = {"arc_deg": 200, "source_isocentre_mm": 622, "source_detector_mm": 1164, "pixel_mm": 0.305 * 976 / 16}


def write_dicom(path, frames, compress=False, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.update({"SOPClassUID": XRayAngiographicImageStorage, "SOPInstanceUID": generate_uid(), **tags})
    dataset.set_pixel_data(frames, "MONOCHROME2", 16)
    if compress:
        dataset.compress(JPEGLSLossless)
    dataset.save_as(path, enforce_file_format=True)


def each_view(write):
    def save(folder):
        folder.mkdir()
        (folder / "notes.txt").write_text("not an image")
        (folder / "._view1.tif").write_bytes(b"left by a Mac")
        for number, view in enumerate(VIEWS):
            write(folder, number, view)

    return save


FORMS = {
    "stack.tif": lambda path: tifffile.imwrite(path, VIEWS),
    "imagej.TIFF": lambda path: tifffile.imwrite(path, VIEWS, imagej=True, byteorder=">"),
    "appended.tif": lambda path: [tifffile.imwrite(path, view, append=True) for view in VIEWS],
    "packbits.tif": lambda path: sitk.WriteImage(sitk.GetImageFromArray(VIEWS), path, useCompression=True),
    "lzw.tif": lambda path: Image.fromarray(VIEWS[0]).save(
        path, save_all=True, append_images=list(map(Image.fromarray, VIEWS[1:])), compression="tiff_lzw"
    ),
    "views.npy": lambda path: np.save(path, VIEWS[..., None].astype(">f4")),
    "views.mha": lambda path: sitk.WriteImage(sitk.GetImageFromArray(VIEWS), path),
    "views.mhd": lambda path: sitk.WriteImage(sitk.GetImageFromArray(VIEWS), path, useCompression=True),
    "views.nrrd": lambda path: sitk.WriteImage(sitk.GetImageFromArray(VIEWS), path, useCompression=True),
    "views.nhdr": lambda path: sitk.WriteImage(sitk.GetImageFromArray(VIEWS), path),
    "RUN0001": lambda path: write_dicom(path, VIEWS),
    "lossless.dcm": lambda path: write_dicom(path, VIEWS, compress=True),
    "tiffs": each_view(lambda folder, number, view: tifffile.imwrite(folder / f"view{number}.tif", view)),
    "pngs": each_view(lambda folder, number, view: Image.fromarray(view).save(folder / f"{number}.png")),
    "dicoms": each_view(lambda folder, n, view: write_dicom(folder / f"IM{n * 5 % 12}", view, InstanceNumber=n + 1)),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_views(name, tmp_path):
    FORMS[name](tmp_path / name)
    np.testing.assert_array_equal(read_stack(tmp_path / name).values, VIEWS)


@pytest.mark.parametrize("name", ["stack.tif", "imagej.TIFF", "appended.tif", "views.npy", "views.mha", "RUN0001"])
def test_a_file_cut_short_is_named(name, tmp_path):
    path = tmp_path / name
    FORMS[name](path)
    path.write_bytes(path.read_bytes()[:6000])
    with pytest.raises(InputError, match=name):
        read_stack(path)


@pytest.mark.parametrize("name", ["views.mha", "views.mhd"])
def test_damage_inside_a_compressed_metaimage_is_named(name, tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(VIEWS // 16), tmp_path / name, useCompression=True)
    data = tmp_path / name.replace("mhd", "zraw")
    content = data.read_bytes()
    data.write_bytes(content[:6000] + b"oops" + content[6004:])
    with pytest.raises(InputError, match=f"{name}: truncated or damaged"):
        read_stack(tmp_path / name)


def test_a_view_of_another_size_is_named(tmp_path):
    FORMS["tiffs"](tmp_path / "views")
    tifffile.imwrite(tmp_path / "views" / "view3.tif", VIEWS[0, :10])
    with pytest.raises(InputError, match=r"view3.tif: has \(10, 24\)"):
        read_stack(tmp_path / "views")


@pytest.mark.parametrize("metadata", [{}, None])
def test_a_page_of_another_size_is_named_but_a_thumbnail_is_left_out(metadata, tmp_path):
    for name, kind in (("odd.tif", 0), ("thumbnail.tif", 1)):
        with tifffile.TiffWriter(tmp_path / name) as file:
            for view in VIEWS:
                file.write(view, metadata=metadata)
            file.write(VIEWS[0, :10], subfiletype=kind, metadata=metadata)
    np.testing.assert_array_equal(read_stack(tmp_path / "thumbnail.tif").values, VIEWS)
    with pytest.raises(InputError, match=r"page 13 has \(10, 24\)"):
        read_stack(tmp_path / "odd.tif")


def test_the_size_limit_holds_for_a_whole_folder(tmp_path, monkeypatch):
    FORMS["tiffs"](tmp_path / "views")
    monkeypatch.setattr("markeras.io.stacks.MAX_PIXELS", VIEWS.size - 1)
    with pytest.raises(InputError, match=r"views: .* past the limit"):
        read_stack(tmp_path / "views")


def test_pixel_sizes_and_origins_are_read(tmp_path):
    image = sitk.GetImageFromArray(VIEWS)
    image.SetSpacing((0.5, 2, 1))
    image.SetOrigin((-3, 7, 0))
    image.SetDirection((1, 0, 0, 0, -1, 0, 0, 0, 1))
    sitk.WriteImage(image, tmp_path / "a.mha")
    detector = read_stack(tmp_path / "a.mha").detector
    np.testing.assert_allclose((detector.to_mm @ (4, 5, 1))[:2], image.TransformIndexToPhysicalPoint((4, 5, 0))[:2])
    write_stack(tmp_path / "masks.tif", VIEWS > 30000, detector)
    np.testing.assert_array_equal(read_masks(tmp_path / "masks.tif").detector.to_mm, detector.to_mm)
    write_dicom(tmp_path / "a.dcm", VIEWS, ImagerPixelSpacing=[2, 0.5])
    np.testing.assert_allclose(read_stack(tmp_path / "a.dcm").detector.to_mm @ (2, 1, 1), (1, 2, 1))
    tifffile.imwrite(tmp_path / "screen.tif", VIEWS, resolution=(72, 72), resolutionunit="inch")
    assert read_stack(tmp_path / "screen.tif").detector is None


@pytest.mark.parametrize("views", [1, 3, 4])
def test_masks_have_one_page_a_view(views, tmp_path):
    write_stack(tmp_path / "masks.tif", VIEWS[:views] > 30000)
    with Image.open(tmp_path / "masks.tif") as image:
        assert (image.n_frames, image.mode) == (views, "L")
    np.testing.assert_array_equal(read_masks(tmp_path / "masks.tif").values, VIEWS[:views] > 30000)


def test_every_json_form_gives_the_same_geometry(tmp_path):
    geometry, path = c_arm(5, 16), tmp_path / "geometry.json"
    write_geometry(path, geometry)
    np.testing.assert_array_equal(read_geometry(path, None).matrices, geometry.matrices)
    for document in ({"matrices": (7 * geometry.matrices).reshape(5, 12).tolist()}, {"orbit": ORBIT}):
        path.write_text(json.dumps(document), "utf-8-sig")
        np.testing.assert_allclose(read_geometry(path, (5, 16, 16)).matrices, geometry.matrices)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps({"matrices": c_arm(4, 16).matrices.tolist()}), "4 matrices, but there are 5 views"),
        (json.dumps({"orbit": ORBIT | {"shape": [16, 20]}}), r"detector has \(16, 20\) pixels"),
        (json.dumps({"orbit": {"arc_deg": 200}}), "lacks pixel_mm"),
        (json.dumps({"orbit": ORBIT | {"sid": 3}}), "got sid"),
        (json.dumps({"orbit": ORBIT | {"pixel_mm": "n/a"}}), "pixel_mm must be a finite number"),
        (json.dumps({"version": 9, "matrices": []}), "newer markeras"),
        ('{"matrices": [[1, 2], [3]]}', "not RTK's XML"),
        ("<RTKThreeDCircularGeometry/>", "--pixel-mm"),
        ("<svg/>", "expected RTK's"),
        ("", "expected a 3x4 matrix"),
    ],
)
def test_a_bad_geometry_file_is_named(text, cause, tmp_path):
    (tmp_path / "geometry").write_text(text)
    with pytest.raises(InputError, match=f"geometry: .*{cause}"):
        read_geometry(tmp_path / "geometry", (5, 16, 16))
