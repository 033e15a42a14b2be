// NMS on a generated scene. The canvas's angles are those of the format "mmcv".
import { BLUE, follow, ORANGE, seededRandom, timed } from "./panel.mjs";

const DETECTIONS = 20;

function generateScene(objects) {
  const random = seededRandom();
  const size = 330 / Math.sqrt(objects);
  const boxes = new Float32Array(5 * DETECTIONS * objects);
  const scores = new Float32Array(DETECTIONS * objects);
  for (let object = 0; object < objects; object++) {
    const truth = [
      50 + 700 * random(),
      50 + 700 * random(),
      1.3 * size,
      0.6 * size,
      Math.PI * random(),
    ];
    for (let box = object * DETECTIONS; box < (object + 1) * DETECTIONS; box++) {
      const error = random();
      const noisy = (value, column) =>
        value + error * (random() - 0.5) * (column < 4 ? 0.4 * size : 0.6);
      boxes.set(truth.map(noisy), 5 * box);
      scores[box] = 1 - error;
    }
  }
  return { boxes, scores };
}

function outline(context, boxes, indices) {
  for (const index of indices) {
    const [x, y, width, height, radians] = boxes.subarray(5 * index, 5 * index + 5);
    context.setTransform(
      Math.cos(radians),
      Math.sin(radians),
      -Math.sin(radians),
      Math.cos(radians),
      x,
      y,
    );
    context.strokeRect(-width / 2, -height / 2, width, height);
  }
}

export function showNms(ops, section) {
  follow(section, (context, { threshold, objects }) => {
    const { boxes, scores } = generateScene(objects);
    const [keep, time] = timed(() => ops.nmsRotated(boxes, scores, threshold, { fmt: "mmcv" }));
    Object.assign(context, { strokeStyle: BLUE, globalAlpha: 0.2 });
    outline(context, boxes, scores.keys());
    Object.assign(context, { strokeStyle: ORANGE, globalAlpha: 1, lineWidth: 3 });
    outline(context, boxes, keep);
    return `Kept ${keep.length} of ${scores.length} boxes in ${time}\nat an IoU of ${threshold}`;
  });
}
