"""The tools that users apply to whole models: FX, TorchScript and the counter of FLOPs."""

import copy
import inspect
import io
import pickle

import pytest
import torch
from calls import LEGACY, PUBLIC, assert_same
from conv_cases import legacy, make, public
from inputs import attention_inputs, run_python
from refusals import refusal
from torch.utils.flop_counter import FlopCounterMode

import vis4d_ops
from vis4d_ops._testing.cases import outcome


class Calling(torch.nn.Module):
    def __init__(self, function, count):
        super().__init__()
        self.function, self.count = function, count

    def forward(self, tensors):
        return self.function(*(tensors[k] for k in range(self.count)))


@pytest.mark.parametrize("name", PUBLIC | LEGACY)
def test_every_function_traces_with_fx(name):
    case = (PUBLIC | LEGACY)[name]
    traced = copy.deepcopy(torch.fx.symbolic_trace(Calling(case.call, len(case.make(0)))))
    assert_same(
        outcome(lambda *each: traced(each), case.leaves(3)), outcome(case.call, case.leaves(3))
    )


def test_fx_follows_level_sizes_that_come_from_an_image():
    def attend(image, locations, weights):
        shapes = [(image.shape[1], image.shape[2])]
        return vis4d_ops.ms_deform_attn(image.flatten(1, 2), shapes, locations, weights)

    value, _, _, *samples, _ = attention_inputs([(5, 7)])
    inputs = value.unflatten(1, (5, 7)), *samples
    assert_same(torch.fx.symbolic_trace(attend)(*inputs), attend(*inputs))


@pytest.mark.parametrize("optional", [False, True])
def test_the_layers_trace_with_fx_and_keep_their_checks(optional):
    conv = make(dtype=torch.float32)
    layer = vis4d_ops.nn.DeformConv2d(6, 4, (3, 2), *conv.geometry)
    inputs = [conv.input, conv.offset, conv.mask][: 2 + optional]
    traced = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(layer)))
    assert_same(traced(*inputs), layer(*inputs))
    with refusal("input must have 6 channels"):
        traced(conv.input.repeat(1, 2, 1, 1), conv.offset)

    layer = vis4d_ops.nn.MultiScaleDeformableAttention(8, 2, 2, 3)
    inputs = [torch.randn(2, 4, 8), torch.rand(2, 4, 2, 2 + 2 * optional), torch.randn(2, 41, 8)]
    inputs += [[(5, 7), (3, 2)], torch.tensor([6, 0]), torch.rand(2, 41) < 0.3][: 1 + 2 * optional]
    traced = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(layer)))
    assert_same(traced(*inputs), layer(*inputs))
    with refusal("reference_points must have shape"):
        traced(inputs[0], inputs[1][:, :1], *inputs[2:])


class Block(torch.nn.Module):
    """With zero offsets, which make it a plain convolution."""

    def __init__(self, bias=True):
        super().__init__()
        self.offsets = torch.nn.Conv2d(2, 18, 3, padding=1)
        self.conv = vis4d_ops.nn.DeformConv2d(2, 3, 3, padding=1, bias=bias)

    def forward(self, image):
        return self.conv(image, 0 * self.offsets(image))

    def plainly(self, image):
        return torch.conv2d(image, self.conv.weight, self.conv.bias, padding=1)


def test_the_convolution_in_a_feature_extractor():
    extraction = pytest.importorskip("torchvision.models.feature_extraction")
    block, image = Block(), torch.randn(1, 2, 5, 5)
    result = extraction.create_feature_extractor(block, {"conv": "out"})(image)["out"]
    torch.testing.assert_close(result, block.plainly(image))


@pytest.mark.parametrize("bias", [False, True])
def test_the_layer_is_scripted_saved_and_trained(jit_script, bias):
    block, image, stored = Block(bias), torch.randn(1, 2, 5, 5, requires_grad=True), io.BytesIO()
    jit = torch.jit._serialization
    jit.save(jit_script(block), stored)
    stored.seek(0)
    scripted = jit.load(stored)
    torch.testing.assert_close(outcome(scripted, [image]), outcome(block.plainly, [image]))
    with pytest.raises(torch.jit.Error, match="channels"):
        scripted.conv(image.repeat(1, 3, 1, 1), torch.zeros(1, 18, 5, 5))


def test_the_layer_is_scripted_after_fx(jit_script):
    block, image = Block(), torch.randn(1, 2, 5, 5)
    torch.testing.assert_close(jit_script(torch.fx.symbolic_trace(block))(image), block(image))


def test_the_function_is_scripted_with_numbers_or_pairs(jit_script):
    def convolve(input, offset, weight, mask):
        return vis4d_ops.deform_conv2d(input, offset, weight, None, (1, 2), 1, mask=mask)

    conv = make(padding=(1, 1), dilation=(1, 1))
    inputs = conv.input, conv.offset, conv.weight, conv.mask
    assert_same(jit_script(convolve)(*inputs), convolve(*inputs))
    twins = vis4d_ops.deform_conv2d, vis4d_ops.deform_conv2d.__prepare_scriptable__()
    parameters = [inspect.signature(twin).parameters.values() for twin in twins]
    assert len({tuple((p.name, p.default) for p in each) for each in parameters}) == 1


def flops(function, *arguments):
    with FlopCounterMode(display=False) as counter:
        function(*arguments)
    return counter.get_total_flops()


def test_a_convolution_counts_as_a_plain_one_and_its_samples():
    conv = make(groups=2)
    products = flops(torch.conv2d, conv.input, conv.weight, None, *conv.geometry, 2)
    samples = 8 * conv.mask.numel() * conv.input.shape[1]
    forward = flops(vis4d_ops.deform_conv2d, *conv.tensors[:4], *conv.geometry, conv.mask)
    assert forward == products + samples
    assert flops(public, conv) == flops(legacy, conv) == 3 * products + 4 * samples


def test_attention_counts_four_pixels_for_each_channel_of_a_sample():
    case = PUBLIC["ms_deform_attn"]
    value, _, _, weights = case.make(0)
    forward = 8 * weights.numel() * value.shape[3]
    assert flops(case.call, *case.make(0)) == forward
    assert flops(outcome, case.call, case.leaves()) == 3 * forward


@pytest.mark.once
def test_the_counter_may_be_imported_after_us():
    program = """if True:
        import sys, torch, vis4d_ops
        assert "torch.utils.flop_counter" not in sys.modules
        from torch.utils.flop_counter import flop_registry
        assert torch.ops.vis4d.deform_conv2d in flop_registry"""
    run = run_python("-c", program)
    assert run.returncode == 0, run.stderr
