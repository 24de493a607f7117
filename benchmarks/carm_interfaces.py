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
    print("| Scan | Job | Command | Python | SavedModel |\n" + "|---" * 5 + "|")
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
                runs = [[*MARKERAS, job, *arguments]]
                if job != "simulate":
                    runs.append([*CLIENT, job, scan])
                if (models / job).exists():
                    runs.append([*CLIENT, f"served_{job}", models / job / "1", scan])
                cells = [f"{seconds:.0f} s, {mb / 1024:.1f} GB" for seconds, mb in (measure(*run) for run in runs)]
                print(f"| {implant}, {views} views | {job} | {' | '.join([*cells, '', ''][:3])} |", flush=True)


if __name__ == "__main__":
    main()
