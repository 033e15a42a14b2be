"""The real packages give the same outputs and gradients before and after `accelerate`."""

import importlib
import pickle

import pytest
import torch
from calls import PUBLIC
from conv_cases import make
from torch.utils._python_dispatch import TorchDispatchMode

import vis4d_ops
from vis4d_ops._testing.cases import outcome

pytestmark = pytest.mark.once

ATTENTION = PUBLIC["ms_deform_attn"]


class Operators(TorchDispatchMode):
    """Notes the name of each of ours that is called."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "vis4d":
            self.seen.add(operator.name().removeprefix("vis4d::"))
        return operator(*arguments, **(keywords or {}))


def assert_routed(run, operator="ms_deform_attn"):
    """`run` gives outputs and gradients in float64."""
    before = run()
    with vis4d_ops.accelerate() as acceleration, Operators() as operators:
        after = run()
    assert operators.seen == {operator, f"{operator}_backward"}
    torch.testing.assert_close(after, before, rtol=1e-7, atol=1e-9)
    with Operators() as operators:
        run()
    assert not operators.seen
    return acceleration.changed


def in_float64(tensors):
    return [t.double().requires_grad_() if t.is_floating_point() else t for t in tensors]


def attention_through(module, name):
    return lambda: outcome(getattr(module, name), in_float64(ATTENTION.make(0)))


def perturbed(model):
    """Fresh layers sample on grid lines, where rounding decides the slope."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if "sampling_offsets" in name or "attention_weights" in name:
            torch.nn.init.normal_(parameter, std=0.2)
    return model.double().eval()


def with_gradients(model, output):
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    loss = (output * torch.arange(output.numel()).cos().view_as(output)).mean()
    return [output, *torch.autograd.grad(loss, parameters, allow_unused=True)]


@pytest.mark.parametrize(
    "module",
    [
        "layer.ms_deform_attn",
        "detect3d.bevformer.temporal_self_attention",
        "detect3d.bevformer.spatial_cross_attention",
        "detect3d.bevformer.decoder",
    ],
)
def test_vis4d(module):
    pytest.importorskip("vis4d")
    name = "ms_deformable_attention_cpu"
    changed = assert_routed(attention_through(importlib.import_module(f"vis4d.op.{module}"), name))
    assert f"vis4d.op.{module}.{name}" in changed


def test_mmcv(mmcv_ops):
    layer = perturbed(mmcv_ops.MultiScaleDeformableAttention(32, 4, 2))
    query, references = torch.randn(41, 2, 32).double(), torch.rand(2, 41, 2, 2).double()
    levels = {"reference_points": references, "spatial_shapes": torch.tensor([[5, 7], [3, 2]])}
    assert_routed(lambda: with_gradients(layer, layer(query, **levels)))


def test_torchvision():
    ops = pytest.importorskip("torchvision.ops")
    conv = make(groups=2, offset_groups=3)
    layer = ops.DeformConv2d(6, 4, (3, 2), *conv.geometry, groups=2).double()

    def run():
        inputs = in_float64([conv.input, conv.offset, conv.mask])
        plain = ops.deform_conv2d(*inputs[:2], layer.weight, None, *conv.geometry)
        return [*outcome(layer, inputs), *with_gradients(layer, layer(*inputs)), plain]

    assert "torchvision.ops.deform_conv2d" in assert_routed(run, "deform_conv2d")
    with vis4d_ops.accelerate():
        assert layer(conv.input.to(memory_format=torch.channels_last), conv.offset).is_contiguous()


def test_torchvision_can_still_be_scripted(jit_script):
    conv = make()
    layer = pytest.importorskip("torchvision.ops").DeformConv2d(6, 4, (3, 2), *conv.geometry)
    inputs = conv.input.float(), conv.offset.float()
    with vis4d_ops.accelerate():
        torch.testing.assert_close(jit_script(layer)(*inputs), layer(*inputs))


