"""Write a changed copy of a DICOM series: new UIDs, the same patient, frame of reference and geometry."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage

from markeras import __version__
from markeras.ct.files.dicom_frames import FRAME_ONLY
from markeras.ct.files.series import Series
from markeras.ct.files.slices import StoredSlice
from markeras.errors import blaming
from markeras.io.dicom_encoding import MAGIC, MAGIC_OFFSET, Elements, Encoder
from markeras.io.dicom_file import code, codes, tag
from markeras.io.dicom_new import ALWAYS_PRESENT

# No longer true of a changed image. The encoder drops thumbnails, wherever they are.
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


@dataclass(frozen=True)
class Derivation:
    """How a copy differs from its source."""

    prefix: str  # starts the series description, such as MAR
    description: str  # DerivationDescription
    code: str  # a CodeValue in markeras's own scheme, at most 16 characters
    meaning: str  # its CodeMeaning, at most 64 characters


def new_uid() -> str:
    return f"2.25.{uuid4().int}"


def new_identity(encoder: Encoder, series_uid: str, description: str) -> Elements:
    """What a new series says about itself."""
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    return encoder.new(
        SeriesInstanceUID=series_uid,
        SeriesDescription=encoder.fitted(description.strip(), 64),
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
        self.instance_uids = [new_uid() for _ in self.sources]
        steps = np.diff([one.instance_number for one in self.sources])
        in_order = (steps > 0).all() or (steps < 0).all()
        self._keep_numbers = in_order and all(one.instance_number and one.frame is None for one in self.sources)
        self._encoders: dict[object, tuple[Encoder, Elements, Elements, Elements]] = {}
        self._written = 0

    def path(self, index: int) -> Path:
        return self.folder / f"CT{index + 1:05}.dcm"

    def write(self, index: int, image: StoredSlice) -> None:
        """Write `image`, which is the loaded slice `index` of the series, or its `with_hu`."""
        with blaming(self.sources[index].path, "damaged header"):
            pieces = self._encode(index, image)
        with self.path(index).open("xb") as file:
            file.writelines(pieces)
        self._written += 1

    def _encode(self, index: int, image: StoredSlice) -> list[bytes]:
        source, header = self.sources[index], image.header
        if (kind := Encoder.kind(header)) not in self._encoders:
            self._encoders[kind] = self._shared(header)
        encoder, defaults, shared, reference = self._encoders[kind]
        reference = reference | encoder.new(
            ReferencedSOPClassUID=code(header, "SOPClassUID") or CTImageStorage,
            ReferencedSOPInstanceUID=source.instance_uid,
            **({} if source.frame is None else {"ReferencedFrameNumber": str(source.frame + 1)}),
        )
        kinds = codes(header, "ImageType")[2:] if source.frame is None else []
        elements = defaults | encoder.copied(header, STALE if source.frame is None else _STALE_IN_A_FRAME) | shared
        elements |= encoder.new(
            SOPInstanceUID=self.instance_uids[index],
            InstanceNumber=str(source.instance_number if self._keep_numbers else index + 1),
            ImageType="\\".join(["DERIVED", "SECONDARY", *(kinds or ["AXIAL"])]),
            SourceImageSequence=[reference],
            PixelData=image.values.tobytes(),
        )
        if code(header.file_meta, "TransferSyntaxUID") in _LOSSY_SYNTAXES:
            elements |= encoder.new(LossyImageCompression="01")
        return encoder.file(elements, CTImageStorage, self.instance_uids[index], magic=_UNFINISHED)

    def finish(self) -> None:
        if self._written != len(self.sources):
            raise RuntimeError(f"only {self._written} of {len(self.sources)} slices were written")
        for index in range(len(self.sources)):
            with self.path(index).open("r+b", buffering=0) as file:
                file.seek(MAGIC_OFFSET)
                file.write(MAGIC)

    def _shared(self, header: Dataset) -> tuple[Encoder, Elements, Elements, Elements]:
        """Encoded once: what a slice gets if it lacks it, what every slice gets, and the same for its reference."""
        encoder, series, derivation = Encoder(header), self.series, self.derivation

        def coded(value: str, scheme: str, meaning: str) -> list[Elements]:
            return [encoder.new(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]

        equipment = encoder.new(
            Manufacturer="markeras",
            SoftwareVersions=__version__,
            PurposeOfReferenceCodeSequence=coded("109102", "DCM", "Processing Equipment"),
        )
        defaults = encoder.new(**dict.fromkeys(ALWAYS_PRESENT, ""), ContributingEquipmentSequence=[equipment])
        if self.sources[0].frame is not None and not {"BodyPartExamined", "ImageLaterality"} & set(header.dir()):
            defaults |= encoder.new(Laterality="")
        # Planning systems choose the density table by the scanner's tags, so those stay as they are.
        part = int(series.part.partition("/")[0] or 1)
        shared = new_identity(
            encoder, self.series_uid, " ".join(filter(None, (derivation.prefix, series.part, series.description)))
        )
        shared |= encoder.new(
            SOPClassUID=CTImageStorage,
            SeriesNumber=str((int(series.number) if series.number.isdecimal() else 0) % 10**8 + 1000 * part),
            RescaleType="HU",
            DerivationDescription=derivation.description,
            DerivationCodeSequence=coded(derivation.code, "99MARKERAS", derivation.meaning),
        )
        reference = encoder.new(
            SpatialLocationsPreserved="YES",
            PurposeOfReferenceCodeSequence=coded("121322", "DCM", "Source image for image processing operation"),
        )
        return encoder, defaults, shared, reference
