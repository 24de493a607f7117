"""A scanner and a planning system, on loopback."""

import json
import subprocess
import time
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import pydicom
from ct_files import body, corrected, write_series, write_structure_set
from pydicom import uid
from pynetdicom import AE, evt

from markeras.node.forwarding import keep_answers, send_at_once

LOOPBACK = "127.0.0.1"
EXPLICIT, IMPLICIT = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian
CLASSES = uid.CTImageStorage, uid.RTStructureSetStorage
PITCH, PITCH_AS_TEXT = 0x01F11026, b"0.688 "  # pydicom's dictionary says FD
LONG_CONTOUR = 6000  # points, which take over 64 kB


class PlanningSystem:
    """Keeps what it is sent, and answers with `status`. It fails every image after the first `room`."""

    def __init__(self):
        self.received, self.room, self.port, self.status = [], 1000, 0, 0
        self.made_sets = []  # for series that came without one; they are not among `received`
        self.entity = AE("TPS")
        self.take(IMPLICIT)

    def take(self, *syntaxes):
        self.entity.supported_contexts = []
        for class_uid in CLASSES:
            self.entity.add_supported_context(class_uid, list(syntaxes))
        if self.port:
            self.entity.shutdown()
            self.start()

    def start(self):
        handlers = [(evt.EVT_C_STORE, self.store)]
        self.port = self.entity.start_server((LOOPBACK, self.port), False, evt_handlers=handlers).server_address[1]

    def store(self, event):
        dataset = pydicom.dcmread(BytesIO(event.encoded_dataset()))
        if dataset.get("StructureSetLabel") == "MAR":
            self.made_sets.append(dataset)
            return 0
        if len(self.received) >= self.room:
            return 0xA700
        self.received.append(dataset)
        return self.status

    def images(self):
        return [one for one in self.received if one.Modality == "CT"]

    def sets(self):
        return [one for one in self.received if one.Modality == "RTSTRUCT"]

    def hu(self):
        return np.array([np.frombuffer(one.PixelData, "<i2").reshape(48, 48) for one in self.images()])


def ten_slices(folder, **tags):
    return write_series(folder, body(10, range(10)), **tags)


def save_as(dataset, path, syntax):
    if syntax.is_compressed:
        dataset.compress(syntax, generate_instance_uid=False)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def long_set(path, paths, syntax):
    dataset = pydicom.dcmread(write_structure_set(path, paths))
    contour = dataset.ROIContourSequence[0].ContourSequence[0]
    points = [(x, x, contour.ContourData[2]) for x in np.linspace(0, 9, LONG_CONTOUR).round(4)]
    contour.ContourData, contour.NumberOfContourPoints = np.ravel(points).tolist(), LONG_CONTOUR
    return save_as(dataset, path, syntax)


def as_philips(dataset, syntax):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.add_new(0x01F10010, "LO", "ELSCINT1")
    dataset.add_new(PITCH, "UN", PITCH_AS_TEXT)


def assert_whole(tps):
    np.testing.assert_array_equal(tps.hu(), corrected(body(10, range(10))))


def assert_linked(structures, images):
    """Each contour points at the image that it lies on."""
    z_of = {one.SOPInstanceUID: one.ImagePositionPatient[2] for one in images}
    contours = structures.ROIContourSequence[0].ContourSequence
    linked = [z_of[one.ContourImageSequence[0].ReferencedSOPInstanceUID] for one in contours]
    assert linked and linked == [one.ContourData[2] for one in contours]


def call(node, caller="CT", called="MARKERAS", syntaxes=(EXPLICIT, IMPLICIT)):
    entity = AE(caller)
    for class_uid in CLASSES:
        for syntax in syntaxes:
            entity.add_requested_context(class_uid, syntax)
    association = entity.associate(LOOPBACK, node.port, ae_title=called)
    if association.is_established:
        send_at_once(association)
        keep_answers(association)
    return association


def store(association, paths):
    return [association.send_c_store(path).Status for path in paths]


def cut(node, association):
    """Abort, and wait until the node has seen it."""
    before = len(node._receiver._senders)
    association.abort()
    eventually(lambda: len(node._receiver._senders) < before)


def send(node, paths, *, abort=False, **options):
    association = call(node, **options)
    statuses = store(association, paths)
    cut(node, association) if abort else association.release()
    return statuses


def states(node):
    for _ in range(3):
        node.work_once()
    return [json.loads(path.read_text()) for path in sorted(node.folder.glob("*/state.json"))]


def settle(node):
    (state,) = states(node)
    return state


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def process(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as running:
        try:
            yield running
        finally:
            running.kill()
