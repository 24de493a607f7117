// The mouse, the pen and fingers on a view.
// A press that moves less than this is a click, since no hand is quite still.
const CLICK_PIXELS = 4;
// A wheel's notch is about 100 pixels and makes one step. A touchpad sends many small amounts, which add up.
const WHEEL_STEP_PIXELS = 40, WHEEL_DOUBLES_PIXELS = 300;

function listenToPointers(view, viewer) {
  const pressed = new Map();
  let dragging = false, turned = 0;
  const spread = () => Math.hypot(...[0, 1].map((at) => [...pressed.values()].reduce((a, b) => a[at] - b[at])));

  for (const panel of view.panels) {
    const pointOf = (event) => {
      const { left, top } = panel.getBoundingClientRect();
      return [event.clientX - left, event.clientY - top];
    };
    panel.onpointerdown = (event) => {
      if (event.button) return;
      panel.setPointerCapture(event.pointerId);
      pressed.set(event.pointerId, [event.clientX, event.clientY]);
      dragging = pressed.size > 1;
    };
    panel.onpointermove = (event) => {
      viewer.change({ pointer: { view, point: pointOf(event) } });
      const from = pressed.get(event.pointerId), to = [event.clientX, event.clientY];
      if (!from) return;
      dragging ||= Math.hypot(to[0] - from[0], to[1] - from[1]) > CLICK_PIXELS;
      if (!dragging) return;
      const before = pressed.size === 2 && spread();
      pressed.set(event.pointerId, to);
      if (before) viewer.zoomBy(spread() / before, view);
      view.centre = view.centre.map((mm, at) => mm - ((to[at] - from[at]) * view.mm) / pressed.size);
    };
    panel.onpointerup = (event) => {
      const voxel = pressed.delete(event.pointerId) && !dragging && view.voxelUnder(pointOf(event));
      if (voxel) viewer.goTo(voxel);
    };
    panel.onpointercancel = (event) => pressed.delete(event.pointerId);
    panel.onpointerleave = () => viewer.change({ pointer: null });
    panel.onwheel = (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? WHEEL_STEP_PIXELS : 1);
      if (event.ctrlKey) return viewer.zoomBy(2 ** (-pixels / WHEEL_DOUBLES_PIXELS));
      turned += pixels;
      if (Math.abs(turned) < WHEEL_STEP_PIXELS) return;
      viewer.step(view.plane.through, -Math.sign(turned));
      turned = 0;
    };
  }
}
