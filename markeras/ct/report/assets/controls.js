// The buttons, the fields and the keys. Controls only ever show the viewer's state, so none can disagree with it.
const ZOOM_STEP = Math.SQRT2;
const ARROWS = { ArrowLeft: ["x", -1, -1], ArrowRight: ["x", 1, 1], ArrowUp: ["y", -1, 1], ArrowDown: ["y", 1, -1] };
const all = (selector) => [...document.querySelectorAll(selector)];

function listenToControls(viewer) {
  const actions = {
    window(value) {
      const [level, width] = value.split(",").map(Number);
      viewer.change({ level, width });
    },
    toggle: (name) => viewer.change({ [name]: !viewer.state[name] }),
    zoom: (steps) => viewer.zoomBy(ZOOM_STEP ** steps),
    step: (steps) => viewer.step("z", Number(steps)),
    voxel(place) {
      viewer.goTo(fromFile(JSON.parse(place)));
      scrollTo(0, 0);
    },
  };
  for (const [name, act] of Object.entries(actions)) {
    for (const button of all(`[data-${name}]`)) button.onclick = () => act(button.dataset[name]);
  }
  for (const name of ["level", "width"]) {
    byId(name).oninput = ({ target: { valueAsNumber: value } }) => {
      if (Number.isFinite(value) && (name === "level" || value > 0)) viewer.change({ [name]: value });
    };
    byId(name).onblur = () => viewer.change({});
  }
  byId("slice").max = series.pictured.length - 1;
  byId("slice").oninput = ({ target }) => viewer.goTo({ z: series.pictured[target.value] });
  byId("reset").onclick = () => viewer.reset();
  byId("enlarge").onclick = () => viewer.enlargeNext();
  byId("print").onclick = () => viewer.ready.then(() => print());
  byId("plot")?.addEventListener("click", (event) => {
    const { left, width } = event.target.getBoundingClientRect();
    viewer.goTo({ z: nearest(series.pictured, ((event.clientX - left) / width) * series.slices.length - 0.5) });
    scrollTo(0, 0);
  });
  document.onkeydown = (event) => onKey(event, viewer);
}

function onKey(event, viewer) {
  // These belong to the browser, such as Alt and the left arrow for Back.
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.target.type === "number") {
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
    return;
  }
  const [axis, inPlane, throughSlices] = ARROWS[event.key] ?? [];
  const zoom = { "+": 1, "=": 1, "-": -1 }[event.key];
  if (axis && event.shiftKey) viewer.step(axis, inPlane);
  else if (axis) viewer.step("z", throughSlices);
  else if (zoom) viewer.zoomBy(ZOOM_STEP ** zoom);
  else return;
  event.preventDefault();
}

function showInControls(state) {
  for (const button of all("[data-window]")) button.ariaPressed = button.dataset.window === `${state.level},${state.width}`;
  for (const button of all("[data-toggle]")) button.ariaPressed = state[button.dataset.toggle];
  for (const field of ["level", "width"].map(byId)) if (field !== document.activeElement) field.value = state[field.id];
  byId("slice").value = series.pictured.indexOf(nearest(series.pictured, state.voxel.z));
  byId("slice").ariaValueText = series.slices[state.voxel.z].name;
  if (!byId("plot")) return;
  const [x, width] = ["x", "width"].map((name) => Number(byId("plot").getAttribute(name)));
  byId("cursor").setAttribute("transform", `translate(${x + ((state.voxel.z + 0.5) / series.slices.length) * width})`);
}
