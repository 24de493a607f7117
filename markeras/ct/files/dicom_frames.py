"""Turn each frame of an Enhanced CT file into a classic CT header, which is what planning systems import."""

import re

from pydicom import Dataset
from pydicom.datadict import keyword_for_tag

from markeras.io.dicom_copy import new, plain
from markeras.io.dicom_file import Elements, code, codes, frame_count, header_elements, tag

# Value 4 of a multi-energy image's type; value 5 in an enhanced one.
_MULTI_ENERGY_KIND = re.compile("VMI|MAT_.*|EFF_ATOMIC_NUM|ELECTRON_DENSITY")
# These tell phases apart, but a classic image has no place for them.
FRAME_ONLY = (
    "StackID",
    "TemporalPositionIndex",
    "FrameAcquisitionDateTime",
    "NominalPercentageOfCardiacPhase",
    "NominalPercentageOfRespiratoryPhase",
)
_FRAME_MACROS = {
    "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness"),
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PixelValueTransformationSequence": ("RescaleSlope", "RescaleIntercept", "RescaleType"),
    "FrameVOILUTSequence": ("WindowCenter", "WindowWidth"),
    "FrameAnatomySequence": ("AnatomicRegionSequence",),
    "IrradiationEventIdentificationSequence": ("IrradiationEventUID",),
    "CTXRayDetailsSequence": ("KVP", "FilterType"),
    "CTAcquisitionDetailsSequence": ("GantryDetectorTilt", "TableHeight", "DataCollectionDiameter"),
    "CTReconstructionSequence": ("ConvolutionKernel", "ReconstructionDiameter"),
    "CTGeometrySequence": ("DistanceSourceToDetector",),
    "DerivationImageSequence": ("DerivationDescription",),
    "CardiacSynchronizationSequence": ("NominalPercentageOfCardiacPhase",),
    "RespiratorySynchronizationSequence": ("NominalPercentageOfRespiratoryPhase",),
    "FrameContentSequence": ("StackID", "TemporalPositionIndex", "FrameAcquisitionDateTime"),
}
# A classic image holds these as they are.
_WHOLE_MACROS = (
    "RealWorldValueMappingSequence",
    "MetalArtifactReductionSequence",
    "CTAdditionalXRaySourceSequence",
    "MultienergyCTProcessingSequence",
    "MultienergyCTCharacteristicsSequence",
)
# Legacy Converted Enhanced CT keeps here whatever of the classic images has no macro, such as kVp and private tags.
_UNASSIGNED = ("UnassignedSharedConvertedAttributesSequence", "UnassignedPerFrameConvertedAttributesSequence")
_OF_THE_FILE = frozenset(map(tag, ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "SpecificCharacterSet")))
# A classic multi-energy image holds these, with an item for each tube, in MultienergyCTAcquisitionSequence.
_TUBES = ("MultienergyCTXRaySourceSequence", "MultienergyCTXRayDetectorSequence", "MultienergyCTPathSequence")
_TUBE_MACROS = ("CTExposureSequence", "CTXRayDetailsSequence", "CTAcquisitionDetailsSequence", "CTGeometrySequence")
_MULTI_FRAME_ONLY = {
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
    "NumberOfFrames",
    "DimensionOrganizationSequence",
    "DimensionOrganizationType",
    "DimensionIndexSequence",
    "ConcatenationUID",
    "ConcatenationFrameOffsetNumber",
    "InConcatenationNumber",
    "InConcatenationTotalNumber",
    "SOPInstanceUIDOfConcatenationSource",
    "RepresentativeFrameNumber",
    "AcquisitionContextSequence",
    "AcquisitionDuration",
    "ContentQualification",
    "PixelPresentation",
    "VolumetricProperties",
    "VolumeBasedCalculationTechnique",
    "ReferencedRawDataSequence",
    "ReferencedImageEvidenceSequence",
    "SourceImageEvidenceSequence",
    "ContrastBolusAgentSequence",
    *_TUBES,
}


def is_enhanced(dataset: Dataset) -> bool:
    return 0x52009230 in dataset or 0x52009229 in dataset


def multi_energy_kinds(header: Dataset) -> list[str]:
    return [kind for kind in codes(header, "ImageType") if _MULTI_ENERGY_KIND.fullmatch(kind)]


class Frames:
    """The frames of an enhanced file. What they share is worked out once."""

    def __init__(self, enhanced: Dataset) -> None:
        self.dataset, self.count = enhanced, frame_count(enhanced)
        self._own = enhanced.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
        if len(self._own) != self.count:
            raise ValueError(f"NumberOfFrames is {self.count}, but it describes {len(self._own)}")
        self._shared = (enhanced.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
        self._common = {
            key: one
            for key, one in header_elements(enhanced).items()
            if (keyword := keyword_for_tag(key)) not in _MULTI_FRAME_ONLY and "PaletteColor" not in keyword
        }
        for agent in (enhanced.get("ContrastBolusAgentSequence") or [])[:1]:
            self._common |= new(ContrastBolusAgent=agent.get("CodeMeaning"))
        self._common |= _classic(self._shared)

    def header(self, frame: int) -> Dataset:
        """The header of one frame, counted from 0. Its elements are shared with others: replace, do not edit them."""
        elements = self._common | _classic(self._own[frame])
        if code(self.dataset, "MultienergyCTAcquisition") == "YES" and _TUBES[0] in self.dataset:
            tubes = _picked(self.dataset, _TUBES) | _picked(self._shared, _TUBE_MACROS)
            tubes |= _picked(self._own[frame], _TUBE_MACROS)
            # No one tube's voltage describes the image, and a planning system would pick a density table by it.
            elements |= new(MultienergyCTAcquisitionSequence=[Dataset(tubes)]) | plain(KVP="")
        header = Dataset(elements)
        header.file_meta = self.dataset.file_meta
        implicit, little_endian = self.dataset.original_encoding
        header.set_original_encoding(implicit, little_endian, self.dataset.original_character_set)
        return header


def _picked(dataset: Dataset, keywords: tuple[str, ...]) -> Elements:
    return {key: dataset[key] for key in map(tag, keywords) if key in dataset}


def _classic(group: Dataset) -> Elements:
    """What one item of functional groups says, in the elements of a classic image."""
    elements: Elements = {}
    for keyword in _UNASSIGNED:
        for item in group.get(keyword) or []:
            elements |= {key: one for key, one in item.items() if key not in _OF_THE_FILE}
    for macro, keywords in _FRAME_MACROS.items():
        items = group[tag(macro)].value if tag(macro) in group else []
        for keyword in keywords if items else ():
            # With two tubes there is an item for each, and the classic element holds only what they agree on.
            agreed = macro not in _TUBE_MACROS or len({code(item, keyword) for item in items}) == 1
            if agreed and (found := items[0].get_item(tag(keyword))) is not None:
                elements[tag(keyword)] = found
    for macro, keyword, classic in (
        ("CTImageFrameTypeSequence", "FrameType", "ImageType"),
        ("FrameContentSequence", "FrameAcquisitionNumber", "AcquisitionNumber"),
        ("FrameAnatomySequence", "FrameLaterality", "ImageLaterality"),
    ):
        for item in group.get(macro) or []:
            if value := item.get(keyword):
                elements |= new(**{classic: value})
    return elements | _picked(group, _WHOLE_MACROS)
