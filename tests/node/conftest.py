import gc
import warnings
from contextlib import contextmanager
from socketserver import BaseServer

import pytest
from ct_files import FakeCorrector
from node.peers import LOOPBACK, PlanningSystem

from markeras.node.forwarding import Destination
from markeras.node.listener import Node, Settings


@pytest.fixture
def tps(monkeypatch):
    # A server takes one poll to stop, which would be most of each test's time.
    monkeypatch.setattr(BaseServer.serve_forever, "__defaults__", (0.01,))
    # pynetdicom leaves the socket of a failed or rejected call to the garbage collector.
    warnings.filterwarnings("ignore", "unclosed <socket", ResourceWarning)
    system = PlanningSystem()
    system.start()
    yield system
    system.entity.shutdown()
    gc.collect()


@pytest.fixture
def start(tmp_path, tps):
    @contextmanager
    def running(corrector=None, **changes):
        settings = {"callers": ("CT",), "port": 0, "quiet_seconds": 0, "retry_seconds": 0} | changes
        destination = Destination("TPS", LOOPBACK, tps.port)
        node = Node(tmp_path / "spool", corrector or FakeCorrector(), Settings(destination=destination, **settings))
        with node.listening() as node.port:
            yield node

    return running


@pytest.fixture
def node(start):
    with start() as running:
        yield running
