"""Small CT series in the forms that departments export, and a corrector that needs no TensorFlow."""

import re
import shutil
import subprocess

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels import get_encoder

from markeras.ct.correction.corrector import Corrected, Corrector
from markeras.ct.files.series import only_series
from markeras.ct.reduce_files import reduce_files
from markeras.io.dicom_new import write_new_series

PIXEL_MM = 1.5
SHIFT_HU = 25


def is_available(syntax):
    """With `encode_frame`, a plug-in that lets `Dataset.compress` work without pydicom's optional packages."""
    return True


def encode_frame(frame, runner):
    kind = "i" if runner.pixel_representation and runner.transfer_syntax == uid.JPEG2000Lossless else "u"
    values = np.frombuffer(frame, f"<{kind}2").reshape(runner.rows, runner.columns)
    if runner.transfer_syntax == uid.JPEG2000Lossless:
        return imagecodecs.jpeg2k_encode(values, codecformat="j2k", reversible=True)
    encoded = imagecodecs.jpegls_encode(values)
    # DICOM leaves out the SPIFF header.
    return encoded[:2] + encoded[encoded.index(b"\xff\xf7") :]


for _syntax in (uid.JPEGLSLossless, uid.JPEG2000Lossless):
    get_encoder(_syntax).add_plugin("imagecodecs", (__name__, "encode_frame"))


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {', '.join(programs)}")


