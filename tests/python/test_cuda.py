"""What only tensors on a real GPU can show."""

from functools import partial

import pytest
import torch
from calls import ALL, assert_same, has_fixed_size
from inputs import attention_inputs, rectangles

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._cli.main import main
from vis4d_ops._runtime import cuda
from vis4d_ops._testing.cases import outcome

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def on_gpu(tensors, device="cuda"):
    return [t.detach().to(device).requires_grad_(t.requires_grad) for t in tensors]


def assert_as_on_cpu(results, case):
    assert all(result.is_cuda for result in results)
    expected = outcome(case.call, case.leaves())
    torch.testing.assert_close(results, expected, rtol=1e-5, atol=1e-4, check_device=False)


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    monkeypatch.setenv("VIS4D_OPS_CUDA", "1")
    cuda.open_gpu.cache_clear()
    yield
    cuda.open_gpu.cache_clear()


@pytest.mark.parametrize("setting", ["1", "0"])
@pytest.mark.parametrize("name", ALL)
def test_with_kernels_and_without(name, setting, monkeypatch):
    monkeypatch.setenv("VIS4D_OPS_CUDA", setting)
    with torch.autocast("cuda"):
        results = outcome(ALL[name].call, on_gpu(ALL[name].leaves()))
    assert_as_on_cpu(results, ALL[name])


@pytest.mark.parametrize("name", ALL)
def test_work_follows_the_current_stream(name):
    case, stream = ALL[name], torch.cuda.Stream()
    real = on_gpu(case.make(0))
    late = [tensor.clone() for tensor in real]
    for tensor in late:
        tensor.requires_grad_(case.derivatives > 0 and tensor.is_floating_point())
    outcome(case.call, late)  # The checks of a first call would wait out the delay below.
    delayed = [(to.detach(), t) for to, t in zip(late, real, strict=True) if t.is_floating_point()]
    for to, _ in delayed:
        to.zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)  # A kernel on another stream would see the zeros.
        for to, source in delayed:
            to.copy_(source)
        results = outcome(case.call, late)
    stream.synchronize()
    assert_as_on_cpu(results, case)


@pytest.mark.parametrize("name", ALL)
def test_a_graph_captures_forward_and_backward(name):
    case, stream, graph = ALL[name], torch.cuda.Stream(), torch.cuda.CUDAGraph()
    if not has_fixed_size(case):
        pytest.skip("the size of its result depends on the data")
    tensors = on_gpu(case.leaves())
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        outcome(case.call, tensors)
    with torch.cuda.graph(graph, stream=stream):
        results = outcome(case.call, tensors)
    for _ in range(2):
        for result in results:
            result.fill_(torch.nan)
        graph.replay()
    assert_as_on_cpu(results, case)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_convolution_in_several_chunks(dtype):
    """Its columns take 300 MB in float32, so the weight's gradient is a sum of products."""
    torch.manual_seed(0)
    shapes = (2, 64, 256, 256), (2, 18, 256, 256), (8, 64, 3, 3)
    tensors = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    call = partial(vis4d_ops.deform_conv2d, padding=1)
    for result, right in zip(outcome(call, on_gpu(tensors)), outcome(call, tensors), strict=True):
        assert (result.cpu() - right).abs().max() <= torch.finfo(dtype).eps * right.abs().max()


@pytest.mark.parametrize("name", ALL)
def test_compiled(name, fresh_compiler):
    compiled = torch.compile(ALL[name].call, backend="aot_eager", fullgraph=True)
    assert_as_on_cpu(outcome(compiled, on_gpu(ALL[name].leaves())), ALL[name])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="one GPU")
@pytest.mark.parametrize("name", ALL)
def test_a_device_that_is_not_the_current_one(name):
    assert_as_on_cpu(outcome(ALL[name].call, on_gpu(ALL[name].leaves(), "cuda:1")), ALL[name])
    assert torch.cuda.current_device() == 0


def test_wrong_levels_are_refused_on_either_device():
    value, shapes, _, locations, weights, _ = on_gpu(attention_inputs())
    expected = vis4d_ops.ms_deform_attn(value, shapes, locations, weights)
    assert torch.equal(
        vis4d_ops.ms_deform_attn(value, shapes.tolist(), locations, weights), expected
    )
    with pytest.raises(RuntimeError, match="must keep each level within the 41 pixels"):
        vis4d_ops.ms_deform_attn(value, shapes.cpu() + 1, locations, weights)
    with pytest.raises(RuntimeError, match="must keep each level within the 41 pixels"):
        vis4d_ops.ms_deform_attn(value, shapes * 10**9, locations, weights)
    shapes.data.mul_(10**9)  # This change is hidden from all but the kernel.
    assert vis4d_ops.ms_deform_attn(value, shapes, locations, weights).isnan().all()
    with pytest.raises(RuntimeError, match="in an earlier call"):
        vis4d_ops.ms_deform_attn(value, (shapes // 10**9), locations, weights)


@pytest.mark.parametrize("name", ["ms_deform_attn", "deform_conv2d", "box_iou_3d"])
def test_later_calls_never_wait(name):
    tensors = on_gpu(ALL[name].leaves())
    outcome(ALL[name].call, tensors)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = outcome(ALL[name].call, tensors)
    finally:
        torch.cuda.set_sync_debug_mode(0)
    assert_as_on_cpu(results, ALL[name])


@pytest.mark.parametrize("name", ALL)
def test_deterministic_mode_repeats_every_bit(name, deterministic):
    case = ALL[name]
    deterministic(True)
    first, second = (outcome(case.call, on_gpu(case.leaves(case.large))) for _ in range(2))
    assert_same(first, second)


@pytest.mark.parametrize("kind", ["list", "on the CPU", "on the GPU", "rows on the GPU"])
def test_a_graph_captures_the_attention_layer(kind):
    layer = vis4d_ops.nn.MultiScaleDeformableAttention(16, 2, 2, 2)
    table = torch.tensor([[5, 7], [3, 2]])
    tensors = [torch.rand(2, 9, 16), torch.rand(2, 9, 2, 2), torch.rand(2, 41, 16)]
    expected = layer(*tensors, table)
    shapes = {
        "list": table.tolist(),
        "on the CPU": table,
        "on the GPU": table.cuda(),
        "rows on the GPU": [tuple(row) for row in table.cuda()],
    }[kind]
    layer, tensors, graph = layer.cuda(), on_gpu(tensors), torch.cuda.CUDAGraph()
    layer(*tensors, shapes)
    with torch.cuda.graph(graph):
        result = layer(*tensors, shapes)
    graph.replay()
    torch.testing.assert_close(result.cpu(), expected)


def test_tensors_on_two_devices_are_refused():
    boxes = rectangles(3)
    for pair in ((boxes, boxes.cuda()), (boxes.cuda(), boxes)):
        with pytest.raises(RuntimeError, match="boxes2 must be on the device of boxes1"):
            vis4d_cuda_ops.box_iou_rotated(*pair)


def test_a_matrix_past_2_to_the_31():
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("needs 12 GiB")
    boxes = rectangles(100).repeat(470, 1)
    corner = vis4d_ops.box_iou_rotated(boxes.cuda(), boxes.cuda())[-100:, -100:].cpu()
    torch.testing.assert_close(corner, vis4d_ops.box_iou_rotated(boxes[:100], boxes[:100]))
    torch.cuda.empty_cache()


def test_the_self_check(capsys):
    assert main(["info", "--check"]) == 0, capsys.readouterr().out
