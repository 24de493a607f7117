"""A new series says what its source said of the scan, and that it has been corrected."""

import shutil

import pydicom
import pytest
from ct_files import assert_corrected, datasets_in, item, reduce, validator_errors, write_enhanced, write_series
from pydicom import uid

from markeras import __version__
from markeras.ct.files.series import find_series, only_series
from markeras.ct.output.derived import derived_series
from markeras.ct.output.dicom_derived import Derivation

MAR, APPLIED, ALGORITHM = 0x00189390, 0x00189391, 0x00189392


def marked(answer):
    return [item(MetalArtifactReductionApplied=answer)]


def enhanced(tmp_path, edit):
    path = write_enhanced(tmp_path / "enhanced", write_series(tmp_path / "classic"))
    dataset = pydicom.dcmread(path)
    edit(dataset, dataset.SharedFunctionalGroupsSequence[0])
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("tags", [{}, {"MetalArtifactReductionSequence": marked("NO")}])
def test_a_corrected_series_says_yes_and_names_the_algorithm(tmp_path, tags, syntax):
    write_series(tmp_path / "in", edit=lambda d, _: setattr(d.file_meta, "TransferSyntaxUID", syntax), **tags)
    for one in datasets_in(assert_corrected(tmp_path / "in", tmp_path / "out")):
        (said,) = one[MAR].value
        (algorithm,) = said[ALGORITHM].value
        assert (said[APPLIED].value, algorithm.AlgorithmName) == ("YES", "markeras")
        assert algorithm.AlgorithmVersion == __version__
        assert algorithm.AlgorithmFamilyCodeSequence[0].CodeValue == "MAR-UNET"


@pytest.mark.parametrize("form", ["explicit", "implicit", "enhanced"])
def test_a_source_that_says_yes_is_not_corrected_again(tmp_path, form):
    def edit(dataset, index):
        dataset.MetalArtifactReductionSequence = marked("YES")
        if form == "implicit":
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian

    if form == "enhanced":
        source = enhanced(tmp_path, lambda _, shared: edit(shared, 0))
    else:
        source = write_series(tmp_path / "in", edit=edit)[0].parent
    result = reduce(source, tmp_path / "out")
    assert not result.written
    assert "MetalArtifactReductionApplied is YES" in result.refused[0]


def test_a_copy_that_corrects_nothing_keeps_its_no(tmp_path):
    write_series(tmp_path / "in", MetalArtifactReductionSequence=marked("NO"))
    series = only_series(tmp_path / "in")
    with derived_series(series, tmp_path / "copy", Derivation("SIM", "Simulated metal", "SIM", "Simulated")) as writer:
        for index, one in enumerate(series.slices):
            writer.write(index, one.load())
    assert datasets_in(tmp_path / "copy")[0][MAR][0][APPLIED].value == "NO"


def legacy(kernel):
    def edit(dataset, shared):
        dataset.SOPClassUID = uid.LegacyConvertedEnhancedCTImageStorage
        del shared.CTXRayDetailsSequence
        shared.UnassignedSharedConvertedAttributesSequence = [common := item(KVP=100, ConvolutionKernel=kernel)]
        common.private_block(0x0029, "VENDOR", create=True).add_new(0x01, "OB", b"kept" * 200)
        for number, group in enumerate(dataset.PerFrameFunctionalGroupsSequence):
            group.UnassignedPerFrameConvertedAttributesSequence = [own := item(XRayTubeCurrent=200 + number)]
            own.private_block(0x0029, "VENDOR", create=True).add_new(0x02, "US", number)

    return edit


def test_legacy_converted_ct_keeps_what_it_left_unassigned(tmp_path):
    slices = datasets_in(assert_corrected(enhanced(tmp_path, legacy("Br40")), tmp_path / "out"))
    assert {(one.KVP, one.ConvolutionKernel, one[0x00291001].value) for one in slices} == {(100, "Br40", b"kept" * 200)}
    assert [(one.XRayTubeCurrent, one[0x00291002].value) for one in slices] == [(203 - n, 3 - n) for n in range(4)]


def test_an_imar_kernel_is_seen_in_legacy_converted_ct(tmp_path):
    assert "ConvolutionKernel" in only_series(enhanced(tmp_path, legacy(["Br40", "iMAR"]))).corrected_by


def two_tubes(kind, unit="HU"):
    def edit(dataset, shared):
        dataset.MultienergyCTAcquisition = "YES"
        dataset.MultienergyCTXRaySourceSequence = [item(XRaySourceIndex=n, XRaySourceID=f"{n}") for n in (1, 2)]
        shared.CTXRayDetailsSequence = [item(KVP=80, FilterType="FLAT"), item(KVP=140, FilterType="FLAT")]
        shared.CTImageFrameTypeSequence = [item(FrameType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE", kind])]
        shared.MultienergyCTCharacteristicsSequence = [item(MonoenergeticEnergyEquivalent=70.0)]
        for group in dataset.PerFrameFunctionalGroupsSequence:
            group.PixelValueTransformationSequence[0].RescaleType = unit

    return edit


def test_a_monoenergetic_series_keeps_its_energy_and_claims_no_kvp(tmp_path):
    first = datasets_in(assert_corrected(enhanced(tmp_path, two_tubes("VMI")), tmp_path / "out"))[0]
    assert (first.ImageType, first.KVP, first.FilterType) == (["DERIVED", "SECONDARY", "AXIAL", "VMI"], None, "FLAT")
    assert first.MultienergyCTCharacteristicsSequence[0].MonoenergeticEnergyEquivalent == 70
    (acquisition,) = first.MultienergyCTAcquisitionSequence
    assert [one.KVP for one in acquisition.CTXRayDetailsSequence] == [80, 140]
    assert len(acquisition.MultienergyCTXRaySourceSequence) == 2
    assert "MultienergyCTXRaySourceSequence" not in first


@pytest.mark.parametrize("kind", ["MAT_SPECIFIC", "EFF_ATOMIC_NUM", "ELECTRON_DENSITY"])
def test_a_material_map_is_never_relabelled_hu(tmp_path, kind):
    write_series(tmp_path / "single", ImageType=["ORIGINAL", "PRIMARY", "AXIAL", kind], RescaleType="US")
    for source in (tmp_path / "single", enhanced(tmp_path, two_tubes(kind, "US"))):
        survey = find_series(source)
        assert not survey.series
        assert f"not HU: it is a {kind} image" in survey.refused[0]


def test_our_item_joins_the_equipment_that_came_before(tmp_path):
    purpose = item(CodeValue="109104", CodingSchemeDesignator="DCM", CodeMeaning="De-identifying Equipment")
    earlier = item(Manufacturer="Anonymé", PurposeOfReferenceCodeSequence=[purpose])
    write_series(tmp_path / "in", ContributingEquipmentSequence=[earlier])
    for one in datasets_in(assert_corrected(tmp_path / "in", tmp_path / "out")):
        assert [maker.Manufacturer for maker in one.ContributingEquipmentSequence] == ["Anonymé", "markeras"]
        assert not (shutil.which("dciodvfy") and validator_errors(one.filename))
