import { showIou } from "./iou.mjs";
import { showNms } from "./nms.mjs";
import { showPoints } from "./points.mjs";
import init from "./vis4d_ops.mjs";

const status = document.querySelector("#status");
try {
  const ops = await init();
  showIou(ops, document.querySelector("#iou"));
  showNms(ops, document.querySelector("#nms"));
  showPoints(ops, document.querySelector("#points"));
  status.textContent = `Version ${ops.version}, in WebAssembly on one thread. Nothing leaves this page.`;
} catch (error) {
  status.textContent = `The kernels need a browser with WebAssembly SIMD, and didn't start: ${error.message}`;
}
