"""`--metal` and `--protect`."""

import numpy as np
import pytest
import SimpleITK
from ct_files import body, corrected, hu_by_pydicom, only_output, reduce, write_series, write_structure_set

import markeras
from markeras.ct.files.series import only_series
from markeras.ct.marks import Marked
from markeras.errors import InputError

# The pixels whose centres are in the square of `write_structure_set`.
SQUARE = np.s_[:, 24:30, 24:30]


def write_mask(path, series_folder, box):
    """Only the box itself, as 3D Slicer crops a segmentation."""
    affine = only_series(series_folder).affine()
    image = SimpleITK.GetImageFromArray(np.ones(body()[box].shape, np.uint8))
    image.SetSpacing(np.diag(affine)[:3].tolist())
    image.SetOrigin((affine @ [*(side.start or 0 for side in box[::-1]), 1])[:3].tolist())
    SimpleITK.WriteImage(image, path)
    return str(path)


@pytest.mark.parametrize("given", ["ctv", "mask.nii.gz", "mask.seg.nrrd", "mask.mhd"])
def test_a_protected_region_keeps_its_values(tmp_path, given):
    write_structure_set(tmp_path / "in" / "rs", write_series(tmp_path / "in"))
    entry = write_mask(tmp_path / "in" / given, tmp_path / "in", SQUARE) if "." in given else given
    result = reduce(tmp_path / "in", tmp_path / "out", marked=Marked(protect=(entry,)))
    expected = corrected(body())
    expected[SQUARE] = body()[SQUARE]
    np.testing.assert_array_equal(hu_by_pydicom(only_output(result)), expected)
    assert result.written[0].record["protected"] == [entry]


def test_the_marks_count_towards_the_name(tmp_path):
    write_structure_set(tmp_path / "in" / "rs", write_series(tmp_path / "in"))
    path = write_mask(tmp_path / "mask.nii", tmp_path / "in", SQUARE)

    def name(**marks):
        return only_output(reduce(tmp_path / "in", tmp_path / "out", marked=Marked(**marks))).name

    names = [name(), name(metal=("CTV",)), name(protect=("CTV",)), name(protect=(path,))]
    assert name(protect=(path,)) == names[-1]
    write_mask(path, tmp_path / "in", np.s_[1:2, 3:9, 3:9])
    assert len({*names, name(protect=(path,))}) == 5


def test_the_command_outlines_marked_metal(tmp_path, run_command):
    write_structure_set(tmp_path / "in" / "rs", write_series(tmp_path / "in", body(metal=())))
    assert "4 of 4 slices changed" in run_command(
        "reduce", tmp_path / "in", tmp_path / "out", "--metal", "CTV", "--method", "li"
    )
    (page,) = tmp_path.glob("out/markeras-evidence/*/report.html")
    assert "<dd>Metal_1</dd><dt>Marked as metal by the user</dt><dd>CTV</dd>" in page.read_text()


def test_an_unknown_name_leaves_the_series_out(tmp_path):
    write_structure_set(tmp_path / "in" / "rs", write_series(tmp_path / "in"))
    result = reduce(tmp_path / "in", tmp_path / "out", marked=Marked(metal=("Hip",)))
    assert not result.written
    assert "'Hip' is neither a file nor a contour of this series; its contours are CTV" in result.refused[0]


def test_a_mask_file_is_never_laid_on_two_patients(tmp_path):
    for name in "AB":
        write_series(tmp_path / "in" / name, PatientID=name)
    path = write_mask(tmp_path / "mask.nii", tmp_path / "in" / "A", SQUARE)
    with pytest.raises(InputError, match="holds 2 patients"):
        reduce(tmp_path / "in", tmp_path / "out", marked=Marked(metal=(path,)))


@pytest.mark.parametrize("method", ["unet", "nmar"])
def test_faint_metal_is_corrected_once_it_is_marked(method):
    clean, pixel_mm = markeras.pelvis_phantom(128)
    mask = np.zeros(clean.shape, bool)
    mask[62:68, 40:46] = mask[62:68, 82:88] = True
    hu = np.minimum(markeras.add_metal(clean, pixel_mm, mask, material="titanium").artifact, 2000)
    np.testing.assert_array_equal(markeras.reduce(hu, pixel_mm, method=method), hu)
    found = markeras.reduce_with_findings(hu, pixel_mm, method=method, metal=mask)
    assert found.metal[mask].all() and len(found.implants) == 2
    np.testing.assert_array_equal(found.hu[mask], hu[mask])
    between = np.s_[60:70, 50:78]
    assert np.abs(found.hu - clean)[between].mean() < np.abs(hu - clean)[between].mean() / 2
