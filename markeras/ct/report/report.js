"use strict";
const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("figures").textContent);
const panels = ["before", "after", "difference"].map(byId);
let series, pictured, shown, cursor;
let centre = [0.5, 0.5];

function add(parent, name, text, attributes = {}) {
  const child = parent.appendChild(document.createElementNS(parent.namespaceURI, name));
  child.textContent = text;
  for (const [key, value] of Object.entries(attributes)) child.setAttribute(key, value);
  return child;
}

const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const pictureOf = (index) => byId(`picture-${byId("series").value}-${index}`);
const currentIndex = () => pictured[byId("slice").value];

// The layout is that of `picture` in evidence.py.
async function decode(text) {
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const buffer = await new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  const [rows, columns] = new Uint16Array(buffer, 0, 2);
  const size = rows * columns;
  const bytes = new Uint8Array(buffer, 4);
  const [before, change] = [0, 2 * size].map((start) => {
    const values = new Int16Array(size);
    for (let at = 0; at < size; at++) {
      values[at] = (at % columns ? values[at - 1] : 0) + (bytes[start + at] | (bytes[start + size + at] << 8));
    }
    return values;
  });
  const after = before.map((hu, at) => hu + change[at]);
  return { rows, columns, before, after, metal: bytes.subarray(4 * size) };
}

function paint() {
  if (!shown) return;
  const { rows, columns, before, after, metal } = shown;
  const width = Math.max(Number(byId("width").value), 1);
  const low = Number(byId("level").value) - width / 2;
  const range = Math.max(Number(byId("range").value), 1);
  const images = panels.map(() => new ImageData(columns, rows));
  const [first, second, third] = images.map((image) => image.data.fill(255));
  const outline = byId("outline").checked;
  for (let at = 0, to = 0; at < before.length; at++, to += 4) {
    first[to] = first[to + 1] = first[to + 2] = (255 * (before[at] - low)) / width;
    second[to] = second[to + 1] = second[to + 2] = (255 * (after[at] - low)) / width;
    const change = Math.max(-1, Math.min(1, (after[at] - before[at]) / range));
    third[to] = change > 0 ? 255 * change : -111 * change;
    third[to + 1] = change > 0 ? 157 * change : -183 * change;
    third[to + 2] = change > 0 ? 107 * change : -255 * change;
    // Drawn around the metal, so that it hides none of a seed.
    const column = at % columns;
    const touches = (column > 0 && metal[at - 1]) || (column < columns - 1 && metal[at + 1]) || metal[at - columns] || metal[at + columns];
    if (outline && touches && !metal[at]) for (const data of [first, second, third]) data.set([255, 210, 63], to);
  }
  panels.forEach((canvas, panel) => {
    [canvas.width, canvas.height] = [columns, rows];
    canvas.style.aspectRatio = (series.shape[1] * series.pixel_mm[1]) / (series.shape[0] * series.pixel_mm[0]);
    canvas.getContext("2d").putImageData(images[panel], 0, 0);
  });
}

async function showSlice() {
  const index = currentIndex();
  const source = pictureOf(index);
  const picture = source && (await decode(source.textContent));
  if (source !== pictureOf(currentIndex())) return;
  shown = picture;
  byId("panels").style.display = picture ? "" : "none";
  if (!picture) return void (byId("status").textContent = "This page has no room for pictures of this series.");
  paint();
  const slice = series.slices[index];
  const change = slice.changed_pixels
    ? `mean absolute change ${slice.mean_abs_change_hu} HU, largest ${slice.max_abs_change_hu} HU`
    : "unchanged";
  const reduced = picture.columns < series.shape[1] ? " · shown at reduced size" : "";
  byId("status").textContent =
    `Slice ${index + 1} of ${series.slices.length} at ${slice.position_mm} mm · ${slice.source} · ` +
    `${count(slice.metal_pixels, "metal pixel")} · ${change}${reduced}`;
  cursor();
}

function drawChart() {
  const chart = byId("chart");
  chart.replaceChildren();
  const { slices } = series;
  const [left, right, top, bottom] = [62, chart.clientWidth - 8, 10, 150];
  const most = Math.ceil(slices.reduce((value, slice) => Math.max(value, slice.mean_abs_change_hu), 1));
  const least = Math.floor(slices.reduce((value, slice) => Math.min(value, slice.mean_change_hu), 0));
  const step = (right - left) / slices.length;
  const x = (index) => left + (index + 0.5) * step;
  const y = (hu) => bottom - ((hu - least) / (most - least)) * (bottom - top);
  for (const hu of new Set([0, most, y(least) - y(0) > 14 ? least : 0])) {
    add(chart, "path", "", { d: `M${left} ${y(hu)}H${right}`, stroke: "var(--line)" });
    add(chart, "text", `${hu} HU`, { x: left - 6, y: y(hu) + 4, "text-anchor": "end" });
  }
  const bars = (from, to, share, colour) => {
    const d = slices.map((slice, index) => `M${x(index)} ${from}V${to(slice)}`).join("");
    add(chart, "path", "", { d, stroke: `var(--${colour})`, "stroke-width": Math.max(1, Math.min(step, 40) * share) });
  };
  bars(y(0), (slice) => y(slice.mean_abs_change_hu), 0.85, "absolute");
  bars(y(0), (slice) => y(slice.mean_change_hu), 0.4, "signed");
  bars(bottom + 6, (slice) => bottom + (slice.metal_pixels ? 13 : 6), 0.85, "metal");
  add(chart, "text", `slice 1, ${slices[0].position_mm} mm`, { x: left, y: 182 });
  add(chart, "text", `slice ${slices.length}, ${slices.at(-1).position_mm} mm`, { x: right, y: 182, "text-anchor": "end" });
  const line = add(chart, "path", "", { stroke: "#fff", "stroke-dasharray": "3 3" });
  cursor = () => line.setAttribute("d", `M${x(currentIndex() ?? 0)} ${top}V${bottom + 14}`);
  cursor();
  chart.onclick = (event) => goTo((event.clientX - chart.getBoundingClientRect().left - left) / step - 0.5);
}

