import dataclasses
import io
from unittest import mock

import pytest
import torch
from conv_cases import make
from inputs import attention_inputs
from onnx_models import (
    CALLS,
    CUSTOM_ONLY,
    OWN_SIZES,
    SAMPLING,
    Head,
    Several,
    head_inputs,
    inputs_of,
    legacy_convolutions,
    onnx_names,
    remaining_box_calls,
    remaining_box_inputs,
)
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._testing.cases import GEOMETRY

exporter = pytest.importorskip("vis4d_ops.onnx", exc_type=ImportError)
onnx = pytest.importorskip("onnx")
pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(torch.__version__ < "2.8", reason="the export needs torch 2.8"),
]

either_way = pytest.mark.parametrize("custom_ops", [False, True], ids=["standard", "custom"])


@pytest.fixture
def export(tmp_path):
    def run(model, *example, **options):
        path = tmp_path / "model.onnx"
        exporter.export(model, example, path, **options)
        onnx.checker.check_model(path, full_check=True)
        assert list(tmp_path.iterdir()) == [path]
        return exporter.Session(path)

    return run


def operators(session):
    return {(node.domain, node.op_type) for node in onnx.load(session.path).graph.node}


def all_sizes(inputs):
    return tree_map(lambda t: dict.fromkeys(range(t.dim()), torch.export.Dim.AUTO), inputs)


def assert_same_bits(results, expected):
    assert_close(results, expected, rtol=0, atol=0, equal_nan=True)


def assert_custom_operators(session, names):
    expected = {("vis4d", each) for name in names for each in onnx_names(CALLS[name])}
    assert {each for each in operators(session) if each[0] == "vis4d"} == expected


def test_every_operator_with_an_onnx_name_is_exported_by_a_case():
    exported = {each for case in CALLS.values() for each in onnx_names(case)}
    assert exported == {each.onnx_name for each in DESCRIPTIONS.values()} - {None}


def test_box_operators_at_other_sizes_and_with_no_boxes(export):
    model, example = Several(CUSTOM_ONLY).eval(), inputs_of(CUSTOM_ONLY, 0)
    session = export(model, example)
    assert_custom_operators(session, CUSTOM_ONLY)
    for size in (0, 5):
        assert_same_bits(session(inputs_of(CUSTOM_ONLY, size)), model(inputs_of(CUSTOM_ONLY, size)))
    for count in (0, 1):
        few = tree_map(lambda t, n=count: t[:, :n] if t.dim() == 4 else t[:n], example)
        assert_same_bits(session(few), model(few))
    assert {opset.domain: opset.version for opset in onnx.load(session.path).opset_import} == {
        "": 20,
        "vis4d": 1,
    }


def test_the_other_custom_operators_with_every_size_dynamic(export):
    model, example = Several(OWN_SIZES).eval(), inputs_of(OWN_SIZES, 0)
    session = export(model, example, dynamic_shapes=[all_sizes(example)])
    assert_custom_operators(session, OWN_SIZES)
    inputs = inputs_of(OWN_SIZES, 9)
    assert_same_bits(session(inputs), model(inputs))
    inputs[0][1] = inputs[0][1][:0]  # no RoIs
    assert_same_bits(session(inputs), model(inputs))


def test_every_other_mode_and_mixture_of_dtypes(export):
    def inputs(count):
        flat, solid, scores = remaining_box_inputs(count)
        return flat.bfloat16(), solid.double().requires_grad_(), scores.half()

    session = export(remaining_box_calls, *inputs(4))
    assert session.input_names == ("flat", "solid", "scores")
    for count in (0, 40):
        assert_same_bits(session(*inputs(count)), remaining_box_calls(*inputs(count)))


def test_a_threshold_keeps_its_digits(export):
    # Their IoU is 0.7, which is greater than the nearest float32.
    boxes, scores = torch.tensor([[0, 0, 10, 1, 0.0], [0, 0, 7, 1, 0]]), torch.ones(2)
    assert export(vis4d_ops.nms_rotated, boxes, scores, 0.7)(boxes, scores).tolist() == [0, 1]


