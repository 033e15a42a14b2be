"""For the tests of what a function refuses."""

import re

import pytest
import torch


def mistakes(tensor):
    """Wrong versions of a tensor, each with what the message must quote."""
    for wrong in (tensor[None, None], tensor.flatten()[0]):
        yield wrong, str(tuple(wrong.shape))
    other_kind = torch.int64 if tensor.is_floating_point() else torch.float32
    for dtype in (other_kind, torch.uint8, torch.bool, torch.complex64, torch.float8_e5m2):
        yield tensor.to(dtype), str(dtype).removeprefix("torch.").split("_")[0]
    yield tensor.to("meta"), "meta"
    yield tensor.to_sparse(), "sparse"


def refusal(message):
    return pytest.raises(RuntimeError, match=re.escape(message))
