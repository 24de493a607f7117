"use strict";
// The page's pictures as arrays. The layout is that of `pack` in packing.py.
const METAL = 1, UNCERTAIN = 2;
const byId = (id) => document.getElementById(id);
const series = JSON.parse(byId("series").textContent);
const pictures = new Map();

async function unpack(index) {
  const text = atob(byId(`picture-${index}`).textContent);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const buffer = await new Response(new Response(packed).body.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  const [rows, columns, size, step] = new Uint16Array(buffer, 0, 4);
  const count = rows * columns, bytes = new Uint8Array(buffer, 8);
  const [Bits, Values] = size === 2 ? [Uint16Array, Int16Array] : [Uint32Array, Float32Array];
  const image = (start) => {
    const bits = new Bits(count);
    for (let byte = 0; byte < size; byte++) {
      for (let at = 0, from = start + byte * count; at < count; at++) bits[at] |= bytes[from + at] << (8 * byte);
    }
    for (let first = 0; first < count; first += columns) {
      for (let at = first + 1; at < first + columns; at++) bits[at] += bits[at - 1];
    }
    return bits;
  };
  const before = image(0);
  let after = before;
  if (series.slices[index].changed_pixels) {
    after = image(size * count);
    for (let at = 0; at < count; at++) after[at] += before[at];
  }
  const marks = bytes.slice(2 * size * count);
  return { columns, step, before: new Values(before.buffer), after: new Values(after.buffer), marks };
}

const nearest = (indices, index) => indices.reduce((best, one) => (Math.abs(one - index) < Math.abs(best - index) ? one : best));

// All are unpacked once, those nearest to the slice on show first, so that a step never has to wait.
async function unpackAll(currentIndex, onUnpacked) {
  let waiting = series.pictured;
  while (waiting.length) {
    const index = nearest(waiting, currentIndex());
    pictures.set(index, await unpack(index));
    waiting = waiting.filter((one) => one !== index);
    onUnpacked();
  }
}