def body(slices=4, metal=(1,), shape=(48, 48)):
    """A noisy ellipse with a bone, and a 3 x 3 implant in the slices `metal`."""
    rows, columns = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    hu = np.where(np.hypot(rows / 0.7, columns / 0.85) < 1, 30, -1000) + np.zeros((slices, 1, 1))
    hu[:, np.hypot(rows - 0.3, columns + 0.3) < 0.15] = 700
    hu += np.random.default_rng(0).integers(-12, 12, hu.shape)
    hu[list(metal), shape[0] // 2 - 1 : shape[0] // 2 + 2, shape[1] // 2 - 1 : shape[1] // 2 + 2] = 2976
    return hu.astype(np.float32)


class FakeCorrector(Corrector):
    """Adds `shift_hu` to all but the first guess at the metal, and keeps the slices that it was given."""

    method, weights_sha256, previews, covered_sides, windmill_mm = "unet", "ab" * 32, 0, 3, 10

    def __init__(self, shift_hu=SHIFT_HU):
        self.shift_hu, self.calls = shift_hu, []

    def finish(self, one):
        self.calls.append(one)
        return Corrected(np.where(one.guess, one.read(), one.read() + np.float32(self.shift_hu)), one.guess > 0)


def corrected(hu):
    return np.where(hu >= 2500, hu, hu + SHIFT_HU)


def write_series(folder, hu=None, *, slice_mm=3.0, edit=None, **tags):
    """Write a series, set `tags` in each file (None deletes one), and call `edit(dataset, index)`."""
    paths = write_new_series(
        folder, body() if hu is None else hu, pixel_mm=PIXEL_MM, slice_mm=slice_mm, description="Pelvis"
    )
    for index, path in enumerate(paths):
        dataset = pydicom.dcmread(path)
        dataset.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
        for keyword, value in tags.items():
            dataset.pop(keyword) if value is None else setattr(dataset, keyword, value)
        if edit:
            edit(dataset, index)
        dataset.save_as(path, enforce_file_format=True)
    return paths


def store(dataset, *, slope=1, intercept=-1024, signed=False, bits=16):
    """Put a slice of `write_series` on another scale."""
    values = np.rint((np.frombuffer(dataset.PixelData, "<i2") - float(intercept)) / slope)
    dataset.PixelData = values.astype("<i2" if signed else "<u2").tobytes()
    dataset.update({"RescaleSlope": slope, "RescaleIntercept": intercept, "PixelRepresentation": int(signed)})
    dataset.BitsStored, dataset.HighBit = bits, bits - 1


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def write_object(path, class_uid, **values):
    dataset = item(
        SOPClassUID=class_uid, SOPInstanceUID=uid.generate_uid(), SeriesInstanceUID=uid.generate_uid(), **values
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_enhanced(path, paths, *, units=None, phases=1):
    """Gather classic files into one Enhanced CT file, last slice first, each with its own rescale."""
    slices = [pydicom.dcmread(one) for one in reversed(paths)]
    dataset = pydicom.dcmread(paths[0])
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=dataset.PixelSpacing, SliceThickness=dataset.SliceThickness)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=dataset.ImageOrientationPatient)],
        CTXRayDetailsSequence=[item(KVP=120)],
    )
    if units:
        shared.RealWorldValueMappingSequence = [item(MeasurementUnitsCodeSequence=[item(CodeValue=units)])]
    dataset.SharedFunctionalGroupsSequence = [shared]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            FrameContentSequence=[item(TemporalPositionIndex=phase + 1)],
            PixelValueTransformationSequence=[
                item(RescaleSlope=one.RescaleSlope, RescaleIntercept=one.RescaleIntercept, RescaleType="HU")
            ],
        )
        for one in slices
        for phase in range(phases)
    ]
    for keyword in ("PixelSpacing", "SliceThickness", "ImageOrientationPatient", "ImagePositionPatient", "KVP"):
        del dataset[keyword]
    del dataset.RescaleSlope, dataset.RescaleIntercept, dataset.RescaleType
    dataset.SOPClassUID, dataset.NumberOfFrames = uid.EnhancedCTImageStorage, len(slices) * phases
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    dataset.PixelData = b"".join(one.PixelData * phases for one in slices)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_structure_set(path, paths):
    """An approved structure set with a square on each of the images."""
    images = [pydicom.dcmread(one) for one in paths]
    first = images[0]

    def reference(image):
        return item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)

    series = item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=list(map(reference, images)))
    study = item(ReferencedSOPInstanceUID=first.StudyInstanceUID, RTReferencedSeriesSequence=[series])
    contours = [
        item(
            ContourImageSequence=[reference(image)],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=4,
            ContourData=[v for x, y in ((0, 0), (9, 0), (9, 9), (0, 9)) for v in (x, y, image.ImagePositionPatient[2])],
        )
        for image in images
    ]
    return write_object(
        path,
        uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        PatientID=first.PatientID,
        StudyInstanceUID=first.StudyInstanceUID,
        StructureSetLabel="Plan",
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=first.FrameOfReferenceUID, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            item(ROINumber=1, ROIName="CTV", ReferencedFrameOfReferenceUID=first.FrameOfReferenceUID)
        ],
        ROIContourSequence=[item(ReferencedROINumber=1, ContourSequence=contours)],
        ApprovalStatus="APPROVED",
        ReviewDate="20240101",
        ReviewTime="120000",
        ReviewerName="Reviewer^",
    )


def reduce(source, out, corrector=None, **options):
    return reduce_files(source, out, corrector or FakeCorrector(), **options)


def only_output(result):
    assert not result.refused
    (written,) = result.written
    return written.path


def assert_corrected(source, out, hu=None):
    output = only_output(reduce(source, out))
    np.testing.assert_array_equal(hu_by_pydicom(output), corrected(body() if hu is None else hu))
    return output


def hu_of(path):
    return np.stack([one.read().hu for one in only_series(path).slices])


def datasets_in(folder):
    return [pydicom.dcmread(path) for path in sorted(folder.glob("CT*.dcm"))]


def hu_by_pydicom(folder):
    return np.stack([d.pixel_array * float(d.RescaleSlope) + float(d.RescaleIntercept) for d in datasets_in(folder)])


def validator_errors(path):
    """dciodvfy exits with 0 whatever it finds. Debian's is older than the standard's tags for MAR."""
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    errors = re.findall(r"^Error.*", report, re.MULTILINE)
    return {one for one in errors if not re.search(r"not a recognized standard attribute - \(0x0018,0x939[012]", one)}
