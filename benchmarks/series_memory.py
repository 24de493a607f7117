"""Peak memory and time of `markeras reduce` on a series, and on one ten times as long."""

import argparse
import tempfile
from pathlib import Path

from dicom_phantom import write_phantom
from timing import MARKERAS, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=300, help="of the shorter series; the longer needs 3 GB of disk")
    parser.add_argument("--metal-every", type=int, default=100, help="slices between two with metal")
    parser.add_argument("--method", default="unet")
    arguments = parser.parse_args()
    for name, every in (("without metal", 0), ("with metal", arguments.metal_every)):
        results = []
        for count in (arguments.slices, 10 * arguments.slices):
            with tempfile.TemporaryDirectory() as scratch:
                write_phantom(Path(scratch, "in"), count, range(every // 2, count, every) if every else ())
                results.append(
                    measure(
                        *MARKERAS, "reduce", Path(scratch, "in"), Path(scratch, "out"), "--method", arguments.method
                    )
                )
            print(f"{name}, {count} slices: {results[-1][0]:.1f} s, {results[-1][1]:.0f} MB")
        (short_s, short_mb), (long_s, long_mb) = results
        print(
            f"{name}, ten times the slices: {long_s / short_s:.1f} times the time, {long_mb / short_mb:.2f} the memory"
        )


if __name__ == "__main__":
    main()
