"""Put the files of FOLDER/in into Orthanc, have it send them to a node that forwards to it, and fetch what is new.

test_orthanc.py runs this in a network of its own, so the ports are free.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from ct_files import FakeCorrector
from node.peers import LOOPBACK, eventually, process, states

from markeras.node.forwarding import Destination
from markeras.node.listener import Node, Settings

HTTP_PORT, DICOM_PORT = 8042, 4242


def ask(path, body=None):
    with build_opener(ProxyHandler({})).open(f"http://{LOOPBACK}:{HTTP_PORT}/{path}", body, 60) as answer:
        return answer.read()


def is_up():
    with suppress(OSError):
        return ask("system")


def round_trip(orthanc, folder):
    settings = Settings(
        callers=(f"PACS@{LOOPBACK}",), destination=Destination("PACS", LOOPBACK, DICOM_PORT), quiet_seconds=0
    )
    configuration = {
        "StorageDirectory": str(folder / "orthanc"),
        "IndexDirectory": str(folder / "orthanc"),
        "HttpPort": HTTP_PORT,
        "DicomPort": DICOM_PORT,
        "DicomAet": "PACS",
        "DicomCheckCalledAet": True,
        "DicomModalities": {"node": [settings.ae_title, LOOPBACK, settings.port]},
    }
    (folder / "orthanc.json").write_text(json.dumps(configuration))
    node = Node(folder / "spool", FakeCorrector(), settings)
    with process(orthanc, folder / "orthanc.json"), node.listening():
        eventually(is_up)
        originals = [json.loads(ask("instances", path.read_bytes())) for path in sorted((folder / "in").iterdir())]
        for _ in range(2):
            ask("modalities/node/store", originals[0]["ParentStudy"].encode())
            eventually(lambda: not node._receiver._senders)
            states(node)
        (folder / "out").mkdir()
        for name in set(json.loads(ask("instances"))) - {one["ID"] for one in originals}:
            (folder / "out" / name).write_bytes(ask(f"instances/{name}/file"))


if __name__ == "__main__":
    round_trip(sys.argv[1], Path(sys.argv[2]))
