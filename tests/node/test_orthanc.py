"""A real PACS as both sender and destination."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from ct_files import body, corrected, hu_of
from node.peers import IMPLICIT, LONG_CONTOUR, PITCH, PITCH_AS_TEXT, as_philips, assert_linked, long_set, ten_slices

TESTS = Path(__file__).parents[1]
SEARCH_PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
ORTHANC, IP, UNSHARE = (shutil.which(name, path=SEARCH_PATH) for name in ("Orthanc", "ip", "unshare"))
# Orthanc 1.10 listens on every address, so it gets a network that has only loopback. It dies with that.
ISOLATED = [UNSHARE, "--map-root-user", "--net", "--pid", "--kill-child", "sh", "-c", '"$0" link set lo up && "$@"', IP]


@pytest.mark.skipif(not (ORTHANC and IP and UNSHARE), reason="needs Orthanc, ip and unshare")
def test_a_study_goes_from_orthanc_and_back_once_though_it_is_sent_twice(tmp_path):
    if subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace, to keep Orthanc on loopback")
    paths = ten_slices(tmp_path / "in", edit=lambda dataset, _: as_philips(dataset, IMPLICIT))
    long_set(tmp_path / "in/rs", paths, IMPLICIT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (TESTS, TESTS.parent)))}
    command = [*ISOLATED, sys.executable, "-m", "node.orthanc_round_trip", ORTHANC, tmp_path]
    subprocess.run(command, env=environment, check=True, timeout=300)

    states = (json.loads(path.read_text()) for path in tmp_path.glob("spool/*/state.json"))
    state, returned = sorted(states, key=lambda state: state["stage"])
    # The second time, the study holds the corrected series too, which must not go round again.
    assert returned["stage"] == "refused" and "already corrected" in returned["notes"][0]
    assert (state["stage"], state["notes"], state["late_images"]) == ("forwarded", [], [])
    np.testing.assert_array_equal(hu_of(tmp_path / "out"), corrected(body(10, range(10))))
    *images, structures = sorted(map(pydicom.dcmread, (tmp_path / "out").iterdir()), key=lambda one: one.Modality)
    assert [one.get_item(PITCH).value for one in images] == [PITCH_AS_TEXT] * 10
    assert_linked(structures, images)
    points = structures.ROIContourSequence[0].ContourSequence[0]["ContourData"]
    assert (points.VR, len(points.value)) == ("DS", 3 * LONG_CONTOUR)
