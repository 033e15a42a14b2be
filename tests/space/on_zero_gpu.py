"""Run by test_zero_gpu.py. Under the emulation of `spaces`, `cuda` tensors are on the CPU."""

import sys
import tempfile
from pathlib import Path

import onnx
import spaces  # noqa: F401 - Importing it starts the emulation.
import torch
import transformers
from torch.testing import assert_close

import vis4d_ops
import vis4d_ops.onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from calls import ALL
from test_accelerate_targets import small_detector


def assert_same_there(function, *arguments, model=None):
    expected = function(*arguments)
    if model:
        model.to("cuda")
    results = function(*(a.to("cuda") if torch.is_tensor(a) else a for a in arguments))
    assert_close(results, expected, check_device=False)
    for result in results if isinstance(results, (tuple, list)) else [results]:
        assert (result.device.type, result.is_cpu) == ("cuda", True)


def small_segmenter():
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}
    config = transformers.Mask2FormerConfig(
        backbone_config=transformers.ResNetConfig(**sizes, out_indices=[1, 2, 3, 4]),
        **dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"], 32),
        encoder_layers=1,
        decoder_layers=2,
    )
    return transformers.Mask2FormerModel(config).double().eval()


torch.set_grad_enabled(False)
for case in ALL.values():
    assert_same_there(case.call, *case.make(0))

value, table, *samples = ALL["ms_deform_attn"].make(0)
layer = vis4d_ops.nn.MultiScaleDeformableAttention(8, 2, 2, 3)
inputs = torch.randn(2, 4, 8), torch.rand(2, 4, 2, 2), torch.randn(2, 41, 8)
for shapes in (table.tolist(), table.numpy(), table):
    assert_same_there(lambda v, *s, t=shapes: vis4d_ops.ms_deform_attn(v, t, *s), value, *samples)
    assert_same_there(lambda *each, t=shapes: layer(*each, t), *inputs, model=layer.cpu())

image = torch.randn(1, 3, 64, 64).double()
with vis4d_ops.accelerate():
    for model in (small_detector("RTDetr"), small_detector("DFine"), small_segmenter()):
        assert_same_there(lambda x, m=model: m(x)[0], image, model=model)

with tempfile.TemporaryDirectory() as folder:
    graph = '<ir_version: 9, opset_import: ["" : 20]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(graph), f"{folder}/model.onnx")
    assert_same_there(vis4d_ops.onnx.Session(f"{folder}/model.onnx"), torch.rand(3))
