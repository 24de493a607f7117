// A plane's pixels, before and after. Each shows one voxel, never a blend, so it agrees with the readout.
const rgb = (red, green, blue) => (255 << 24) | (blue << 16) | (green << 8) | red;
const COLOURS = { metal: rgb(255, 40, 40), uncertain: rgb(255, 214, 0), empty: rgb(0, 0, 0), absent: rgb(24, 36, 64) };
const HATCH_PIXELS = 9;

const greyOf = (hu, low, width) => rgb(0, 0, 0) | (clamp(Math.round((255 * (hu - low)) / width), 0, 255) * 0x10101);

function changeOf(hu, range) {
  const size = Math.min(Math.abs(hu) / range, 1);
  return hu > 0 ? rgb(255 * size, 157 * size, 107 * size) : rgb(111 * size, 183 * size, 255 * size);
}

// `grid` is the canvases' size, the mm at their top left corner, the mm of one pixel, and the width of a line.
function paint(plane, grid, look) {
  const { width, height, left, top, mm } = grid, axis = axes[plane.across];
  const images = [0, 1].map(() => new ImageData(width, height));
  const [first, second] = images.map((image) => new Int32Array(image.data.buffer).fill(COLOURS.empty));
  const marks = new Uint8Array(width * height), low = look.level - look.width / 2;
  let last;
  for (let line = 0, start = 0; line < height; line++, start += width) {
    const band = bandAt(plane, top + (line + 0.5) * mm);
    if (band && band === last) {
      for (const pixels of [first, second, marks]) pixels.copyWithin(start, start - width, start);
      continue;
    }
    last = band;
    if (!band) continue;
    const picture = pictureToDraw(band.z);
    const base = picture && offsetIn(picture, axes[plane.other], band[plane.other]);
    for (let column = 0; column < width; column++) {
      const index = Math.floor((left + (column + 0.5) * mm - band.shift) / axis.mm), to = start + column;
      if (index < 0 || index >= axis.count) continue;
      if (!picture) {
        first[to] = second[to] = COLOURS.absent;
        continue;
      }
      const at = base + offsetIn(picture, axis, index), before = picture.before[at], after = picture.after[at];
      first[to] = greyOf(before, low, look.width);
      second[to] = look.difference ? changeOf(after - before, look.width / 2) : greyOf(after, low, look.width);
      marks[to] = picture.marks[at];
    }
  }
  if (look.uncertain) outline(marks, UNCERTAIN, grid, [second], COLOURS.uncertain, true);
  if (look.outline) outline(marks, METAL, grid, [first, second], COLOURS.metal, false);
  return images;
}

// Drawn around the region, so that it hides none of a seed.
function outline(marks, bit, { width, height, line }, targets, colour, hatched) {
  const set = (at) => targets.forEach((pixels) => (pixels[at] = colour));
  for (let row = 0, at = 0; row < height; row++) {
    for (let column = 0; column < width; column++, at++) {
      if (!(marks[at] & bit)) continue;
      if (hatched && !(marks[at] & METAL) && (row + column) % (HATCH_PIXELS * line) === 0) set(at);
      for (let away = 1; away <= line; away++) {
        if (column >= away && !(marks[at - away] & bit)) set(at - away);
        if (column + away < width && !(marks[at + away] & bit)) set(at + away);
        if (row >= away && !(marks[at - away * width] & bit)) set(at - away * width);
        if (row + away < height && !(marks[at + away * width] & bit)) set(at + away * width);
      }
    }
  }
}
