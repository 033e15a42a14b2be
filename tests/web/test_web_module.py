"""The JavaScript module's own interface: its functions, shapes, memory and errors."""

import gzip
import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import vis4d_ops
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._testing.cases import CASES

CHECKOUT = Path(__file__).resolve().parents[2]
BOXES = "const a = new Float32Array([3, 1, 4, 2, 25]), b = new Float32Array([3, 1, 4, 1, 25]);"

CALL_FUNCTION = """(ops, [name, positional, options]) => {
  const read = (value) => value?.dims
    ? { dims: value.dims, data: (value.isFloat ? Float64Array : Int32Array).from(value.data) }
    : value;
  const named = Object.entries(options).map(([key, value]) => [key, read(value)]);
  const last = named.length ? [Object.fromEntries(named)] : [];
  const result = ops[name](...positional.map(read), ...last);
  const results = result.dims ? [result] : Object.values(result);
  return results.map(({ data, dims }) => [[...data], dims]);
}"""


def camel_case(name):
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def run(js, body):
    return js(f"async (ops, _, init) => {{ {BOXES} {body} }}")


def message_of(js, statement):
    """Also checks that the module works afterwards."""
    message, iou = run(
        js,
        f"""let message;
        try {{ {statement} }} catch (error) {{ message = error instanceof Error && error.message; }}
        return [message, ops.boxIouRotated(a, b)[0]];""",
    )
    assert iou == 0.5
    return message


def is_public(case):
    is_aligned_batch = case.settings.get("aligned") and case.make()[0].dim() > 3
    return case.function.__name__ in vis4d_ops.__all__ and not is_aligned_batch


@pytest.mark.parametrize("case", filter(is_public, CASES.values()), ids=lambda case: case.name)
def test_a_function_takes_the_arguments_of_its_python_namesake(js, case):
    tensors = case.make(dtype=torch.float64)
    given = {**dict(zip(case.names, tensors, strict=True)), **case.settings}
    parameters = inspect.signature(case.function).parameters
    required = [
        n for n, p in parameters.items() if p.default is p.empty and p.kind != p.KEYWORD_ONLY
    ]

    def plain(value):
        if not isinstance(value, torch.Tensor):
            return value
        data = value.flatten().tolist()
        return {"data": data, "dims": list(value.shape), "isFloat": value.is_floating_point()}

    positional = [plain(given[name]) for name in required]
    options = {camel_case(k): plain(v) for k, v in given.items() if k not in required}
    results = js(CALL_FUNCTION, [camel_case(case.function.__name__), positional, options])
    for (data, dims), right in zip(results, case.expected(tensors), strict=True):
        np.testing.assert_allclose(np.reshape(data, dims), right, atol=1e-7)
        assert dims == list(right.shape)


def test_sparse_convolution_in_two_dimensions(js):
    image, kernel = torch.zeros(1, 1, 4, 5), torch.arange(9.0).view(1, 1, 3, 3)
    image[0, 0, [0, 1, 3], [0, 1, 4]] = torch.tensor([1.0, 2, 3])
    sites, values = run(
        js,
        """const indices = { data: Int32Array.of(0, 0, 0, 0, 1, 1, 0, 3, 4), dims: [3, 3] };
        const grid = { spatialShape: [4, 5], kernelSize: 3, stride: 2, padding: 1 };
        const sites = ops.sparseOutputSites(indices, grid);
        const { pairs, counts } = ops.sparsePairs(indices, sites, grid);
        const features = { data: Float32Array.of(1, 2, 3), dims: [3, 1] };
        const weight = { data: Float32Array.from(Array(9).keys()), dims: [1, 9, 1] };
        const result = ops.sparseConv(features, weight, pairs, counts, sites);
        return [[...sites.data], [...result.data]];""",
    )
    dense = torch.nn.functional.conv2d(image, kernel, stride=2, padding=1)[0, 0]
    _, rows, columns = np.reshape(sites, (-1, 3)).T
    assert values == dense[rows, columns].tolist()
    assert sum(values) == dense.sum()


def test_every_public_function_and_operator_is_there(js):
    names = js("(ops) => Object.keys(ops)")
    types = (CHECKOUT / "web/module/vis4d_ops.d.mts").read_text("utf-8")
    assert all(re.search(rf"^  (readonly )?{name}\b", types, re.MULTILINE) for name in names)
    public = {camel_case(case.function.__name__) for case in CASES.values() if is_public(case)}
    assert public <= set(names)
    forward = [name for name, each in DESCRIPTIONS.items() if each.onnx_name]
    for name in forward:
        assert message_of(js, f"ops.call('{name}', {{}})").startswith(f"{name}: ")
    assert js("(ops) => ops.version") == vis4d_ops.__version__


