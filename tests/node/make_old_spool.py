"""Write spool-0.2.0.tar.xz: a series in each stage, as that release's node left it.

Run it with the package and the tests of release 0.2.0 on PYTHONPATH, in place of the present ones.
"""

import contextlib
import tarfile
import tempfile
import time
from pathlib import Path

from department.files import FakeCorrector, body, write_series, write_structure_set
from department.test_node import LOOPBACK, PlanningSystem, send
from markeras.serving.forwarding import Destination
from markeras.serving.node import Node, Settings

# What is sent of ten slices and their structure set, whether that is cut off, and how many rounds the node works.
CASES = {
    "receiving": (range(11), False, 0),
    "interrupted": (range(5), True, 0),
    "cut": (range(5), True, 1),
    "gap": ([*range(4), *range(5, 11)], False, 1),
    "refused": ([10], False, 1),
    "corrected": (range(11), False, 1),
    "sending": (range(11), False, 2),
    "forwarded": (range(10), False, 2),
}

ARCHIVE = Path(__file__).resolve().with_name("spool-0.2.0.tar.xz")

with tempfile.TemporaryDirectory() as name, contextlib.chdir(name), tarfile.open(ARCHIVE, "w:xz") as tar:
    paths = write_series(Path("in"), body(10, range(10)))
    paths.append(write_structure_set(Path("in/RS.dcm"), paths))
    for case, (indices, abort, rounds) in CASES.items():
        tps = PlanningSystem()
        tps.room = 3 if case == "sending" else 11
        tps.start()
        settings = Settings(
            callers=("CT",), destination=Destination("TPS", LOOPBACK, tps.port), port=0, quiet_seconds=0
        )
        node = Node(Path(case), FakeCorrector(), settings)
        with node.listening() as node.port:
            send(node, [paths[index] for index in indices], abort=abort)
            time.sleep(1)
            for _ in range(rounds):
                node.work_once()
        tps.entity.shutdown()
    for folder in ("in", *CASES):
        tar.add(folder)