@either_way
def test_sampling_at_other_sizes_and_wild_positions(export, custom_ops):
    model, example = Several(SAMPLING).eval(), inputs_of(SAMPLING, 0)
    shapes = all_sizes(example)
    for dimensions in (shapes[0][2], shapes[0][3], shapes[2][3], shapes[2][4]):
        del dimensions[3]  # the levels
    shapes[1] = [{0: d[0], 2: d[2], 3: d[3]} if len(d) == 4 else {} for d in shapes[1]]
    shapes[1][2] = {}
    session = export(model, example, custom_ops=custom_ops, dynamic_shapes=[shapes])
    assert_custom_operators(session, SAMPLING if custom_ops else [])
    assert custom_ops != ({("", "GridSample"), ("", "DeformConv")} <= operators(session))

    inputs = inputs_of(SAMPLING, 3)
    wild = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -3e9, -1])
    for positions in (inputs[0][2], inputs[1][1], inputs[2][3]):
        positions.view(-1)[: 7 * len(wild) : 7] = wild
    inputs[2][2] = torch.tensor([5, 0])  # Any starts will do.
    # The runtime's own kernels round each position to float32, which ours don't.
    tolerance = 0 if custom_ops else 1e-4
    assert_close(session(inputs), model(inputs), rtol=0, atol=tolerance)

    for each in (inputs[0], inputs[2]):
        each[-2:] = [tensor[:, :0] for tensor in each[-2:]]
    inputs[1] = [
        tensor[:0] if index in (0, 1, 4) else tensor for index, tensor in enumerate(inputs[1])
    ]
    assert_close(session(inputs), model(inputs))


@either_way
def test_sampling_in_other_dtypes(export, custom_ops):
    def model(value, shapes, locations, weights, input, offset, weight, mask):
        return [
            result
            for dtype in (torch.float16, torch.bfloat16, torch.float64)
            for result in (
                vis4d_ops.ms_deform_attn(value.to(dtype), shapes.int(), locations, weights),
                vis4d_ops.deform_conv2d(input.to(dtype), offset, weight, mask=mask, **GEOMETRY),
            )
        ]

    input, offset, weight, _, mask = CALLS["deform_conv2d"].make(0)
    inputs = (*CALLS["ms_deform_attn"].make(0), input, offset, weight, mask)
    assert_close(export(model, *inputs, custom_ops=custom_ops)(*inputs), model(*inputs))


@either_way
def test_the_drop_ins_convolutions(export, custom_ops):
    def inputs(batch):
        return make(batch=batch, groups=2, out_channels=8, dtype=torch.float32, **GEOMETRY).tensors

    session = export(legacy_convolutions, *inputs(2), custom_ops=custom_ops)
    assert_close(session(*inputs(3)), legacy_convolutions(*inputs(3)))


@either_way
def test_a_detector_head_exported_at_a_batch_of_one(export, custom_ops):
    head = Head()
    session = export(
        head, *head_inputs(1 if torch.__version__ >= "2.11" else 2, 20), custom_ops=custom_ops
    )
    for batch, anchors in [(1, 20), (3, 50), (2, 1), (2, 0)]:
        features, boxes = head_inputs(batch, anchors)
        expected = head(features, boxes)
        assert_close(session(anchors=boxes, features=features), expected)
        assert anchors < 2 or batch < len(expected["boxes"]) < batch * anchors


def test_the_levels_may_follow_the_images_size(export):
    head, example = Head(), head_inputs(2, 20)
    sizes = {0: "batch", 2: "height", 3: "width"}, {0: "batch", 1: "anchors"}
    session = export(head, *example, dynamic_shapes=sizes, input_names=["x", "a"])
    features, anchors = head_inputs(3, 7, size=(12, 9))
    assert_close(session(features, a=anchors), head(features, anchors))


def test_one_example_may_serve_for_two_inputs(export):
    boxes = remaining_box_inputs(6)[0]
    session = export(vis4d_ops.box_iou_rotated, boxes, boxes)
    assert_same_bits(session(boxes, boxes[:2]), vis4d_ops.box_iou_rotated(boxes, boxes[:2]))


def test_a_session_is_called_as_its_model(export):
    def model(X, scale, plus=None, minus=None, x=None):
        return X * scale - minus * x

    a, b, c = torch.rand(3), torch.rand(3), torch.tensor(3.0)
    session = export(model, a, 2, kwargs={"x": c, "minus": b})
    expected = model(a, 2, None, b, c)
    assert_close(session(a, 2, None, b, c), expected)
    assert_close(session(X=a, minus=b, x=c), expected)
    assert_close(session(a, c, b), expected)
    with pytest.raises(RuntimeError, match="the export fixed scale as 2, got 3"):
        session(a, 3, None, b, c)
    with pytest.raises(RuntimeError, match="plus is no input"):
        session(a, 2, b, None, c)
    with pytest.raises(RuntimeError, match=r"must have shape \(\), got \(3,\)"):
        session(a, 2, None, b, a)


def test_nested_arguments(export):
    @dataclasses.dataclass
    class Pair:
        low: torch.Tensor
        high: torch.Tensor

    def model(pair, batch):
        return pair.low - pair.high * batch["p"][0] + batch["q"]

    torch.export.register_dataclass(Pair, serialized_type_name="Pair")
    a, b, c, d = (row.clone() for row in torch.rand(4, 5))
    session = export(model, Pair(a[:2], b[:2]), {"p": [c[:2]], "q": d[:2]})
    arguments = Pair(a, b), {"q": d, "p": [c]}
    assert_close(session(*arguments), model(*arguments))


