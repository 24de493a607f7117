// One plane, before and after, side by side, with its side marks, its scale and the crosshair.
const SCALES_MM = [200, 100, 50, 20, 10, 5, 2, 1, 0.5, 0.2, 0.1];
const MOST_PIXELS_A_POINT = 4;
const capital = (text) => text[0].toUpperCase() + text.slice(1);

class View {
  // `density` is the least number of the canvas's pixels to one of the page's.
  constructor(name, parent, density = 0) {
    Object.assign(this, { name, density, centre: null, painted: "" });
    this.element = parent.appendChild(document.createElement("div"));
    this.element.className = `view ${name.toLowerCase()}`;
    this.panels = [0, 1].map(() => this.element.appendChild(byId("panel").content.firstElementChild.cloneNode(true)));
  }

  // Work out the plane and the part of it that is in sight. Zoomed in, that part is around the crosshair until panned.
  place({ voxel, zoom }) {
    this.plane = planeThrough(this.name, voxel);
    const { width, height } = this.panels[0].getBoundingClientRect();
    // While the page is printed, the viewer has no size.
    if (width && height) this.size = [width, height];
    this.size ??= [1, 1];
    const extent = extentOf(this.plane);
    this.mm = Math.max(...extent.map(([from, to], at) => (to - from) / this.size[at])) / zoom;
    this.centre ??= zoom > 1 ? placeOf(this.plane, voxel) : extent.map(([from, to]) => (from + to) / 2);
    this.centre = this.centre.map((mm, at) => clamp(mm, ...extent[at]));
  }

  toMm(point) {
    return point.map((pixels, at) => this.centre[at] + (pixels - this.size[at] / 2) * this.mm);
  }

  toPoint(voxel) {
    return placeOf(this.plane, voxel).map((mm, at) => (mm - this.centre[at]) / this.mm + this.size[at] / 2);
  }

  voxelUnder(point) {
    return voxelAt(this.plane, this.toMm(point));
  }

  keepInSight(state) {
    this.place(state);
    const outside = (pixels, at) => pixels < 0 || pixels > this.size[at];
    if (this.toPoint(state.voxel).some(outside)) this.centre = null;
  }

  draw(state) {
    this.place(state);
    this.paint(state);
    const [x, y] = this.toPoint(state.voxel), { direction } = axes[this.plane.across], { downwards } = this.plane;
    const sides = { left: [direction, -1], right: [direction, 1], top: [downwards, -1], bottom: [downwards, 1] };
    const scale = SCALES_MM.find((mm) => mm / this.mm <= 0.35 * this.size[0]) ?? SCALES_MM.at(-1);
    const second = state.difference ? `after minus before, from blue at −${state.width / 2} to orange at +${state.width / 2} HU` : "after";
    this.panels.forEach((panel, at) => {
      const part = (selector) => panel.querySelector(selector);
      const image = this.name === "Axial" ? `\n${capital(series.slices[state.voxel.z].name)}` : "";
      part("canvas").ariaLabel = part("figcaption").textContent = `${this.name}, ${at ? second : "before"}${image}`;
      for (const [side, way] of Object.entries(sides)) part(`.${side}`).textContent = sideLetters(...way);
      part(".scale").textContent = `${scale} mm`;
      part(".scale").style.width = `${scale / this.mm}px`;
      part(".across").hidden = part(".down").hidden = !state.crosshair;
      panel.style.setProperty("--x", `${x}px`);
      panel.style.setProperty("--y", `${y}px`);
    });
  }

  paint({ voxel, level, width, difference, outline, uncertain }) {
    const look = { level, width, difference, outline, uncertain };
    // With fewer pixels than voxels, a seed could fall between two of them.
    const needed = Math.min(this.mm / Math.min(...series.pixel_mm), MOST_PIXELS_A_POINT);
    const density = Math.max(this.density, devicePixelRatio, needed);
    const [left, top] = this.toMm([0, 0]), [columns, rows] = this.size.map((pixels) => Math.ceil(pixels * density));
    const grid = { width: columns, height: rows, left, top, mm: this.mm / density, line: Math.round(density) };
    const loaded = this.name === "Axial" ? pictures.has(voxel.z) : pictures.size;
    const wanted = JSON.stringify([grid, look, voxel[this.plane.through], series.slices[voxel.z].phase, loaded]);
    if (wanted === this.painted) return;
    this.painted = wanted;
    paint(this.plane, grid, look).forEach((image, at) => {
      const canvas = this.panels[at].querySelector("canvas");
      if (canvas.width !== columns || canvas.height !== rows) [canvas.width, canvas.height] = [columns, rows];
      canvas.getContext("2d").putImageData(image, 0, 0);
    });
  }
}
