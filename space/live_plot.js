// Gradio runs this once for each plot, and supplies `element`, `props` and `watch`.

const NARROW = 560;

// Beside the element, because Gradio rewrites what is inside it for each new value.
const plot = document.createElement("div");
plot.className = "plot";
element.after(plot);

function draw() {
  plot.hidden = !props.value;
  if (!plot.clientWidth) return;
  const { data, layout } = JSON.parse(props.value);
  const style = getComputedStyle(plot);
  layout.font = { color: style.getPropertyValue("--body-text-color"), family: style.fontFamily, size: 13 };
  if (layout.grid) {
    const stacked = plot.classList.toggle("stacked", plot.clientWidth < NARROW);
    if (stacked) Object.assign(layout.grid, { rows: layout.grid.columns, columns: 1 });
  }
  // `uirevision` learns of the camera only when a mouse button is let go, and not from a touch.
  const camera = plot._fullLayout?.scene?._scene?.getCamera();
  if (camera) layout.scene.camera = camera;
  if (layout.height) plot.style.height = `${layout.height}px`;
  Object.assign(layout, { width: plot.clientWidth, height: plot.clientHeight });
  Plotly.react(plot, data, layout, { displayModeBar: false });
}

watch("value", draw);
new ResizeObserver(() => requestAnimationFrame(draw)).observe(plot);
// Gradio marks the dark theme with a class on the body.
new MutationObserver(draw).observe(document.body, { attributeFilter: ["class"] });
