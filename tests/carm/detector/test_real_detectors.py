import numpy as np
import pytest
from carm_phantoms import WIRE, c_arm, counts, iou, line_integrals, masks_of
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, XRayAngiographicImageStorage, generate_uid

import markeras
from markeras.carm.files.scan_input import ScanInput
from markeras.carm.segmentation.inference import lit_pixels
from markeras.carm.simulator.detection import Physics, detect, in_field
from markeras.errors import InputError

GEOMETRY = c_arm(4, 192)
CLEAN = line_integrals(GEOMETRY, [])
COUNTS = counts(CLEAN)
LOGARITHMS = np.rint(5000 * np.log(COUNTS)).astype(np.uint16)


@pytest.mark.parametrize("gamma", [1, 0.5])
@pytest.mark.parametrize("saturation", [0, 0.5])
def test_a_round_field_is_neither_inverted_nor_metal(gamma, saturation):
    physics = Physics(round_field=True, saturation=saturation, photons=1e5)
    frame = detect(np.exp(-CLEAN[0]), 40000, 50, physics, np.random.default_rng(0))
    views = markeras.line_integrals(np.rint(255 * (frame[None] / frame.max()) ** gamma).astype(np.uint8))
    field = in_field(GEOMETRY.shape, physics)
    assert iou(lit_pixels(views), field) > 0.88 and not (lit_pixels(views) & ~field).any()
    assert markeras.segment(views).mean() < 0.001


def test_a_frame_around_the_picture_is_removed():
    framed = COUNTS.copy()
    framed[:, [0, -1]] = framed[:, :, [0, -1]] = 900
    assert np.abs(markeras.line_integrals(framed, 40000) - CLEAN).max() < 0.2


@pytest.mark.parametrize("views", [1, 4])
def test_a_wire_that_no_photon_passes_stays_and_a_dead_line_goes(views):
    wire = masks_of([WIRE], GEOMETRY)[:views]
    broken = COUNTS[:views] * ~wire
    broken[:, :, 20] = broken[:, 170, 90] = 0
    found = markeras.line_integrals(broken, 40000)
    assert (found[wire] > 7).mean() > 0.98
    assert found[~wire].max() < 3.5


def test_an_upright_wire_is_told_from_a_dead_line_because_it_moves():
    broken = COUNTS.copy()
    for view in range(4):
        broken[view, :, 60 + 9 * view : 63 + 9 * view] = 0
    assert (markeras.line_integrals(broken, 40000)[broken == 0] > 7).all()


def dicom(folder, frames, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.update({"SOPClassUID": XRayAngiographicImageStorage, "SOPInstanceUID": generate_uid(), **tags})
    dataset.set_pixel_data(frames, "MONOCHROME2", 16)
    dataset.save_as(folder / "run.dcm", enforce_file_format=True)
    return ScanInput(folder / "run.dcm", None)


def to_linear(**tags):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [54000, 0, 16])
    table.add_new("LUTData", "OW", np.rint(np.exp(np.arange(54000) / 5000)).astype("<u2").tobytes())
    table.update(tags)
    return [table]


def shared(**tags):
    group = Dataset()
    group.update(tags)
    return {"SharedFunctionalGroupsSequence": [group]}


HEADERS = {
    "modality table": (LOGARITHMS, {"PixelIntensityRelationship": "LOG", "ModalityLUTSequence": to_linear()}),
    "enhanced": (LOGARITHMS, shared(PixelIntensityRelationshipLUTSequence=to_linear(LUTFunction="TO_LINEAR"))),
    "negative": (65535 - COUNTS, {"PixelIntensityRelationship": "LIN", "PixelIntensityRelationshipSign": -1}),
}


@pytest.mark.parametrize("name", HEADERS)
def test_the_header_leads_back_to_the_beams_intensity(name, tmp_path):
    frames, tags = HEADERS[name]
    stack, _ = dicom(tmp_path, frames, **tags).line_integrals(exact=True)
    np.testing.assert_allclose(stack.values, markeras.line_integrals(COUNTS), atol=0.02)


@pytest.mark.parametrize("curve", ["LOG", "DISP"])
def test_a_scale_that_cannot_be_undone_gives_masks_but_no_volume(curve, tmp_path):
    scan = dicom(tmp_path, 65535 - LOGARITHMS, PixelIntensityRelationship=curve, PixelIntensityRelationshipSign=-1)
    views = scan.line_integrals()[0].values
    assert views[0, 96, 96] > views[0, 96, 2]
    with pytest.raises(InputError, match=f"run.dcm: PixelIntensityRelationship is {curve}.*--line-integrals"):
        scan.line_integrals(exact=True)


def test_what_a_shutter_hides_is_not_part_of_the_field(tmp_path):
    row, column = np.ogrid[1:193, 1:193]
    field = (np.hypot(row - 90, column - 100) <= 88) & (row >= 20)
    tags = {"ShutterShape": ["CIRCULAR", "POLYGONAL"], "CenterOfCircularShutter": [90, 100]}
    tags |= {"RadiusOfCircularShutter": 88, "VerticesOfThePolygonalShutter": [20, 1, 20, 192, 192, 192, 192, 1]}
    views = dicom(tmp_path, np.where(field, COUNTS, np.uint16(65535)), **tags).line_integrals()[0].values
    assert iou(lit_pixels(views), field) > 0.9
    np.testing.assert_allclose(views[:, 40:140, 50:150], CLEAN[:, 40:140, 50:150], atol=0.2)
