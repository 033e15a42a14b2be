"""Times the JavaScript module in Node against one native thread. Run `make web` first."""

import json
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor

import vis4d_ops
from vis4d_ops._cli.bench.workloads import WORKLOADS

MODULE = Path(__file__).resolve().parents[1] / "build/web/vis4d_ops.mjs"
ROUNDS, SECONDS = 5, 0.3
#: For each workload of `vis4d-ops bench`, the function in Python and in JavaScript.
FUNCTIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "iou3d-overlapping": (vis4d_ops.box_iou_3d, "boxIou3d"),
    "iou3d-apart": (vis4d_ops.box_iou_3d, "boxIou3d"),
    "rotated-overlapping": (vis4d_ops.box_iou_rotated, "boxIouRotated"),
    "rotated-apart": (vis4d_ops.box_iou_rotated, "boxIouRotated"),
    "nms-2k": (vis4d_ops.nms_rotated, "nmsRotated"),
    "nms-20k": (vis4d_ops.nms_rotated, "nmsRotated"),
}
# The tensors stay in the module's memory, as the native ones stay in theirs.
IN_NODE = f"""
import {{ json }} from "node:stream/consumers";
import init from "{MODULE.as_uri()}";
const [name, given] = await json(process.stdin);
const ops = await init();
const inputs = given.map((each) => each.length ? ops.tensor(Float32Array.from(each)) : each);
const times = [];
for (const start = performance.now(); performance.now() - start < {2000 * SECONDS}; ) {{
  const before = performance.now();
  ops[name](...inputs).free();
  times.push((performance.now() - before) / 1000);
}}
const result = [...ops[name](...inputs).read().data];
console.log(JSON.stringify([times.slice(times.length / 2), result]));
"""


def native_seconds(call: Callable[[], Any]) -> float:
    times, start = [], time.perf_counter()
    while (before := time.perf_counter()) - start < SECONDS:
        call()
        times.append(time.perf_counter() - before)
    return median(times)


def node_seconds(name: str, inputs: tuple[Any, ...], expected: Tensor) -> float:
    """The first half of the calls is left out, because Node is still optimising the kernels."""
    lists = [each.flatten().tolist() if isinstance(each, Tensor) else each for each in inputs]
    command = ["node", "--input-type=module", "--eval", IN_NODE]
    times, result = json.loads(
        subprocess.check_output(command, input=json.dumps([name, lists]).encode())
    )
    np.testing.assert_allclose(result, expected.flatten(), rtol=0, atol=1e-6)
    return float(median(times))


def main() -> None:
    torch.set_num_threads(1)
    for workload in (each for each in WORKLOADS if each.name in FUNCTIONS):
        function, name = FUNCTIONS[workload.name]
        [inputs] = workload.make(torch.float32).calls
        call = partial(function, *inputs)
        rounds = [(node_seconds(name, inputs, call()), native_seconds(call)) for _ in range(ROUNDS)]
        seconds, ratio = median(web for web, _ in rounds), median(a / b for a, b in rounds)
        print(f"{workload.name:22}{seconds * 1000:8.3f} ms, {ratio:.1f} times the native time")


if __name__ == "__main__":
    main()