def small_detector(name, **settings):
    transformers = pytest.importorskip("transformers")
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}
    common = {"d_model": 32, "num_queries": 10, "decoder_layers": 2, "decoder_ffn_dim": 32}
    if name == "DeformableDetr":
        backbone = transformers.ResNetConfig(**sizes, out_indices=[2, 3, 4])
        settings |= {"encoder_layers": 1, "encoder_ffn_dim": 32}
    else:
        backbone = transformers.RTDetrResNetConfig(**sizes, out_indices=[2, 3, 4])
        settings |= {"encoder_in_channels": [16, 24, 32], "encoder_hidden_dim": 32}
        settings |= {"decoder_in_channels": [32] * 3, "encoder_ffn_dim": 32}
    config = getattr(transformers, f"{name}Config")(backbone_config=backbone, **common, **settings)
    torch.manual_seed(0)
    return perturbed(getattr(transformers, f"{name}Model")(config))


def detect(model):
    image = torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(0)).double()
    return with_gradients(model, model(image).last_hidden_state)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("DeformableDetr", {}),
        ("RTDetr", {}),
        ("RTDetrV2", {}),
        ("DFine", {"decoder_n_points": [3, 6, 3]}),
        ("DFine", {"decoder_n_points": [2, 5, 1]}),
    ],
)
def test_a_detector_of_transformers(name, settings):
    model = small_detector(name, **settings)
    assert_routed(lambda: detect(model))


def test_a_d_fine_that_is_made_meanwhile_is_restored_and_can_be_stored():
    with vis4d_ops.accelerate():
        model = pickle.loads(pickle.dumps(small_detector("DFine")))
        with Operators() as operators:
            detect(model)
    assert "ms_deform_attn" in operators.seen
    with Operators() as operators:
        detect(pickle.loads(pickle.dumps(model)))
    assert not operators.seen


def test_discrete_sampling_stays_with_the_original():
    model = small_detector("DFine", decoder_method="discrete")
    with vis4d_ops.accelerate(), Operators() as operators:
        detect(model)
    assert not operators.seen


def modeling(name):
    return pytest.importorskip(f"transformers.models.{name}.modeling_{name}")


@pytest.mark.parametrize("name", ["mask2former", "oneformer"])
def test_the_segmenters_of_transformers(name):
    assert_routed(attention_through(modeling(name), "multi_scale_deformable_attention"))


def test_grounding_dino():
    layer = modeling("grounding_dino").MultiScaleDeformableAttention()

    def attend(value, shapes, locations, weights):
        return layer(value, shapes, shapes.tolist(), None, locations, weights, 64)

    assert_routed(lambda: outcome(attend, in_float64(ATTENTION.make(0))))


def test_under_autocast_the_dtype_is_the_originals():
    module = modeling("mask2former")
    value, *others = ATTENTION.make(0)
    with torch.autocast("cpu", torch.bfloat16):
        before = module.multi_scale_deformable_attention(value.bfloat16(), *others)
        with vis4d_ops.accelerate():
            after = module.multi_scale_deformable_attention(value.bfloat16(), *others)
    torch.testing.assert_close(after, before)


def test_what_fx_traced_before_still_traces(mmcv_ops):
    def attend(value, locations, weights):
        fallback = mmcv_ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch
        return fallback(value, [(5, 7), (3, 2)], locations, weights)

    value, _, *samples = ATTENTION.make(0)
    expected = attend(value, *samples)
    with vis4d_ops.accelerate():
        torch.testing.assert_close(torch.fx.symbolic_trace(attend)(value, *samples), expected)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="grid_sample has no second derivative")
def test_second_derivatives_and_vectorised_jacobians_are_the_originals():
    module = modeling("mask2former")

    def run():
        value, shapes, locations, weights = in_float64(ATTENTION.make(0))
        leaves = [value, locations, weights]
        output = module.multi_scale_deformable_attention(value, shapes, locations, weights)
        rows = torch.stack([output, output.cos()]).detach()
        batched = torch.autograd.grad(
            output, leaves, rows, is_grads_batched=True, retain_graph=True
        )
        first = torch.autograd.grad(output.square().sum(), leaves, create_graph=True)
        return *batched, *torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    assert_routed(run)
