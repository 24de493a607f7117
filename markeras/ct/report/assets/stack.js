// Where the voxels lie. However the file stores them, x runs towards the patient's left, y towards the back and z
// towards the head. A voxel is {x, y, z}, where z is the index of its slice.
const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
// A slice further than this from its neighbour has a gap beside it, which the views leave empty.
const THICKEST_SLICE_MM = 10;
// A direction gets a second letter once it leans about 15 degrees that way.
const LEAST_LEAN = 0.25;

const axes = (() => {
  const cosines = series.orientation ?? [1, 0, 0, 0, 1, 0];
  const stored = [
    { name: "row", count: series.shape[0], mm: series.pixel_mm[0], along: cosines.slice(3) },
    { name: "column", count: series.shape[1], mm: series.pixel_mm[1], along: cosines.slice(0, 3) },
  ];
  if (Math.abs(stored[1].along[0]) >= Math.abs(stored[0].along[0])) stored.reverse();
  const [x, y] = stored.map((axis, at) => {
    const flipped = axis.along[at] < 0;
    const direction = axis.along.map((value) => (flipped ? -value : value));
    // A flip undoes itself, so this also leads from the file's index to ours.
    return { ...axis, direction, stored: (index) => (flipped ? axis.count - 1 - index : index) };
  });
  return { x, y };
})();

const inFile = (voxel) => ({ [axes.x.name]: axes.x.stored(voxel.x), [axes.y.name]: axes.y.stored(voxel.y) });

function fromFile([z, row, column]) {
  const stored = { row, column };
  return { x: axes.x.stored(stored[axes.x.name]), y: axes.y.stored(stored[axes.y.name]), z };
}

function patientMm(voxel) {
  const stored = inFile(voxel), origin = series.slices[voxel.z].origin_mm;
  return origin?.map((mm, at) => Object.values(axes).reduce((sum, axis) => sum + stored[axis.name] * axis.mm * axis.along[at], mm));
}

// How far an index along an axis moves in a picture's arrays.
const offsetIn = (picture, axis, index) => Math.floor(axis.stored(index) / picture.step) * (axis.name === "row" ? picture.columns : 1);

function sideLetters(direction, sign) {
  if (!series.orientation) return "";
  const parts = direction.map((value, at) => [Math.abs(value), ["RL", "AP", "FH"][at][Number(sign * value > 0)]]);
  return parts.filter(([size]) => size > LEAST_LEAN).sort((a, b) => b[0] - a[0]).map(([, letter]) => letter).join("");
}

// The slices of one phase as bands of a view that cuts across them, in mm from the top. They may be unevenly spaced,
// and a tilted gantry shifts each against the last.
function bandsOf(phase, across, through) {
  const own = [...series.slices.keys()].filter((z) => series.slices[z].phase === phase);
  const first = series.slices[own[0]];
  const bands = own.map((z) => {
    const { origin_mm, position_mm } = series.slices[z];
    const moved = origin_mm?.map((mm, at) => mm - first.origin_mm[at]) ?? [0, 0, 0];
    return { z, shift: dot(moved, across.direction), middle: -Math.hypot(position_mm - first.position_mm, dot(moved, through.direction)) };
  });
  bands.forEach((band, at) => {
    const [below, above] = [bands[at - 1], bands[at + 1]].map((other) => {
      const apart = other && Math.abs(series.slices[other.z].position_mm - series.slices[band.z].position_mm);
      return Math.round(apart) <= THICKEST_SLICE_MM ? Math.abs(other.middle - band.middle) : undefined;
    });
    band.top = band.middle - (above ?? below ?? across.mm) / 2;
    band.bottom = band.middle + (below ?? above ?? across.mm) / 2;
  });
  return bands;
}

// An unchanged slice without a picture borrows that of the nearest one, from which no value is ever read out.
function pictureToDraw(z) {
  if (pictures.has(z) || series.slices[z].changed_pixels) return pictures.get(z);
  const other = nearest(series.pictured, z), { changed_pixels, phase } = series.slices[other];
  return changed_pixels || phase !== series.slices[z].phase ? undefined : pictures.get(other);
}

// A plane is rows of voxels along the axis `across`. Each band gives one row's place, and the voxel's other indices.
function planeThrough(name, voxel) {
  if (name === "Axial") {
    const { count, mm, direction } = axes.y;
    const row = (_, y) => ({ y, z: voxel.z, shift: 0, top: y * mm, middle: (y + 0.5) * mm, bottom: (y + 1) * mm });
    return { across: "x", other: "y", down: "y", through: "z", downwards: direction, bands: Array.from({ length: count }, row) };
  }
  const [across, other] = name === "Coronal" ? "xy" : "yx";
  const bands = bandsOf(series.slices[voxel.z].phase, axes[across], axes[other]).map((band) => ({ ...band, [other]: voxel[other] }));
  return { across, other, down: "z", through: other, downwards: [0, 0, -1], bands };
}

function bandAt(plane, mm) {
  return plane.bands.find((band) => band.top <= mm && mm < band.bottom);
}

function voxelAt(plane, [acrossMm, downMm]) {
  const band = bandAt(plane, downMm), axis = axes[plane.across];
  const index = band && Math.floor((acrossMm - band.shift) / axis.mm);
  return index >= 0 && index < axis.count ? { [plane.across]: index, [plane.other]: band[plane.other], z: band.z } : null;
}

function placeOf(plane, voxel) {
  const band = plane.bands.find((one) => one[plane.down] === voxel[plane.down]);
  return [band.shift + (voxel[plane.across] + 0.5) * axes[plane.across].mm, band.middle];
}

function extentOf(plane) {
  const { count, mm } = axes[plane.across], ends = [plane.bands[0], plane.bands.at(-1)];
  const span = (values) => [Math.min(...values), Math.max(...values)];
  return [span(ends.flatMap(({ shift }) => [shift, shift + count * mm])), span(ends.flatMap(({ top, bottom }) => [top, bottom]))];
}
