"""Whatever befalls the files of an export, each series written is whole and pure, or its fault is named."""

import random
import shutil

import numpy as np
import pydicom
import pytest
from ct_files import datasets_in, reduce, write_series, write_structure_set
from pydicom import uid

PLACES, STEP_MM = 8, 3
# Each stack's patient, and the tags of its slices. The three phases of a scan share its series UID.
STACKS = [
    ("A", lambda place: {}),
    ("B", lambda place: {}),
    *[("C", lambda place, phase=phase: {"AcquisitionTime": f"12{phase}00{place}"}) for phase in range(3)],
    *[("D", lambda place, phase=phase: {"TemporalPositionIdentifier": phase + 1}) for phase in range(2)],
]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Every pixel holds 100 times its stack plus its place. A and B share a folder and their images' UIDs."""
    folder, scratch = tmp_path_factory.mktemp("export"), tmp_path_factory.mktemp("scratch")
    for stack, (patient, tags) in enumerate(STACKS):

        def edit(dataset, place, stack=stack, tags=tags):
            dataset.update(tags(place) | {"SOPInstanceUID": f"1.2.{max(stack, 1)}.{place}"})

        hu = np.zeros((1, 16, 16)) + 100 * stack + np.arange(PLACES)[:, None, None]
        uids = {"SeriesInstanceUID": f"1.3.{ord(patient)}", "FrameOfReferenceUID": f"1.4.{ord(patient)}"}
        paths = write_series(scratch / str(stack), hu, slice_mm=STEP_MM, edit=edit, PatientID=patient, **uids)
        home = folder / max(patient, "B")
        home.mkdir(exist_ok=True)
        if stack < 2:
            write_structure_set(home / f"RS{patient}", paths)
        for place, path in enumerate(paths):
            path.rename(home / f"IM{PLACES * stack + place:04}")
    return folder


def drop(path, rng):
    path.unlink()


def damage(path, rng):
    content = path.read_bytes()
    size = rng.choice([0, rng.randrange(len(content) - 512)])
    path.unlink()
    if rng.random() < 0.2:
        path.symlink_to("nowhere")
    else:
        path.write_bytes(rng.choice([content[:size], content[:size].ljust(len(content), b"\0")]))


def repeat(path, rng):
    dataset = pydicom.dcmread(path)
    dataset.SOPInstanceUID = rng.choice([dataset.SOPInstanceUID, f"1.5.{rng.getrandbits(32)}"])
    dataset.save_as(path.with_name(f"{path.name} ({rng.getrandbits(32)})"))


def rename(path, rng):
    path.rename(path.with_name(rng.choice(["IM9{}", "{}.dcm", "é {}"]).format(rng.getrandbits(32))))


def relabel(path, rng):
    dataset, new_uid = pydicom.dcmread(path), f"1.6.{rng.getrandbits(32)}"
    changes = dict.fromkeys(("SOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "PatientID"), new_uid) | {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "InstanceNumber": rng.randrange(20),
        "AcquisitionNumber": rng.randrange(4),
        "TemporalPositionIdentifier": rng.randrange(4),
        "PixelSpacing": [1 + rng.randrange(1, 400) / 1000] * 2,
        "RescaleType": "MGML",
    }
    dataset.update(dict([rng.choice(list(changes.items()))]))
    dataset.save_as(path)


@pytest.mark.filterwarnings("ignore:::pydicom")
@pytest.mark.parametrize("seed", range(40))
def test_every_series_is_whole_and_pure_or_its_fault_is_named(tmp_path, export, seed):
    rng, source = random.Random(seed), shutil.copytree(export, tmp_path / "in")
    faults = {}
    for path in rng.sample(sorted(source.rglob("IM*")), rng.randint(1, 5)):
        fault = rng.choice([drop, damage, repeat, rename, relabel])
        fault(path, rng)
        faults[divmod(int(path.name[2:]), PLACES)] = fault, path
    result = reduce(source, tmp_path / "out")
    said, written = "\n".join(result.refused + result.not_ct), []

    for one in result.written:
        images = datasets_in(one.path)
        stacks, places = zip(*(divmod(int(image.pixel_array[0, 0]), 100) for image in images), strict=True)
        (stack,) = set(stacks)
        written.append(stack)
        assert list(places) == sorted(set(places))
        assert {image.PatientID for image in images} == {STACKS[stack][0]}
        assert all(pydicom.dcmread(path).PatientID == STACKS[stack][0] for path in one.path.glob("RS*"))
        assert len(one.record["gaps"]) == np.count_nonzero(np.diff(places) > 1)
        for place in set(range(PLACES)) - set(places):
            fault, path = faults[stack, place]
            # Nothing shows that a file is gone from the end of a series.
            assert fault is drop or (fault is relabel and path.name in said)

    assert len(written) == len(set(written))
    for stack in set(range(len(STACKS))) - set(written):
        patient = STACKS[stack][0]
        assert any(f"/{max(patient, 'B')}/" in line for line in result.refused)
        # A damaged file may be a slice of any series in its folder. No other fault reaches another patient.
        assert any(
            STACKS[other][0] == patient or (fault is damage and max(other, stack) < 2)
            for (other, _), (fault, _) in faults.items()
            if fault not in (rename, repeat)
        )
