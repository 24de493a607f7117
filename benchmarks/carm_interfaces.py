"""The C-arm jobs through each interface, as whole processes: a K-wire in 100 views, and a plate in 400."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
from carm_scans import write_limb
from timing import CLIENT, MARKERAS, measure

CASES = [("k-wire", 100), ("plate", 400)]


@click.command(help=__doc__)
@click.option("--pixels", default=488, show_default=True)
def main(pixels):
    print("| Implant | Views | Job | Interface | Seconds | Memory, GB |\n" + "|---" * 6 + "|")
    with TemporaryDirectory() as name:
        scratch = Path(name)
        limb, models = write_limb(scratch), scratch / "models"
        measure(*MARKERAS, "export", models)
        for implant, views in CASES:
            scan = scratch / implant
            drawn = f"--views {views} --pixels {pixels} --implants {implant}".split()
            geometry, masks = ["--geometry", scan / "geometry.json"], scan / "masks.tif"
            given = [*geometry, "--i0", scan / "i0.txt"]
            commands = {
                "simulate": ["scan", limb, scan, *drawn],
                "segment": [scan / "projections.tif", scan / "segmented", *given],
                "check": [masks, scan / "checked", *geometry],
                "reconstruct": [scan / "projections.tif", scan / "volume.nii.gz", *given, "--masks", masks],
            }
            for job, arguments in commands.items():
                runs = {"Command": [*MARKERAS, job, *arguments]}
                if job != "simulate":
                    runs["Python"] = [*CLIENT, job, scan]
                if (models / job).exists():
                    runs["SavedModel"] = [*CLIENT, f"served_{job}", models / job / "1", scan]
                for interface, run in runs.items():
                    seconds, mb = measure(*run)
                    print(
                        f"| {implant} | {views} | {job} | {interface} | {seconds:.0f} | {mb / 1024:.1f} |", flush=True
                    )


if __name__ == "__main__":
    main()
