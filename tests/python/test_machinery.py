"""Every function under PyTorch's compilers, tracers and modes."""

import io

import pytest
import torch
from calls import ALL, DIFFERENTIABLE, LEGACY, PUBLIC, assert_same, first_result, has_fixed_size
from conv_cases import legacy, make, new_targets
from inputs import attention_inputs
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import vis4d_ops
from vis4d_ops._testing.cases import outcome

pytestmark = pytest.mark.usefixtures("fresh_compiler")
# A case's threshold is a variable. The compiler would try it as a symbol, and then start again.
constant_floats = torch._dynamo.config.patch(specialize_float=True)


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


@pytest.mark.parametrize("name", ALL)
@constant_floats
def test_one_compiled_graph_serves_every_size(name):
    case, backend = ALL[name], CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(case.call, backend=backend, fullgraph=True, dynamic=True)
    for size in (30, 41, 55):
        leaves = case.leaves(size)
        assert_same(outcome(compiled, leaves), outcome(case.call, leaves))
    assert backend.frame_count == 1


@pytest.mark.once
@constant_floats
def test_inductor_with_strides_of_its_own_choosing():
    functions = [case.call for case in ALL.values()]

    def everything(inputs):
        results = []
        for function, tensors in zip(functions, inputs, strict=True):
            result = function(*(t * 1 for t in tensors))
            results += result if isinstance(result, tuple) else [result]
        return [result * 2 for result in results]

    def run(function, size):
        inputs = [case.leaves(size) for case in ALL.values()]
        conv = inputs[list(ALL).index("deform_conv2d")]
        conv[0] = conv[0].detach().contiguous(memory_format=torch.channels_last).requires_grad_()
        results = function(inputs)
        leaves = [tensor for tensors in inputs for tensor in tensors if tensor.requires_grad]
        total = sum(result.sum() for result in results if result.requires_grad)
        return [*results, *torch.autograd.grad(total, leaves)]

    compiled = torch.compile(everything, fullgraph=True, dynamic=True)
    for size in (30, 41):
        assert_same(run(compiled, size), run(everything, size))


@pytest.mark.parametrize("tracer", ["compile", "jit_trace"])
def test_a_list_of_sizes_stays_dynamic(tracer, request):
    def attend(image, locations, weights):
        return vis4d_ops.ms_deform_attn(image.flatten(1, 2), [image.shape[1:3]], locations, weights)

    def inputs(shape):
        value, _, _, locations, weights, _ = attention_inputs([shape])
        return value.unflatten(1, shape).clone(), locations, weights

    backend = CompileCounterWithBackend("aot_eager")
    if tracer == "compile":
        graph = torch.compile(attend, backend=backend, fullgraph=True, dynamic=True)
    else:
        graph = request.getfixturevalue(tracer)(attend, inputs((5, 7)))
    for shape in ((5, 7), (11, 4)):
        assert_same(graph(*inputs(shape)), attend(*inputs(shape)))
    assert backend.frame_count <= 1


@pytest.mark.parametrize("name", ALL)
def test_an_exported_program_is_saved_loaded_and_run(name):
    case, stored = ALL[name], io.BytesIO()
    torch.export.save(torch.export.export(Wrapped(case.call), tuple(case.make(0))), stored)
    stored.seek(0)
    program = torch.export.load(stored)
    assert "vis4d." in str(program)
    assert_same(outcome(program.module(), case.leaves()), outcome(case.call, case.leaves()))


@pytest.mark.skipif(not hasattr(torch.export.Dim, "AUTO"), reason="this torch has no Dim.AUTO")
@pytest.mark.parametrize("name", PUBLIC | LEGACY)
def test_an_export_with_dynamic_sizes(name):
    case = ALL[name]
    small, large = case.make(30), case.make(41)
    dynamic = tuple(
        {axis: torch.export.Dim.AUTO for axis in range(a.dim()) if a.shape[axis] != b.shape[axis]}
        for a, b in zip(small, large, strict=True)
    )
    program = torch.export.export(Wrapped(case.call), tuple(small), dynamic_shapes=(dynamic,))
    assert_same(program.module()(*large), case.call(*large))


@pytest.mark.parametrize("name", ALL)
def test_a_trace_holds_the_operator_and_not_its_result(name, jit_trace):
    case = ALL[name]
    traced = jit_trace(Wrapped(case.call), tuple(case.make(0)))
    assert "vis4d::" in str(traced.graph)
    assert_same(outcome(traced, case.leaves(3)), outcome(case.call, case.leaves(3)))


@pytest.mark.parametrize("name", ALL)
def test_meta_tensors(name):
    case = ALL[name]
    tensors = [t.detach().to("meta").requires_grad_(t.requires_grad) for t in case.leaves()]
    if not has_fixed_size(case):
        with pytest.raises(RuntimeError, match="size depends on the data"):
            case.call(*tensors)
        return
    results, expected = outcome(case.call, tensors), outcome(case.call, case.leaves())
    for result, real in zip(results, expected, strict=True):
        assert result.is_meta
        assert (result.shape, result.stride(), result.dtype) == (
            real.shape,
            real.stride(),
            real.dtype,
        )


@pytest.mark.parametrize("name", ALL)
def test_autocast_lowers_nothing(name):
    case = ALL[name]
    with torch.autocast("cpu", torch.bfloat16):
        results = outcome(case.call, case.leaves())
    assert_same(results, outcome(case.call, case.leaves()))


