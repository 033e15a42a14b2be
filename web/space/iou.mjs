// Two boxes to drag. Their rows are in the format "opencv", whose angle turns as SVG's does.
import { BLUE, ORANGE } from "./panel.mjs";

const STEPS = { ArrowLeft: [-2, 0], ArrowRight: [2, 0], ArrowUp: [0, -2], ArrowDown: [0, 2] };

function makeDraggable(svg, group, box, update) {
  const placeOf = ({ clientX, clientY }) =>
    new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
  const moveTo = (x, y) => box.set([x, y].map((value) => Math.min(Math.max(value, 0), 400)));
  group.onpointerdown = (press) => {
    const start = placeOf(press);
    const [x0, y0] = box;
    group.setPointerCapture(press.pointerId);
    group.onpointermove = (move) => {
      const { x, y } = placeOf(move);
      if (press.target.tagName === "circle") {
        box[2] = Math.max(2 * Math.hypot(x - x0, y - y0), 10);
        box[4] = (Math.atan2(y - y0, x - x0) * 180) / Math.PI;
      } else {
        moveTo(x0 + x - start.x, y0 + y - start.y);
      }
      update();
    };
  };
  group.onlostpointercapture = () => {
    group.onpointermove = null;
  };
  group.onkeydown = (event) => {
    const step = STEPS[event.key];
    if (!step) return;
    event.preventDefault();
    moveTo(box[0] + step[0], box[1] + step[1]);
    update();
  };
}

export function showIou(ops, section) {
  const svg = section.querySelector("svg");
  const boxes = [
    new Float64Array([180, 190, 220, 110, -20]),
    new Float64Array([230, 220, 200, 110, 35]),
  ];
  svg.innerHTML = [BLUE, ORANGE]
    .map(
      (color, i) =>
        `<g tabindex="0" aria-label="Box ${i + 1}" fill="${color}" stroke="${color}"><rect fill-opacity="0.25"/><circle r="9"/></g>`,
    )
    .join("");
  const update = () => {
    boxes.forEach(([x, y, width, height, degrees], i) => {
      const group = svg.children[i];
      group.setAttribute("transform", `translate(${x} ${y}) rotate(${degrees})`);
      for (const [name, value] of Object.entries({
        x: -width / 2,
        y: -height / 2,
        width,
        height,
      })) {
        group.firstChild.setAttribute(name, value);
      }
      group.lastChild.setAttribute("cx", width / 2);
    });
    const [iou, giou] = ["iou", "giou"].map(
      (mode) => ops.boxIouRotated(...boxes, { fmt: "opencv", mode })[0],
    );
    section.querySelector("output").textContent = `IoU ${iou.toFixed(6)}\nGIoU ${giou.toFixed(6)}`;
  };
  for (const [i, box] of boxes.entries()) makeDraggable(svg, svg.children[i], box, update);
  section.querySelector("button").onclick = () => {
    boxes[1].set(boxes[0]);
    update();
  };
  update();
}
