"""Correcting CT through each interface, as whole processes, on small and large inputs.

Each figure is a time divided by the peer's. The peer is `import tensorflow` and RL-ARCNN's forward pass for each slice
with metal, with no reading or writing. The node's scanner and planning system are dcmtk's programs, which must be
installed. They share its cores, and take far less of them than pynetdicom would.

Run it with TF_ENABLE_ONEDNN_OPTS=1, as the commands set it, so that the peer has the same fast convolutions.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import tensorflow as tf
from timing import CLIENT, MARKERAS, best_seconds, measure

import markeras
from markeras.io.dicom_new import write_new_series
from markeras.networks.store import find_model, shipped_model
from markeras.serving.export import export_models
from markeras.simulation.phantoms import FIELD_MM, pelvis

LOOPBACK = "127.0.0.1"
# Slices, of which a tenth and at least one have metal; the matrix; the implant.
CASES = [(1, 256, "hips"), (1, 512, "seed"), (1, 512, "hips"), (1, 1024, "hips"), (100, 512, "hips")]
CASES += [(1000, 512, "hips"), (100, 1024, "seed")]


def series_of(slices, matrix, implant):
    clean, seed = pelvis(matrix, seed=7), np.zeros((matrix, matrix), bool)
    seed[matrix // 2, matrix // 2] = True
    scan = markeras.add_metal(clean, FIELD_MM / matrix, seed if implant == "seed" else implant, material="gold", seed=7)
    hu = np.stack([np.rint(clean).astype(np.int16)] * slices)
    hu[slices // 2 :][: max(slices // 10, 1)] = scan.artifact
    return hu


def free_port():
    with socket.create_server((LOOPBACK, 0)) as free:
        return free.getsockname()[1]


def dcmtk(program, options):
    """pynetdicom installs slower programs of the same names, so this looks beside one that only dcmtk has."""
    command = [Path(shutil.which("dcmsend")).with_name(program), *options.split()]
    return subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": "1"})


def node_seconds(series, spool, *, running):
    """Until the node has forwarded the series, with no quiet period. A `running` node's start is not counted."""
    port, planning_port = free_port(), free_port()
    options = f"--caller CT --forward TPS@{LOOPBACK}:{planning_port} --port {port} --quiet-seconds 0"
    planning, start = dcmtk("storescp", f"--ignore --max-pdu 131072 {planning_port}"), time.perf_counter()
    with planning, subprocess.Popen([*MARKERAS, "listen", spool, *options.split()], stderr=subprocess.PIPE) as node:
        try:
            next(line for line in node.stderr if (b"ready" if running else b"listening") in line)
            start = time.perf_counter() if running else start
            if dcmtk("storescu", f"-aet CT -aec MARKERAS --scan-directories {LOOPBACK} {port} {series}").wait():
                raise ConnectionError("the node did not take the series")
            next(line for line in node.stderr if b"forwarded" in line)
            return time.perf_counter() - start
        finally:
            node.terminate()
            planning.terminate()


@click.command(help=__doc__)
@click.option("--least-slices", default=1, help="Leave out the smaller cases.")
def main(least_slices):
    forward_pass = find_model(shipped_model("rl-arcnn")).frozen()
    images = {matrix: tf.zeros((1, matrix, matrix, 1)) for _, matrix, _ in CASES}
    peer_s = best_seconds({size: lambda x=image: forward_pass(x).numpy() for size, image in images.items()}, 1)
    import_s = min(measure(sys.executable, "-c", "import tensorflow")[0] for _ in range(2))
    print("| Slices | With metal | Matrix | Implant | Command | Python | SavedModel | New node | Running node | Peer |")
    print("|---" * 10 + "|")
    with TemporaryDirectory() as repository:
        ((model, _),) = export_models(Path(repository), [shipped_model("unet")])
        for slices, matrix, implant in (case for case in CASES if case[0] >= least_slices):
            with TemporaryDirectory() as name:
                scratch, hu, pixel_mm = Path(name), series_of(slices, matrix, implant), FIELD_MM / matrix
                np.save(scratch / "hu.npy", hu)
                write_new_series(scratch / "in", hu, pixel_mm=pixel_mm, slice_mm=2.5)
                with_metal = int((hu.max((1, 2)) >= 2500).sum())
                seconds = [
                    measure(*MARKERAS, "reduce", scratch / "in", scratch / "out")[0],
                    measure(*CLIENT, "reduce", scratch / "hu.npy", str(pixel_mm))[0],
                    measure(*CLIENT, "served_reduce", model, scratch / "hu.npy", str(pixel_mm))[0],
                    node_seconds(scratch / "in", scratch / "started", running=False),
                    node_seconds(scratch / "in", scratch / "running", running=True),
                ]
            peer = import_s + with_metal * peer_s[matrix]
            cells = " | ".join(f"{ours / peer:.2f}" for ours in seconds)
            print(f"| {slices} | {with_metal} | {matrix} | {implant} | {cells} | {peer:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