function goTo(index) {
  const distances = pictured.map((other) => Math.abs(other - index));
  byId("slice").value = distances.indexOf(Math.min(...distances));
  showSlice();
}

function showSeries() {
  series = report.series[byId("series").value];
  pictured = [...series.slices.keys()].filter(pictureOf);
  byId("slice").max = Math.max(pictured.length - 1, 0);
  byId("facts").replaceChildren();
  for (const [name, value] of [
    ["Patient ID", series.patient_id],
    ["Source", `${series.description} (${series.input})`],
    ["Output", series.output],
    ["Structure sets", series.structure_sets.join(", ")],
    ["Slices", `${series.slices.length}, ${series.slices_with_metal} with metal, ${series.slices_changed} changed, ${pictured.length} pictured here`],
    ["Grid", `${series.shape.join(" × ")} pixels of ${series.pixel_mm.map((mm) => +mm.toFixed(4)).join(" × ")} mm`],
    ["Method", `${series.method}, markeras ${series.markeras}`],
    ["Weights, SHA-256", series.weights_sha256],
    ["Source series UID", series.source_series_uid],
    ["New series UID", series.series_uid],
    ["Written", series.written],
  ].filter(([, value]) => value)) {
    add(byId("facts"), "dt", name);
    add(byId("facts"), "dd", value);
  }
  drawChart();
  const changes = series.slices.map((slice) => slice.mean_abs_change_hu);
  goTo(series.slices_changed ? changes.indexOf(Math.max(...changes)) : changes.length / 2);
}

function move(steps) {
  byId("slice").value = Number(byId("slice").value) + steps;
  showSlice();
}

function zoom() {
  const scale = Number(byId("zoom").value);
  const [x, y] = centre.map((share) => 100 * Math.min(0, Math.max(1 - scale, 0.5 - share * scale)));
  for (const { style } of panels) {
    style.transform = `translate(${x}%, ${y}%) scale(${scale})`;
    style.imageRendering = scale > 1 ? "pixelated" : "";
  }
}

function probe(event) {
  const [row, column] = [
    Math.floor((event.offsetY / event.target.clientHeight) * shown.rows),
    Math.floor((event.offsetX / event.target.clientWidth) * shown.columns),
  ];
  const at = row * shown.columns + column;
  if (!(at in shown.before)) return;
  const metal = shown.metal[at] ? " (metal)" : "";
  byId("probe").textContent = `Under the pointer: ${shown.before[at]} HU before, ${shown.after[at]} HU after${metal}`;
}

// The records of release 0.2.0 have no gaps.
report.gaps = report.series.filter((one) => one.gaps?.length).map((one) => `${one.output}: ${one.gaps.join(", ")}`);
for (const list of ["refused", "gaps", "not_ct"]) {
  byId(list).hidden = !report[list].length;
  for (const line of report[list]) add(byId(list).querySelector("ul"), "li", line);
}
const changed = report.series.filter((one) => one.slices_changed).length;
byId("summary").textContent = `${report.series.length} series written, ${changed} of them changed; ${report.refused.length} left out.`;
if (report.series.length) {
  byId("viewer").hidden = false;
  report.series.forEach((one, number) => {
    const name = [one.patient_id, one.number, one.part, one.description].filter(Boolean).join(" · ");
    add(byId("series"), "option", `${name} (${one.slices_changed} of ${count(one.slices.length, "slice")} changed)`, { value: number });
  });
  byId("series").value = Math.max(report.series.findIndex((one) => one.slices_changed), 0);
  byId("series").onchange = showSeries;
  byId("slice").oninput = showSlice;
  byId("zoom").onchange = zoom;
  byId("range").oninput = byId("outline").onchange = paint;
  byId("level").oninput = byId("width").oninput = () => {
    byId("preset").value = "";
    paint();
  };
  byId("preset").onchange = () => {
    [byId("level").value, byId("width").value] = byId("preset").value.split(",");
    paint();
  };
  for (const canvas of panels) {
    canvas.onpointermove = probe;
    canvas.onclick = (event) => {
      centre = [event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight];
      zoom();
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      move(Math.sign(event.deltaY));
    };
  }
  document.onkeydown = (event) => {
    if (event.target === document.body) move({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0);
  };
  window.onresize = drawChart;
  showSeries();
}
