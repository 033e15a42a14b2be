"""Rebuilds a detector of transformers from its parts, and runs it."""

from __future__ import annotations

import json
from typing import Any

import torch
from torch import Tensor

from .entries import Call

ENTRY = "accelerate"


@torch.no_grad()
def detect(model: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the hidden states as well as the boxes, since an untrained box head hides errors."""
    outputs = [model(image[None]) for image in images]
    states = torch.cat([output.last_hidden_state for output in outputs])
    return states, torch.cat([output.pred_boxes for output in outputs])


def detector(name: str, config: str, weights: dict[str, Tensor], images: Tensor) -> Call:
    import transformers

    kind = getattr(transformers, name)
    model = kind(kind.config_class.from_dict(json.loads(config)))
    model.load_state_dict(weights)
    model.to(images.device, images.dtype).eval()
    return lambda: detect(model, images)
