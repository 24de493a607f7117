"""`markeras simulate scan`."""

from pathlib import Path

import click


@click.command("scan")
@click.argument("volume", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--implants",
    metavar="KIND,...",
    default="",
    help="Any of k-wire, screw, plate, t-plate, contoured-plate, nail, prosthesis, pedicle-screws, cerclage, skin, "
    "tool, outside.  [default: a random few]",
)
@click.option("--views", type=click.IntRange(1, 4000), default=400)
@click.option("--pixels", type=click.IntRange(16, 4096), default=976, help="Along each side of a 298 mm detector.")
@click.option(
    "--geometry",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="JSON of another scanner, in place of --views and --pixels.",
)
@click.option("--scans", type=click.IntRange(1), default=1, help="More than one go into numbered folders.")
@click.option("--varied", is_flag=True, help="For training: draw the tube, dose, scatter, scale and pose at random.")
@click.option("--seed", type=click.IntRange(0), default=0)
def simulate_scan(
    volume: Path,
    out: Path,
    implants: str,
    views: int,
    pixels: int,
    geometry: Path | None,
    scans: int,
    varied: bool,
    seed: int,
) -> None:
    """Simulate C-arm scans of the CT VOLUME with implants, and write them with their true masks into OUT."""
    from markeras.carm.files.geometry_file import read_geometry
    from markeras.carm.simulate_files import patient_name, simulate_scans
    from markeras.carm.simulator.anatomy import Anatomy
    from markeras.carm.simulator.scan import papers_c_arm
    from markeras.ct.files.series import only_series, read_even_volume

    scanner = read_geometry(geometry, None) if geometry else papers_c_arm(views, pixels)
    kinds = [kind.strip().lower() for kind in implants.split(",") if kind.strip()]
    hu, spacing_mm, name = read_even_volume(volume)
    # DICOM names its patient. A volume has only its file's name, which data sets give to every case.
    patient = name if name and only_series(volume).dicom_slices else patient_name(name, hu)
    anatomy = Anatomy.resampled(hu, spacing_mm)
    simulate_scans(anatomy, patient, out, scanner, scans=scans, kinds=kinds, varied=varied, seed=seed, name=name)
    click.echo(f"Wrote {scans} scan{'s' * (scans > 1)} of {len(scanner)} views to {out}")
