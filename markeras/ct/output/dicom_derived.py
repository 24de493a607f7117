"""Write a changed copy of a DICOM series: new UIDs, the same patient, frame of reference and geometry."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage

from markeras import __version__
from markeras.ct.files.dicom_frames import FRAME_ONLY, multi_energy_kinds
from markeras.ct.files.series import Series
from markeras.ct.files.slices import StoredSlice
from markeras.errors import blaming
from markeras.io.dicom_copy import MAGIC, MAGIC_OFFSET, copied, encoded, fitted, item, new, plain, unparsed, write_dicom
from markeras.io.dicom_file import Elements, code, codes, tag
from markeras.io.dicom_new import ALWAYS_PRESENT

# No longer true of a changed image. `copied` drops thumbnails, wherever they are.
STALE = frozenset(
    int(tag(keyword))
    for keyword in (
        "SmallestImagePixelValue",
        "LargestImagePixelValue",
        "SmallestPixelValueInSeries",
        "LargestPixelValueInSeries",
        "SmallestImagePixelValueInPlane",
        "LargestImagePixelValueInPlane",
        "HistogramSequence",
        "IconImageSequence",
        "InstanceCreatorUID",
        "DigitalSignaturesSequence",
        "MACParametersSequence",
        "ExtendedOffsetTable",
        "ExtendedOffsetTableLengths",
        "EncapsulatedPixelDataValueTotalLength",
        "DataSetTrailingPadding",
        "LengthToEnd",
        "PixelData",
    )
)
_STALE_IN_A_FRAME = STALE | {int(tag(keyword)) for keyword in FRAME_ONLY}
_LOSSY_SYNTAXES = ("1.2.840.10008.1.2.4.50", "1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.81")
# Until the series is whole its files carry this in place of DICM, so that no importer takes them for DICOM.
_UNFINISHED = b"PART"
_EMPTY = plain(**dict.fromkeys(ALWAYS_PRESENT, ""))
_SAY_THE_SIDE = ("BodyPartExamined", "ImageLaterality", "Laterality")


def _coded(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


_EQUIPMENT = item(
    Manufacturer="markeras",
    SoftwareVersions=__version__,
    PurposeOfReferenceCodeSequence=_coded("109102", "DCM", "Processing Equipment"),
)
_SOURCE_IMAGE = new(
    SpatialLocationsPreserved="YES",
    PurposeOfReferenceCodeSequence=_coded("121322", "DCM", "Source image for image processing operation"),
)


@dataclass(frozen=True)
class Derivation:
    """How a copy differs from its source."""

    prefix: str  # starts the series description, such as MAR
    description: str  # DerivationDescription
    code: str  # a CodeValue in markeras's own scheme, at most 16 characters
    meaning: str  # its CodeMeaning, at most 64 characters
    reduces_metal: bool = False


def new_uid() -> str:
    return f"2.25.{uuid4().int}"


def new_identity(source: Dataset, series_uid: str, description: str) -> Elements:
    """What a new series says about itself."""
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    return new(SeriesDescription=fitted(description.strip(), 64, source)) | plain(
        SeriesInstanceUID=series_uid,
        SeriesDate=date,
        SeriesTime=time,
        InstanceCreationDate=date,
        InstanceCreationTime=time,
    )


class DerivedDicom:
    """Writes the slices of a new series into `folder`, in any order. They become DICOM files on `finish`."""

    def __init__(self, series: Series, folder: Path, derivation: Derivation) -> None:
        self.series, self.folder, self.derivation = series, folder, derivation
        self.sources = series.dicom_slices
        self.series_uid = new_uid()
        part = int(series.part.partition("/")[0] or 1)
        self.series_number = (int(series.number) if series.number.isdecimal() else 0) % 10**8 + 1000 * part
        self.instance_uids = [new_uid() for _ in self.sources]
        steps = np.diff([one.instance_number for one in self.sources])
        in_order = (steps > 0).all() or (steps < 0).all()
        self.keeps_numbers = in_order and all(one.instance_number and one.frame is None for one in self.sources)
        self._encoded: dict[tuple[str, bool], list[Elements]] = {}
        self._written: set[int] = set()

    def path(self, index: int) -> Path:
        return self.folder / f"CT{index + 1:05}.dcm"

    def write(self, index: int, image: StoredSlice) -> None:
        """Write `image`, which is the loaded slice `index` of the series, or its `with_hu`."""
        # Private elements that came without a VR can only leave without one.
        implicit = bool(image.header.original_encoding[0])
        with blaming(self.sources[index].path, "damaged header"):
            elements = self._elements(index, image, implicit)
        write_dicom(self.path(index), elements, implicit, magic=_UNFINISHED)
        self._written.add(index)

    def _elements(self, index: int, image: StoredSlice, implicit: bool) -> Elements:
        source, header = self.sources[index], image.header
        if (kind := (code(header, "SpecificCharacterSet"), implicit)) not in self._encoded:
            parts = self._shared(header), _SOURCE_IMAGE
            self._encoded[kind] = [encoded(part, header, implicit) for part in parts]
        shared, reference = self._encoded[kind]
        own = copied(header, implicit, STALE if source.frame is None else _STALE_IN_A_FRAME)
        elements, kinds = _EMPTY | own | shared, codes(header, "ImageType")[2:]
        if earlier := own.get(tag("ContributingEquipmentSequence")):
            elements |= new(ContributingEquipmentSequence=[*(earlier.value or []), _EQUIPMENT])
        reference = reference | plain(
            ReferencedSOPClassUID=code(header, "SOPClassUID") or CTImageStorage,
            ReferencedSOPInstanceUID=source.instance_uid,
        )
        if source.frame is not None:
            reference |= plain(ReferencedFrameNumber=str(source.frame + 1))
            kinds = ["AXIAL", *multi_energy_kinds(header)]
            if not any(keyword in header for keyword in _SAY_THE_SIDE):
                elements |= plain(Laterality="")
        elements |= new(SourceImageSequence=[unparsed(reference, implicit)]) | plain(
            SOPInstanceUID=self.instance_uids[index],
            InstanceNumber=str(source.instance_number if self.keeps_numbers else index + 1),
            ImageType="\\".join(["DERIVED", "SECONDARY", *(kinds or ["AXIAL"])]),
            PixelData=image.values.tobytes(),
        )
        if code(header.file_meta, "TransferSyntaxUID") in _LOSSY_SYNTAXES:
            elements |= plain(LossyImageCompression="01")
        return elements

    def finish(self) -> None:
        if len(self._written) != len(self.sources):
            raise RuntimeError(f"only {len(self._written)} of {len(self.sources)} slices were written")
        for index in range(len(self.sources)):
            with self.path(index).open("r+b", buffering=0) as file:
                file.seek(MAGIC_OFFSET)
                file.write(MAGIC)

    def _shared(self, header: Dataset) -> Elements:
        """What every slice gets. Planning systems choose the density table by the scanner's tags, so those stay."""
        series, derivation = self.series, self.derivation
        description = " ".join(filter(None, (derivation.prefix, series.part, series.description)))
        method = _coded(derivation.code, "99MARKERAS", derivation.meaning)
        shared = new_identity(header, self.series_uid, description) | plain(
            SOPClassUID=CTImageStorage,
            SeriesNumber=str(self.series_number),
            RescaleType="HU",
            DerivationDescription=derivation.description,
        )
        shared |= new(DerivationCodeSequence=method, ContributingEquipmentSequence=[_EQUIPMENT])
        if derivation.reduces_metal:
            algorithm = item(
                AlgorithmFamilyCodeSequence=method,
                AlgorithmName="markeras",
                AlgorithmVersion=__version__,
                AlgorithmParameters=derivation.description,
            )
            applied = item(
                MetalArtifactReductionApplied="YES", MetalArtifactReductionAlgorithmIdentificationSequence=[algorithm]
            )
            shared |= new(MetalArtifactReductionSequence=[applied])
        return shared
