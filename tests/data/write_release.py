"""Writes one file of each kind that users store, with the vis4d_ops that Python finds.

    python tests/data/write_release.py tests/data/release_0_2

Run it once for each release, with the `onnx` extra, after adding the release's new operators and
layers below. test_stored.py opens every such folder. Never rewrite an earlier release's files.
"""

import pickle
import subprocess
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import onnx
import torch
from torch import Tensor

import vis4d_cuda_ops
import vis4d_ops
import vis4d_ops.onnx

Tensors = dict[str, Tensor]
GEOMETRY = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}


def example_inputs() -> Tensors:
    """Most of the boxes overlap, so that each mode and threshold gives a different result."""
    inputs = {"centers": torch.rand(6, 3), "sizes": 1 + torch.rand(6, 3)}
    inputs |= {"quaternion": torch.randn(6, 4), "matrix": torch.randn(6, 3, 3)}
    for k in "12":
        inputs[f"rotated{k}"] = torch.cat([1 + torch.rand(6, 4), 90 * torch.rand(6, 1)], 1)
        inputs[f"corners{k}"] = vis4d_ops.box_corners(
            torch.rand(6, 3), 1 + torch.rand(6, 3), quaternion=torch.randn(6, 4)
        )
    return inputs | {
        "scores": torch.rand(6),
        "labels": torch.tensor([0, 1, 0, 1, 1, 0]),
        "value": torch.randn(1, 16, 2, 3),
        "shapes": torch.tensor([[3, 4], [2, 2]]),
        "starts": torch.tensor([4, 0]),
        "locations": torch.rand(1, 3, 2, 2, 2, 2),
        "weights": torch.rand(1, 3, 2, 2, 2),
        "image": torch.randn(1, 4, 5, 6),
        "offset": torch.randn(1, 24, 3, 4),
        "kernel": torch.randn(6, 2, 3, 2),
        "bias": torch.randn(6),
        "mask": torch.rand(1, 12, 3, 4),
    }


def box_results(kind: str, a: Tensor, b: Tensor, scores: Tensor, labels: Tensor) -> Tensors:
    names = ("box_iou", "iou_loss", "nms", "overlapping_pairs")
    iou, loss, nms, pairs = (getattr(vis4d_ops, f"{name}_{kind}") for name in names)
    results = {"nms": nms(a, scores, 0.25), "nms_labels": nms(a, scores, 0.25, labels=labels)}
    for mode in ("iou", "iof", "intersection"):
        results[mode] = iou(a, b, mode=mode)
        results[f"aligned_{mode}"] = iou(a, b, aligned=True, mode=mode)
    for mode in ("iou", "diou"):
        results[f"{mode}_loss"] = loss(a, b, mode=mode)
    results["pairs"], results["pairs_iou"] = pairs(a, b, min_iou=0.25)
    results["frames"], results["frames_iou"] = pairs(a, b, frames1=labels, frames2=labels)
    return {f"{name}_{kind}": result for name, result in results.items()}


class Operators(torch.nn.Module):
    """Calls every forward operator that ONNX has, in every mode."""

    def forward(self, x: Tensors) -> Tensors:
        results = box_results("rotated", x["rotated1"], x["rotated2"], x["scores"], x["labels"])
        results |= box_results("3d", x["corners1"], x["corners2"], x["scores"], x["labels"])
        results["drop_in_iou"] = vis4d_cuda_ops.box_iou_rotated(x["rotated1"], x["rotated2"])
        results["volume"], results["iou"] = vis4d_cuda_ops.iou_box3d(x["corners1"], x["corners2"])
        corners = partial(vis4d_ops.box_corners, x["centers"], x["sizes"])
        results |= {f"yaw_{axis}": corners(yaw=x["scores"], axis=axis) for axis in "xyz"}
        results |= {form: corners(**{form: x[form]}) for form in ("quaternion", "matrix")}
        maps, samples = (x["value"], x["shapes"]), (x["locations"], x["weights"])
        results["attention"] = vis4d_ops.ms_deform_attn(*maps, *samples)
        results["starts"] = vis4d_cuda_ops.ms_deform_attn_forward(*maps, x["starts"], *samples, 1)
        conv = partial(vis4d_ops.deform_conv2d, x["image"], x["offset"], x["kernel"], **GEOMETRY)
        return results | {"conv": conv(), "modulated_conv": conv(x["bias"], mask=x["mask"])}


