// The lines of text under the pictures.

// The fewest digits that give back the same 32-bit number.
function exactly(hu) {
  for (let digits = 1; ; digits++) {
    const short = Number(hu.toPrecision(digits));
    if (Math.fround(short) === hu) return String(short);
  }
}

function valuesAt(voxel) {
  const picture = pictures.get(voxel.z);
  if (!picture) return series.pictured.includes(voxel.z) ? "the picture is still loading" : "this page holds no values of this slice";
  if (picture.step > 1) return "this unchanged slice is shown at reduced size, so no value is read out";
  const at = offsetIn(picture, axes.x, voxel.x) + offsetIn(picture, axes.y, voxel.y), marks = picture.marks[at];
  const kinds = `${marks & METAL ? ", metal" : ""}${marks & UNCERTAIN ? ", uncertain" : ""}`;
  return `${exactly(picture.before[at])} HU before, ${exactly(picture.after[at])} HU after${kinds}`;
}

function readout(label, voxel) {
  if (!voxel) return "";
  const { row, column } = inFile(voxel), mm = patientMm(voxel);
  const place = mm ? ` · x, y, z = ${mm.map((value) => value.toFixed(2)).join(", ")} mm` : "";
  return `${label}: ${valuesAt(voxel)} · ${series.slices[voxel.z].name}, row ${row}, column ${column}${place}`;
}

function sliceStatus(z) {
  const { name, position_mm, source, changed_pixels, mean_abs_change_hu } = series.slices[z];
  const change = changed_pixels ? `the body changed by ${mean_abs_change_hu} HU on average` : "unchanged";
  return `${capital(name)} at ${position_mm} mm · ${change} · from ${source}`;
}
