// Voxelizes and samples a simulated scan.
import { BLUE, follow, ORANGE, seededRandom, timed } from "./panel.mjs";

/** In metres: how far the view reaches from the sensor, and how high that is above the ground. */
const REACH = 30;
const HEIGHT = 1.7;

/** How far a horizontal ray goes before it meets a box. */
function distanceTo({ x, y, halves, yaw }, azimuth) {
  const center = [x * Math.cos(yaw) + y * Math.sin(yaw), y * Math.cos(yaw) - x * Math.sin(yaw)];
  const along = [Math.cos(azimuth - yaw), Math.sin(azimuth - yaw)];
  const ends = (side) =>
    along.map((step, i) => center[i] / step + (side * halves[i]) / Math.abs(step));
  const [enters, leaves] = [Math.max(...ends(-1)), Math.min(...ends(1))];
  return enters > 0 && enters < leaves ? enters : Infinity;
}

/** A spinning LiDAR with 32 beams, on a street with parked cars between two walls. */
function simulateScan() {
  const random = seededRandom();
  const walls = [-17, 21].map((y) => ({ x: 0, y, halves: [REACH, 0.2], yaw: 0, top: 4 }));
  const cars = Array.from({ length: 12 }, (_, i) => {
    const [x, y] = [-25 + 4.5 * i, (i % 2 ? 1 : -1) * (5 + 8 * random())];
    return { x, y, halves: [2.2, 0.9], yaw: random() - 0.5, top: 1.5 };
  });
  const numbers = [];
  for (let azimuth = 0.001; azimuth < 2 * Math.PI; azimuth += 0.007) {
    const hits = [...walls, ...cars].map((box) => [distanceTo(box, azimuth), box.top]);
    for (let slope = -0.3; slope < 0.02; slope += 0.01) {
      const blocking = hits.filter(([distance, top]) => HEIGHT + slope * distance < top);
      const ground = slope < 0 ? -HEIGHT / slope : Infinity;
      const reach = Math.min(ground, ...blocking.map(([distance]) => distance)) + 0.04 * random();
      if (reach < REACH)
        numbers.push(reach * Math.cos(azimuth), reach * Math.sin(azimuth), reach * slope);
    }
  }
  return { data: new Float32Array(numbers), dims: [numbers.length / 3, 3] };
}

export function showPoints(ops, section) {
  const scan = simulateScan();
  follow(section, (context, { size, samples }) => {
    const range = [-REACH, -REACH, -3, REACH, REACH, 3];
    const [{ coordinates }, voxelTime] = timed(() =>
      ops.voxelize(scan, [size, size, 6], range, 8, 40000),
    );
    const [farthest, sampleTime] = timed(() => ops.farthestPoints(scan, samples));
    const dot = (index, side) =>
      context.fillRect(
        scan.data[3 * index] - side / 2,
        scan.data[3 * index + 1] - side / 2,
        side,
        side,
      );
    context.setTransform(400 / REACH, 0, 0, -400 / REACH, 400, 400);
    Object.assign(context, { fillStyle: BLUE, globalAlpha: 0.25 });
    for (let at = 0; at < coordinates.data.length; at += 3) {
      const [, y, x] = coordinates.data.subarray(at, at + 3);
      context.fillRect(x * size - REACH, y * size - REACH, 0.92 * size, 0.92 * size);
    }
    Object.assign(context, { fillStyle: "#1c2430", globalAlpha: 1 });
    for (let index = 0; index < scan.dims[0]; index++) dot(index, 0.07);
    context.fillStyle = ORANGE;
    for (const index of farthest.data) dot(index, 0.5);
    const voxels = `${scan.dims[0]} points to ${coordinates.dims[0]} voxels in ${voxelTime}`;
    return `${voxels}\n${samples} farthest points in ${sampleTime}`;
  });
}
