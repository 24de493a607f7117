"""Draw the manual's pictures from phantoms, into docs/. Needs the test extra, and Chromium."""

import os
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from selenium import webdriver

import markeras
from markeras.ct.structures.outlines import outlines
from markeras.simulation.insertion import scan_with
from markeras.simulation.phantoms import tandem_and_ovoids
from markeras.simulation.scanner import helical_scanner
from markeras.simulation.shapes import Metal, Soft, ball, rod

SLICES, SLICE_MM = 9, 2.0
TISSUE = {"cmap": "gray", "vmin": -250, "vmax": 450}
PHANTOM, PIXEL_MM = markeras.pelvis_phantom()
WHOLE, MIDDLE = np.s_[100:412, 20:492], np.s_[176:336, 176:336]


def scanned(parts, **scanner):
    scanner = helical_scanner(SLICE_MM, **scanner)
    return scan_with([PHANTOM] * SLICES, PIXEL_MM, parts, scanner, np.random.default_rng(0))


def panels(images, columns, **style):
    """A figure of titled images, and its axes."""
    rows, (height, width) = -(-len(images) // columns), np.shape(next(iter(images.values())))
    size = (9, rows * (9 / columns * height / width + 0.3))
    _, axes = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    for one, (title, image) in zip(axes.flat, images.items(), strict=True):
        one.imshow(image, **style)
        one.set_title(title, fontsize=10)
        one.set_axis_off()
    return axes.ravel()


def draw_outlines(axes, mask, colour):
    for polygon in outlines(mask):
        axes.fill(*polygon.T[::-1], facecolor=colour, alpha=0.45, linewidth=0)


def correction(model):
    scan, at = scanned(tandem_and_ovoids()), (SLICES // 2, *WHOLE)
    methods = {"2. LI, a guide": {"method": "li"}, "3. NMAR, a guide": {"method": "nmar"}}
    methods["4. The network's result"] = {"model": model}
    corrected = {
        title: markeras.reduce(scan.artifact, PIXEL_MM, slice_mm=SLICE_MM, **method)[at]
        for title, method in methods.items()
    }
    panels({"1. The scan": scan.artifact[at], **corrected}, 2, **TISSUE)


def contours(model):
    scan, at = scanned(tandem_and_ovoids()), (SLICES // 2, *MIDDLE)
    found = markeras.reduce_with_findings(scan.artifact, PIXEL_MM, slice_mm=SLICE_MM, model=model)
    images = {"The scan": scan.artifact[at], "Corrected, with its contours": found.hu[at]}
    _, ours, true = panels(images | {"The truth, with the true metal": scan.clean[at]}, 3, **TISSUE)
    draw_outlines(ours, found.metal[at], "red")
    draw_outlines(true, scan.share[at] >= 0.5, "red")
    if found.uncertain is not None:
        draw_outlines(ours, found.uncertain[at], "gold")


def failure(model):
    """A calcification that lies on the rays between two thick rods in every slice."""
    rods = [Metal(rod(26).moved(x_mm), "cobalt-chrome") for x_mm in (-24, 24)]
    scan, at = scanned([Soft(ball(8), 400), *rods], scatter=0.03), (SLICES // 2, *MIDDLE)
    corrected = markeras.reduce(scan.artifact, PIXEL_MM, slice_mm=SLICE_MM, model=model)
    panels({"The truth": scan.clean[at], "The scan": scan.artifact[at], "Corrected": corrected[at]}, 3, **TISSUE)


def c_arm(_):
    scan = markeras.limb_phantom(views=180, pixels=256)
    views = markeras.line_integrals(scan.intensities, scan.i0)
    masks = markeras.segment(views, scan.geometry)
    plain, corrected = (markeras.reconstruct(views, scan.geometry, masks, uncorrected=flag) for flag in (True, False))
    view, slices = views[40] / views[40].max(), [(hu[128] + 700) / 1600 for hu in (plain, corrected)]
    titles = ("1. One of the views", "2. Its checked mask", "3. Plain FDK", "4. Metal inpainted, put back")
    axes = panels(dict(zip(titles, (view, view, *slices), strict=True)), 4, cmap="gray", vmin=0, vmax=1)
    draw_outlines(axes[1], masks[40], "red")


def axes(_):
    _, (ct, orbit) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    ct.imshow(PHANTOM, **TISSUE)
    ct.set(title="A slice, seen from the feet", xlabel="Column, and x: to the patient's left")
    ct.set(ylabel="Row, and y: to the back")
    geometry = markeras.ConeGeometry.circular(views=40, shape=(2, 2), pixel_mm=1)
    x, y = (geometry.sources[:, :2] / geometry.sources[:, 3:]).T
    orbit.plot(x, y, ".", color="grey")
    orbit.plot([x[0], -149, 149, x[0]], [y[0], 542, 542, y[0]], color="tab:blue")
    orbit.plot(0, 0, "k+")
    for text, place in (("First source", (-40, y[0])), ("Isocentre", (-110, 0)), ("Detector", (-170, 542))):
        orbit.annotate(text, place, ha="right", va="center")
    orbit.annotate("Later sources", (x[18] + 30, y[18]))
    orbit.set(title="A circular orbit about z", xlabel="x (mm)", ylabel="y (mm)", aspect=1, xlim=(-700, 1200))
    orbit.invert_yaxis()


def report(model, path):
    with TemporaryDirectory() as name:
        scratch = Path(name)
        hu = scanned(tandem_and_ovoids()).artifact
        markeras.write_series(scratch / "in", hu, PIXEL_MM, slice_mm=SLICE_MM, description="Pelvis phantom")
        markeras.reduce_folder(scratch / "in", scratch / "out", model=model)
        (page,) = scratch.glob("out/*/*/report.html")
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        flags = "--headless --disable-gpu --disable-background-networking --window-size=1280,800"
        for flag in (flags + " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)).split():
            options.add_argument(flag)
        with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
            browser.get(page.as_uri())
            time.sleep(3)  # the page unpacks its pictures
            browser.save_screenshot(path)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--model", type=Path, help="CT weights in place of the shipped ones.")
@click.option("--out", type=Path, default=Path(__file__).parents[1] / "docs")
def main(names, model, out):
    figures = {"correction": correction, "contours": contours, "failure": failure, "c-arm": c_arm, "axes": axes}
    for name in names or (*figures, "report"):
        path = out.absolute() / f"{name}.png"
        if name == "report":
            report(model, path)
        else:
            figures[name](model)
            plt.savefig(path, dpi=100)
        Image.open(path).convert("RGB").save(path, optimize=True)


if __name__ == "__main__":
    main()