@pytest.mark.parametrize("name", ALL)
def test_inference_mode(name):
    case = ALL[name]
    expected, outside = outcome(case.call, case.make(0)), case.leaves()
    with torch.inference_mode():
        assert_same(outcome(case.call, case.make(0)), expected)
        assert_same(outcome(case.call, outside), expected)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_activation_checkpointing(name, reentrant):
    case = ALL[name]
    plain, recomputed = case.leaves(), case.leaves()
    first_result(case.call(*plain)).square().sum().backward()
    first_result(
        checkpoint(case.call, *recomputed, use_reentrant=reentrant)
    ).square().sum().backward()
    assert_same([leaf.grad for leaf in recomputed], [leaf.grad for leaf in plain])


@pytest.mark.parametrize("name", [name for name in ALL if ALL[name].derivatives == 1])
def test_a_second_derivative_is_refused_where_there_is_none(name):
    leaves = ALL[name].leaves()
    output = first_result(ALL[name].call(*leaves))
    (gradient,) = torch.autograd.grad(output.square().sum(), leaves[0], create_graph=True)
    with pytest.raises(RuntimeError, match="a second derivative is not supported"):
        gradient.sum().backward()


def test_autograd_notices_what_the_drop_in_writes():
    conv = make()
    targets = new_targets(conv)
    products = [(torch.ones((), requires_grad=True) * target).sum() for target in targets]
    legacy(conv, targets)
    for product in products:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward()


@pytest.mark.skipif(torch.__version__ < "2.10", reason="can't broadcast sizes that it doesn't know")
def test_a_loss_of_boxes_that_two_masks_pick():
    def loss(first, second):
        picked = first[first[:, 0] > 0], second[first[:, 0] * 2 > 0]
        return vis4d_ops.iou_loss_rotated(*picked, "mean")

    leaves = ALL["iou_loss_rotated"].leaves
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(outcome(compiled, leaves()), outcome(loss, leaves()))


def test_the_traced_mean_of_no_boxes(jit_trace):
    many = ALL["iou_loss_rotated"].make(0)[0].repeat(3000, 1)
    traced = jit_trace(lambda a, b: vis4d_ops.iou_loss_rotated(a, b, "mean"), (many, many + 1))
    assert traced(many[:0], many[:0]).item() == 0


@pytest.mark.parametrize("strict", [False, True])
def test_the_exported_mean_of_any_number_of_boxes(strict):
    model = Wrapped(lambda a, b: vis4d_ops.iou_loss_rotated(a, b, "mean"))
    first, second = ALL["iou_loss_rotated"].make(0)
    sizes = (({0: torch.export.Dim("boxes")},) * 2,)
    program = torch.export.export(model, (first, second), dynamic_shapes=sizes, strict=strict)
    # A program that torch 2.4 exports refuses sizes below 2 by itself.
    for count in (0, 1, 7) if torch.__version__ >= "2.5" else (2, 7):
        few = first[:count], second[:count]
        torch.testing.assert_close(program.module()(*few), model(*few))


def test_the_mean_of_no_boxes_in_a_symbolic_trace():
    boxes = ALL["iou_loss_rotated"].make(0)
    trace = make_fx(lambda a, b: vis4d_ops.iou_loss_rotated(a, b, "mean"), tracing_mode="symbolic")
    assert trace(*boxes)(boxes[0][:0], boxes[1][:0]).item() == 0


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_forward_mode_is_refused(name):
    first, *others = ALL[name].make()
    with pytest.raises(RuntimeError, match="forward-mode"):
        torch.func.jvp(lambda tensor: ALL[name].call(tensor, *others), (first,), (first,))


@pytest.mark.skipif(torch.__version__ < "2.10", reason="its compiled autograd has another API")
@pytest.mark.parametrize("name", ["box_iou_rotated", "iou_loss_rotated", "deform_conv2d"])
def test_compiled_autograd_takes_the_backward_pass_whole(name):
    expected, leaves = outcome(ALL[name].call, ALL[name].leaves()), ALL[name].leaves()
    result = ALL[name].call(*leaves)
    grad_output = torch.arange(result.numel()).cos().view(result.shape)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        result.backward(grad_output)
    assert_same([leaf.grad for leaf in leaves], expected[1:])


def test_the_gradient_of_a_loss_is_differentiable_by_its_weights():
    boxes, targets = ALL["iou_loss_rotated"].make(0, torch.float64)
    boxes.requires_grad_()

    def gradient(weights):
        loss = (vis4d_ops.iou_loss_rotated(boxes, targets) * weights).sum()
        return torch.autograd.grad(loss, boxes, create_graph=True)[0]

    weights = torch.linspace(1, 2, len(boxes), dtype=torch.float64, requires_grad=True)
    (found,) = torch.autograd.grad(gradient(weights).sum(), weights)
    torch.testing.assert_close(found, gradient(torch.ones_like(weights)).detach().sum(1))


def test_the_targets_of_a_loss_may_come_from_inference_mode():
    boxes, targets = ALL["iou_loss_rotated"].make()
    with torch.inference_mode():
        teachers = targets.clone()
    boxes.requires_grad_()
    expected = outcome(vis4d_ops.iou_loss_rotated, [boxes, targets])
    assert_same(outcome(vis4d_ops.iou_loss_rotated, [boxes, teachers]), expected)