def test_the_manuals_examples(in_node):
    page = (CHECKOUT / "docs/web.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```js\n(.*?)```", page, re.DOTALL))
    code = code.replace('import init from "./vis4d_ops.mjs";', "")
    answer = in_node(
        f"async (_, __, init) => {{ {code}; return [[...iou], [...keep], [...sums]]; }}"
    )
    assert answer == [[0.5], [1], [54, 43]]


def test_the_results_have_the_form_of_the_inputs(js):
    flat, shaped, batch, resident = run(
        js,
        """const form = (r) => [r.constructor.name, r.dims ?? null, [...(r.data ?? r)]];
        const both = Float64Array.of(...a, ...b), tensor = ops.tensor(b);
        return [
          ops.boxIouRotated(both, both),
          ops.boxIouRotated({ data: a, dims: [1, 5] }, b),
          ops.boxIouRotated({ data: both, dims: [2, 1, 5] }, Float64Array.from(b)),
          ops.boxIouRotated(a, tensor),
        ].map(form);""",
    )
    assert flat == ["Float64Array", None, pytest.approx([1, 0.5, 0.5, 1], abs=1e-12)]
    assert shaped == ["Object", [1, 1], [0.5]]
    assert batch == ["Object", [2, 1, 1], pytest.approx([0.5, 1], abs=1e-12)]
    assert resident == ["Tensor", [1, 1], [0.5]]


def test_no_boxes_and_a_part_of_an_array(js):
    assert run(
        js,
        """const none = new Float32Array(), long = Float32Array.of(9, ...b, 9);
        return [
          [...ops.boxIouRotated(none, b)],
          [...ops.nmsRotated(none, none, 0.5)],
          [...ops.boxIouRotated(a, long.subarray(1, 6))],
        ];""",
    ) == [[], [], [0.5]]


def test_a_tensor_outlives_growth_and_can_be_written(js):
    assert run(
        js,
        """ops = await init();
        const [tensor, before] = [ops.tensor(a), ops.memoryBytes()];
        const large = new Float32Array(5e7 / 4);
        large.set(b);
        const first = ops.boxIouRotated(large, tensor.data)[0];
        tensor.data[3] = 4;
        return [ops.memoryBytes() > before, first, ops.boxIouRotated(tensor, b).data[0]];""",
    ) == [True, 0.5, 0.25]


def test_calls_leak_nothing_even_when_they_fail(js):
    growth = run(
        js,
        """ops = await init();
        const boxes = Float32Array.from({ length: 1500 }, (_, i) => 1 + (i * 7919) % 31);
        const scores = boxes.slice(0, 300), points = { data: boxes, dims: [500, 3] };
        const round = () => {
          ops.boxIouRotated(boxes, a);
          ops.nmsRotated(boxes, scores, 0.1);
          ops.overlappingPairsRotated(boxes, b);
          ops.voxelize(points, [1, 1, 1], [0, 0, 0, 9, 9, 9], 2, 99);
          const tensor = ops.tensor(boxes);
          ops.boxIouRotated(tensor, a).free();
          tensor.free();
          try { ops.nmsRotated(boxes, a, 0.1); } catch {}
          try { ops.nmsRotated(tensor, scores, 0.1); } catch {}
          try { ops.bevPool(points, new Int32Array(500).fill(7), 3); } catch {}
        };
        for (let i = 0; i < 20; i++) round();
        const before = ops.memoryBytes();
        for (let i = 0; i < 5000; i++) round();
        return ops.memoryBytes() - before;""",
    )
    assert growth == 0


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("ops.boxIouRotated(a.slice(1), b)", r"boxes1 must have shape \(N, 5\), got 4 numbers"),
        ("ops.boxIouRotated([...a], b)", "boxes1 must be a typed array"),
        ("ops.boxIouRotated(a)", "boxes2 must be a typed array.* got undefined"),
        ("ops.boxIouRotated({ data: a, dims: [2, 5] }, b)", "product is its length, 5"),
        ("ops.boxIouRotated({ data: a, dims: [5, 1] }, b)", r"^boxIouRotated: boxes1 .*\(5, 1\)"),
        ("ops.boxIouRotated(Int32Array.from(a), b)", "^boxIouRotated: boxes1 .*int32"),
        ("ops.boxIouRotated(a, b, { fmt: 'lidar' })", "fmt must be one of detectron2"),
        ("ops.boxIouRotated(a, b, { alined: true })", 'got "alined"'),
        ("ops.boxIouRotated(a, b, 'mmcv')", "options must be an object"),
        ("ops.iouLossRotated({ data: a, dims: [1, 1, 5] }, b)", "no leading dimensions"),
        (
            "ops = await init(); const { data } = ops.tensor(a); ops.tensor(new Int8Array(1e6));"
            "ops.boxIouRotated(data, b)",
            "boxes1 is a view of memory that has moved",
        ),
        ("ops.boxIouBev(a, b)", "fmt must be one of lidar"),
        ("ops.nmsRotated(a, b, 0.5)", "^nmsRotated: scores"),
        ("ops.nmsRotated(a, b.slice(4))", "iou_threshold must be a number"),
        ("ops.farthestPoints(a.slice(2), 1.5)", "count must be an integer"),
        ("ops.voxelize(a, [1, 1, 1], [0, 0, 0, 1, 1, 1], 1, 1)", r"must be \{data, dims\}"),
        ("const t = ops.tensor(a); t.free(); t.free(); t.data", "has been freed"),
        ("const t = ops.tensor(a); t.free(); ops.boxIouRotated(t, b)", "boxes1 has been freed"),
        ("ops.boxIouRotated((await init()).tensor(a), b)", "another result of init"),
        # The first result would take 40 GB, and the second 2^32 bytes, which is 0 in 32 bits.
        ("const n = new Float32Array(5e5); ops.boxIouRotated(n, n)", "out of memory"),
        ("const n = new Float32Array(5 << 15); ops.boxIouRotated(n, n)", "out of memory"),
    ],
)
def test_bad_input_throws_and_leaves_the_module_usable(js, statement, words):
    assert re.search(words, message_of(js, statement))


