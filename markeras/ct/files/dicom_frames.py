"""Turn each frame of an Enhanced CT file into a classic CT header, which is what planning systems import."""

from pydicom import Dataset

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
    "FrameContentSequence": ("StackID", "TemporalPositionIndex"),
}
# These tell phases apart, but a classic image has no place for them.
FRAME_ONLY = (
    "StackID",
    "TemporalPositionIndex",
    "NominalPercentageOfCardiacPhase",
    "NominalPercentageOfRespiratoryPhase",
)
_MULTI_FRAME_ONLY = {
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
    "NumberOfFrames",
    "PixelData",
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
}


def is_enhanced(dataset: Dataset) -> bool:
    return 0x52009230 in dataset or 0x52009229 in dataset


def frame_header(enhanced: Dataset, frame: int) -> Dataset:
    """The header of one frame, counted from 0. Its elements are shared with `enhanced`: replace, do not edit them."""
    header = Dataset()
    for tag in enhanced.keys():  # noqa: SIM118 (iterating a Dataset would load its pixels)
        keyword = "PixelData" if tag.group == 0x7FE0 else enhanced[tag].keyword
        if keyword not in _MULTI_FRAME_ONLY and "PaletteColor" not in keyword:
            header[tag] = enhanced[tag]
    header.file_meta = enhanced.file_meta
    header.set_original_encoding(*enhanced.original_encoding)
    shared = enhanced.get("SharedFunctionalGroupsSequence") or [Dataset()]
    own = enhanced.get("PerFrameFunctionalGroupsSequence")
    for group in (shared[0], own[frame] if own else Dataset()):
        for macro, keywords in _FRAME_MACROS.items():
            for item in (group.get(macro) or [])[:1]:
                header.update({item[keyword].tag: item[keyword] for keyword in keywords if keyword in item})
        for item in group.get("CTImageFrameTypeSequence") or []:
            header.add_new("ImageType", "CS", item.get("FrameType"))
        for item in group.get("FrameContentSequence") or []:
            header.add_new("AcquisitionNumber", "IS", item.get("FrameAcquisitionNumber"))
        for item in group.get("FrameAnatomySequence") or []:
            header.add_new("ImageLaterality", "CS", item.get("FrameLaterality"))
        if "RealWorldValueMappingSequence" in group:
            header.add(group["RealWorldValueMappingSequence"])
    for agent in (enhanced.get("ContrastBolusAgentSequence") or [])[:1]:
        header.add_new("ContrastBolusAgent", "LO", agent.get("CodeMeaning"))
    return header
