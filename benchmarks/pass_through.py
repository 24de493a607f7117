"""A series without metal through `markeras reduce`, against pydicom only reading and writing its files."""

import argparse
import inspect
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pydicom
from dicom_phantom import write_phantom
from timing import MARKERAS, measure

from markeras.ct.correction.corrector import Corrector
from markeras.ct.reduce_files import reduce_files


def copy_with_pydicom(source: Path, out: Path) -> None:
    out.mkdir()
    for path in source.iterdir():
        dataset = pydicom.dcmread(path)
        if dataset.file_meta.TransferSyntaxUID.is_compressed:
            from markeras.io.dicom_file import dicom_jpeg

            dataset.decompress(decoding_plugin=dicom_jpeg.plugin_for(dataset.file_meta.TransferSyntaxUID))
        dataset.save_as(out / path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=300)
    parser.add_argument("--series", type=Path, help="a folder with one series of your own, in place of the phantom")
    parser.add_argument("--method", default="unet")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source, out = arguments.series or Path(scratch, "in"), Path(scratch, "out")
        if not arguments.series:
            write_phantom(source, arguments.slices)
        script = f"import sys, pydicom; from pathlib import Path\n{inspect.getsource(copy_with_pydicom)}"
        script += "copy_with_pydicom(*map(Path, sys.argv[1:]))"
        pairs = {
            "in Python": (
                lambda: copy_with_pydicom(source, out),
                lambda: reduce_files(source, out, Corrector(arguments.method)),
            ),
            "whole process": (
                lambda: measure(sys.executable, "-c", script, source, out),
                lambda: measure(*MARKERAS, "reduce", source, out, "--method", arguments.method),
            ),
        }
        for name, pair in pairs.items():
            best = [float("inf")] * 2
            for which in (0, 1) * 3:
                start = time.perf_counter()
                pair[which]()
                best[which] = min(best[which], time.perf_counter() - start)
                shutil.rmtree(out)
            print(f"{name}: pydicom {best[0]:.2f} s, markeras {best[1]:.2f} s, ratio {best[1] / best[0]:.2f}")


if __name__ == "__main__":
    main()