def test_a_full_memory_throws_and_recovers(in_node):
    messages, held_bytes, dims = run(
        in_node,
        """ops = await init();
        const held = [], messages = [], rows = { data: new Float32Array(), dims: [0, 1] };
        const boxes = new Float32Array(5e6).fill(1), scores = ops.tensor(new Float32Array(1e6));
        const resident = ops.tensor(boxes), cells = ops.tensor(new Int32Array());
        const attempt = (call) => { try { call(); } catch (e) { messages.push(e.message); } };
        attempt(() => { for (;;) held.push(ops.bevPool(rows, cells, 8e6)); });
        attempt(() => { for (;;) held.push(ops.tensor(boxes)); });
        attempt(() => ops.nmsRotated(resident, scores, 0.5));
        const heldBytes = held.reduce((sum, tensor) => sum + tensor.data.byteLength, 0);
        for (const tensor of held) tensor.free();
        return [messages, heldBytes, ops.bevPool(rows, cells, 3e8).dims];""",
    )
    assert ["out of memory" in message for message in messages] == [True] * 3
    assert held_bytes > 0.98 * 2**32
    assert dims == [3e8, 1]


def test_tensors_of_any_size_keep_their_numbers_and_give_their_room_back(js):
    assert run(
        js,
        """ops = await init();
        let state = 1, intact = true;
        const below = (limit) => (state = (state * 48271) % 2147483647) % limit;
        const held = Array(300).fill(null);
        for (let step = 0; step < 20000; step++) {
          const slot = below(held.length);
          intact &&= held[slot]?.data.every((value) => value === slot) ?? true;
          held[slot]?.free();
          held[slot] = ops.tensor(new Int32Array(below(2 << below(15))).fill(slot));
        }
        for (const tensor of held) tensor.free();
        const before = ops.memoryBytes();
        ops.tensor(new Uint8Array(before - 1.3 * 2 ** 20));
        return [intact, before < 2 ** 23, ops.memoryBytes() - before];""",
    ) == [True, True, 0]


def test_further_columns_of_3d_boxes_are_ignored(js):
    iou, keep, found = run(
        js,
        """const data = Float32Array.of(0, 0, 0, 4, 2, 1, 0, 9, 9, 1, 0, 0, 2, 2, 1, 0, 8, 8);
        const boxes = { data, dims: [2, 9] }, options = { fmt: "lidar" };
        const points = { data: Float32Array.of(1, 0, 0, 9, 9, 9), dims: [2, 3] };
        return [
          ops.boxIou3d({ data, dims: [2, 1, 9] }, boxes, options),
          ops.nmsBev(boxes, Float32Array.of(1, 2), 0.4, options),
          ops.pointsInBoxes(points, boxes, options),
        ].map((result) => [...result.data]);""",
    )
    assert (iou, keep, found) == ([1, 0.5, 0.5, 1], [1], [0, -1])


def test_node_takes_the_kernels_by_path_or_url(in_node):
    path = CHECKOUT / "build/web/vis4d_ops.wasm"
    for source in (str(path), path.as_uri()):
        assert in_node("async (_, source, init) => (await init(source)).version", source)


def test_the_package_is_whole_and_small():
    folder = CHECKOUT / "build/web"
    package = json.loads((folder / "package.json").read_text("utf-8"))
    assert all((folder / path).is_file() for path in package["exports"]["."].values())
    files = [folder / "vis4d_ops.mjs", folder / "vis4d_ops.wasm"]
    assert sum(len(gzip.compress(path.read_bytes())) for path in files) <= 250_000
