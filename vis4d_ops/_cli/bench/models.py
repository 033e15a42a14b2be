"""Whole detectors of transformers, to time before and after `accelerate`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import UsageError
from .cases import Case, Workload, model_case

OPERATOR = "accelerate"


class _Detector(NamedTuple):
    name: str
    family: str  # the prefix of its classes' names
    checkpoint: str
    size: tuple[int, int]
    normalised: bool


_DETECTORS = [
    _Detector("deformable-detr", "DeformableDetr", "SenseTime/deformable-detr", (800, 1200), True),
    _Detector("rt-detr", "RTDetr", "PekingU/rtdetr_r50vd", (640, 640), False),
]
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _read_image(path: Path, size: tuple[int, int]) -> Tensor:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"--image {path} must be a picture that Pillow reads: {error}") from None
    return torch.from_numpy(np.array(upright.resize(size[::-1]))).permute(2, 0, 1) / 255


def _load(detector: _Detector, pretrained: bool) -> tuple[Any, str]:
    import transformers

    kind = getattr(transformers, f"{detector.family}ForObjectDetection")
    if pretrained:
        try:
            return kind.from_pretrained(detector.checkpoint), f"weights of {detector.checkpoint}"
        except (OSError, ImportError) as error:
            reason = str(error).strip().splitlines()[0]
            raise UsageError(f"--pretrained can't load {detector.checkpoint}: {reason}") from None
    # These match the checkpoints. By default Deformable DETR would download its backbone.
    backbone = transformers.ResNetConfig(out_indices=[2, 3, 4])
    settings = {"backbone_config": backbone} if detector.family == "DeformableDetr" else {}
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings))
    # As initialised, all queries would use the same offsets, which flatters the cache.
    for name, parameter in model.named_parameters():
        if name.endswith(("sampling_offsets.weight", "attention_weights.weight")):
            torch.nn.init.normal_(parameter, std=parameter.shape[1] ** -0.5)
    return model, "random weights"


def _make(detector: _Detector, paths: Sequence[Path], pretrained: bool, dtype: torch.dtype) -> Case:
    try:
        images = [_read_image(path, detector.size) for path in paths]
        model, weights = _load(detector, pretrained)
    except ImportError as error:
        raise UsageError(
            f"{detector.name} needs `pip install vis4d-ops[models]`: {error}"
        ) from None
    images = images or [torch.rand(3, *detector.size, generator=torch.Generator().manual_seed(0))]
    if detector.normalised:
        mean, deviation = torch.tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION])[:, :, None, None]
        images = [(image - mean) / deviation for image in images]
    source = " and ".join(path.name for path in paths) or "noise"
    return model_case(model.eval(), torch.stack(images).to(dtype), f", {weights}, on {source}")


def model_workloads(images: Sequence[Path], pretrained: bool) -> list[Workload]:
    return [
        Workload(
            detector.name,
            OPERATOR,
            "the whole detector, forward, at {}x{}".format(*detector.size),
            partial(_make, detector, images, pretrained),
            by_default=False,  # They need transformers, and minutes.
        )
        for detector in _DETECTORS
    ]