def test_the_standard_graph_refuses_wrong_levels(export):
    shapes, starts = torch.tensor([[4, 4], [2, 2]]), torch.tensor([0, 16])
    value, locations = torch.rand(2, 20, 2, 4), torch.rand(2, 3, 2, 2, 2, 2)
    rest = locations, torch.rand(2, 3, 2, 2, 2), 64
    session = export(vis4d_cuda_ops.ms_deform_attn_forward, value, shapes, starts, *rest)
    session(value, shapes, starts, *rest)
    for levels in [
        (shapes, torch.tensor([0, -5])),
        (shapes, torch.tensor([0, 17])),
        (torch.tensor([[-1, 2], [2, 2]]), starts),
        (shapes.repeat(2, 1), starts.repeat(2)),
    ]:
        with pytest.raises(RuntimeError, match="Reshape"):
            session(value, *levels, *rest)


def test_what_cannot_be_exported_is_refused_and_writes_nothing(tmp_path):
    path = tmp_path / "model.onnx"
    conv = make(dtype=torch.float32).tensors[:3]

    def convolve(*tensors):
        return vis4d_ops.deform_conv2d(*tensors, padding=1)

    with pytest.raises(ValueError, match="opset_version of 19 or later, got 18"):
        exporter.export(convolve, conv, path, opset_version=18)
    with pytest.raises(ValueError, match="need dynamo=True"):
        exporter.export(convolve, conv, path, dynamo=False)
    value, shapes, _, locations, weights, _ = attention_inputs()
    inputs = (value, shapes, locations, weights)
    wide = (value.double(), *inputs[1:])
    with pytest.raises(ValueError, match="float64 needs an opset_version of 20 or later, got 18"):
        exporter.export(vis4d_ops.ms_deform_attn, wide, path, opset_version=18)
    with pytest.raises(RuntimeError, match="number of levels must be fixed"):
        exporter.export(vis4d_ops.ms_deform_attn, inputs, path, dynamic_shapes=all_sizes(inputs))
    assert not path.exists()


@pytest.mark.parametrize("external_data", [False, True])
def test_a_failed_write_leaves_the_earlier_model_and_its_weights(tmp_path, external_data):
    resource = pytest.importorskip("resource")
    path, x = tmp_path / "model.onnx", torch.rand(2, 64)
    earlier, later = (torch.nn.Linear(64, 64).eval() for _ in range(2))
    exporter.export(earlier, x, path, external_data=external_data)
    files, limits = sorted(tmp_path.iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert len(files) == 1 + external_data
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))  # as a full disk
    try:
        with pytest.raises(OSError, match=r"too large|written"):
            exporter.export(later, x, path, external_data=external_data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(tmp_path.iterdir()) == files
    assert_close(exporter.Session(path)(x), earlier(x))


@pytest.mark.parametrize("constant", [3, "label"])
def test_a_constant_result_is_refused(tmp_path, constant):
    with pytest.raises(ValueError, match=f"constant number or string among .*{constant!r}"):
        exporter.export(lambda x: (x + 1, constant), torch.ones(2), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_callers_names_win_over_the_graphs_own(export):
    class Waves(torch.nn.Linear):
        def forward(self, x):
            return (x * self.weight).sin(), x.cos(), x + self.bias

    model, x = Waves(1, 1).eval(), torch.rand(3)
    session = export(model, x, input_names=["weight"], output_names=["mul", "add"])
    assert (session.input_names, session.output_names[:2]) == (("weight",), ("mul", "add"))
    assert_close(session(x), model(x))
    with pytest.raises(ValueError, match="differ from the inputs' names, got 'x'"):
        export(model, x, output_names=["x"])


def test_only_our_own_export_keeps_what_accelerate_routes(export):
    ops = pytest.importorskip("torchvision.ops")
    layer = ops.DeformConv2d(2, 2, 1).eval()
    inputs = torch.randn(2, 2, 3, 4), torch.randn(2, 2, 3, 4)
    with vis4d_ops.accelerate():
        session = export(layer, *inputs, custom_ops=True)
        with mock.patch("torch.onnx.is_in_onnx_export", return_value=True):
            assert "vis4d" not in str(torch.export.export(layer, inputs).graph)
    assert ("vis4d", "DeformConv") in operators(session)
    assert_close(session(*inputs), layer(*inputs))


def test_a_model_is_exported_to_a_buffer():
    buffer = io.BytesIO()
    exporter.export(torch.nn.ReLU().eval(), torch.ones(2), buffer)
    graph = onnx.load_from_string(buffer.getvalue()).graph
    assert [node.op_type for node in graph.node] == ["Relu"]
