"""The whole process of `markeras reduce` on one slice with metal, against importing TensorFlow."""

import argparse
import sys
import tempfile
from pathlib import Path

from dicom_phantom import write_phantom
from timing import MARKERAS, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="unet")
    parser.add_argument("--size", type=int, default=512)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_phantom(Path(scratch, "in"), 1, [0], size=arguments.size)
        imports, runs = [], []
        for run in range(3):
            imports.append(measure(sys.executable, "-c", "import tensorflow")[0])
            runs.append(
                measure(
                    *MARKERAS, "reduce", Path(scratch, "in"), Path(scratch, str(run)), "--method", arguments.method
                )[0]
            )
    import_s, run_s = min(imports), min(runs)
    print(f"import tensorflow {import_s:.2f} s, markeras reduce {run_s:.2f} s, ratio {run_s / import_s:.2f}")


if __name__ == "__main__":
    main()
