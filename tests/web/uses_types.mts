// `make lint-more` checks the module's types against this program, which is never run.
import init, { type Tensor } from "../../web/module/vis4d_ops.mjs";

const ops = await init();
const boxes = new Float32Array(5);
export const keep: Int32Array = ops.nmsRotated(boxes, boxes, 0.5, { fmt: "mmcv" });
export const dims: readonly number[] = ops.boxIou3d({ data: boxes, dims: [1, 5] }, boxes).dims;
export const resident: Tensor = ops.boxIouRotated(ops.tensor(boxes), boxes);
// @ts-expect-error The bird's-eye view has no default format.
ops.boxIouBev(boxes, boxes);
// @ts-expect-error A plain array is refused.
ops.boxIouRotated([3, 1, 4, 2, 25], boxes);
export const iou: Float32Array = ops.boxIouRotated(boxes, boxes);
using scoped = ops.tensor(boxes);
export const first: number = scoped.read().data[0];