class TorchOperators(Operators):
    """Adds those that a program holds only if it trains, or writes to an argument."""

    def forward(self, x: Tensors) -> Tensors:
        results = super().forward(x)
        for kind, boxes in (("rotated", "rotated"), ("3d", "corners")):
            with_slopes = getattr(torch.ops.vis4d, f"box_iou_{kind}_with_slopes")
            outputs = with_slopes(x[f"{boxes}1"], x[f"{boxes}2"], 4, True, True)
            results |= {f"with_slopes_{kind}_{k}": output for k, output in enumerate(outputs)}
        results["into"] = torch.zeros_like(results["conv"])
        tensors = (x[name] for name in ("image", "offset", "kernel", "bias", "mask"))
        settings = (*GEOMETRY.values(), (3, 2), 2, 2)
        torch.ops.vis4d.deform_conv2d_into(results["into"], *tensors, *settings)
        return results


def write_program(module: torch.nn.Module, example: Any, path: Path) -> None:
    program = torch.export.export(module, (example,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds this machine's paths.
    torch.export.save(program, path)


def write_operators(folder: Path, inputs: Tensors) -> None:
    schemas = sorted(str(s) for s in torch._C._jit_get_all_schemas() if "vis4d::" in s.name)
    (folder / "schemas.txt").write_text("\n".join(schemas) + "\n")
    torch.save({"inputs": inputs, "results": TorchOperators()(inputs)}, folder / "operators.pt")
    write_program(TorchOperators(), inputs, folder / "operators.pt2")
    # A torch that can't load this one either is refusing its own format, and not our operators.
    write_program(torch.nn.ReLU(), torch.zeros(1), folder / "torch_only.pt2")


def write_onnx(folder: Path, inputs: Tensors) -> None:
    path = folder / "operators.onnx"
    vis4d_ops.onnx.export(Operators().eval(), (inputs,), path, custom_ops=True)
    model = onnx.load(path)
    for node in model.graph.node:
        del node.metadata_props[:]  # They hold this machine's paths.
    onnx.save(model, path)
    session = vis4d_ops.onnx.Session(path, threads=1)
    session.path = Path(path.name)
    stored = {"session": session, "functions": public_names(vis4d_ops.onnx)}
    (folder / "session.pickle").write_bytes(pickle.dumps(stored))


def public_names(module: ModuleType) -> dict[str, Any]:
    named = {name: getattr(module, name) for name in module.__all__}
    return {f"{module.__name__}:{name}": each for name, each in named.items() if callable(each)}


@torch.no_grad()
def write_layers(folder: Path, x: Tensors) -> None:
    attention = [torch.randn(1, 3, 8), torch.rand(1, 3, 2, 2), torch.randn(1, 16, 8), x["shapes"]]
    cases = {
        "DeformConv2d": (
            (4, 6, (3, 2), *GEOMETRY.values(), 2),
            [x["image"], x["offset"], x["mask"]],
        ),
        "MultiScaleDeformableAttention": ((8, 2, 2, 3), attention),
    }
    layers, records = {}, {}
    for name, (arguments, inputs) in cases.items():
        layer = layers[name] = getattr(vis4d_ops.nn, name)(*arguments)
        for parameter in layer.parameters():
            parameter.uniform_(-0.5, 0.5)  # Some start as zeros, which would hide a mix-up.
        records[name] = {"arguments": arguments, "state_dict": layer.state_dict()}
        records[name] |= {"inputs": inputs, "result": layer(*inputs)}
    torch.save(records, folder / "state_dicts.pt")
    torch.save(layers, folder / "layers.pt")


def write_functions(folder: Path) -> None:
    model = torch.nn.Module()
    model.loss = partial(vis4d_ops.iou_loss_3d, mode="diou")
    model.iou = vis4d_cuda_ops.box_iou_rotated
    model.functions = public_names(vis4d_ops) | public_names(vis4d_cuda_ops)
    torch.save(model, folder / "functions.pt")


def command(*arguments: object) -> str:
    line = [sys.executable, "-m", "vis4d_ops", *map(str, arguments)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_benchmarks(folder: Path) -> None:
    runs = {
        "speed": "rotated-overlapping nms-2k --seconds 0.05 --limit --scaling",
        "accuracy": "3d-detection rotated-thin --accuracy --quick",
    }
    for name, options in runs.items():
        table = command("bench", *options.split(), "--json", folder / f"{name}.json")
        (folder / f"{name}.txt").write_text(table)


def write_vendored(folder: Path) -> None:
    """A whole copy takes megabytes, so this keeps the manifests and the smallest files."""
    with (
        tempfile.TemporaryDirectory() as app,
        zipfile.ZipFile(folder / "vendored.zip", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        command("vendor", app)
        for file in sorted(Path(app).rglob("*")):
            if file.is_file() and (file.name == "vendored.json" or file.stat().st_size < 1500):
                archive.write(file, file.relative_to(app))


def main(folder: Path) -> None:
    folder.mkdir()
    torch.manual_seed(0)
    inputs = example_inputs()
    write_operators(folder, inputs)
    write_onnx(folder, inputs)
    write_layers(folder, inputs)
    write_functions(folder)
    write_benchmarks(folder)
    write_vendored(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
