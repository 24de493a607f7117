// The viewer's state, and the key pictures.
const MOST_ZOOM = 32, CLOSE_UP_ZOOM = 3;
// Enough for about 200 dots an inch on paper.
const PRINT_DENSITY = 2;
// While pictures are unpacked, the views that cut across them are painted again after this many.
const PICTURES_A_PAINT = 24;
// Three pictures of a series without metal, or a single slice, make no view across the slices.
const PLANES = series.corrected && series.slices.length > 1 ? ["Axial", "Coronal", "Sagittal"] : ["Axial"];
const START = Object.freeze({
  voxel: fromFile(series.keys[0].voxel), zoom: 1, level: 40, width: 400, pointer: null,
  outline: true, uncertain: series.estimates_error, crosshair: true, difference: false,
});

class Viewer {
  constructor() {
    this.state = START;
    this.views = PLANES.map((name) => new View(name, byId("views")));
    byId("views").classList.toggle("single", PLANES.length === 1);
    byId("enlarge").hidden = PLANES.length === 1;
    this.large = -1;
    this.enlargeNext();
    this.draw();
  }

  // However fast the changes come, the newest state is drawn once in each frame.
  change(values) {
    this.state = { ...this.state, ...values };
    this.frame ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.frame = 0;
    const { voxel, pointer } = this.state;
    for (const view of this.views) view.draw(this.state);
    showInControls(this.state);
    byId("status").textContent = sliceStatus(voxel.z);
    byId("at-crosshair").textContent = readout("Crosshair", voxel);
    byId("at-pointer").textContent = readout("Pointer", pointer?.view.voxelUnder(pointer.point));
  }

  goTo(place) {
    const voxel = { ...this.state.voxel, ...place };
    this.change({ voxel: { ...voxel, z: nearest(series.pictured, voxel.z) } });
    for (const view of this.views) view.keepInSight(this.state);
    this.placeAll();
  }

  step(axis, steps) {
    const from = this.state.voxel[axis];
    if (axis !== "z") return this.goTo({ [axis]: clamp(from + steps, 0, axes[axis].count - 1) });
    this.goTo({ z: series.pictured[series.pictured.indexOf(from) + steps] ?? from });
  }

  // Every view closes in on the crosshair, but for one that fingers are `holding`.
  zoomBy(factor, holding) {
    this.change({ zoom: clamp(this.state.zoom * factor, 1, MOST_ZOOM) });
    for (const view of this.views) if (view !== holding) view.centre = null;
    this.placeAll();
  }

  reset() {
    this.change(START);
    this.zoomBy(1);
  }

  // The next event may come before the next frame, and must find each view where it will be drawn.
  placeAll() {
    for (const view of this.views) view.place(this.state);
  }

  enlargeNext() {
    this.large = (this.large + 1) % this.views.length;
    this.views.forEach((view, at) => view.element.classList.toggle("large", at === this.large));
    this.change({});
  }
}

function drawKeyPictures() {
  series.keys.forEach(({ voxel, reason }, at) => {
    const closeUp = series.corrected ? [["Axial", CLOSE_UP_ZOOM]] : [];
    for (const [name, zoom] of at ? [["Axial", 1]] : [...closeUp, ...PLANES.map((plane) => [plane, 1])]) {
      const key = byId("keys").appendChild(document.createElement("div")), { name: image, position_mm } = series.slices[voxel[0]];
      key.className = "key";
      key.appendChild(document.createElement("p")).textContent = `${reason}: ${name === "Axial" ? `${image}, at ${position_mm} mm` : name.toLowerCase()}`;
      new View(name, key, PRINT_DENSITY).draw({ ...START, voxel: fromFile(voxel), zoom, crosshair: false });
    }
  });
}

byId("uncertain-key").hidden = !series.estimates_error;
if (!series.estimates_error) Object.assign(all("[data-toggle=uncertain]")[0], { disabled: true, textContent: "No uncertain region" });
const viewer = new Viewer();
for (const view of viewer.views) listenToPointers(view, viewer);
listenToControls(viewer);
new ResizeObserver(() => viewer.change({})).observe(byId("views"));
// Back may bring the page's fields as they were left.
addEventListener("pageshow", () => viewer.change({}));
viewer.ready = unpackAll(() => viewer.state.voxel.z, () => pictures.size % PICTURES_A_PAINT === 1 && viewer.change({})).then(() => {
  viewer.draw();
  drawKeyPictures();
  document.body.dataset.ready = true;
});
