"""Every operator at a size that is threaded, with no threaded operator of torch's own."""

import torch
from calls import ALL, record, run_operator
from inputs import rectangles
from torch.utils._pytree import tree_leaves

import vis4d_cuda_ops

RECTANGLES = rectangles(1500)
CALLS = [call for case in ALL.values() for call in record(case, case.leaves(case.large))]


def some_boxes():
    return vis4d_cuda_ops.box_iou_rotated(RECTANGLES, RECTANGLES[:100])


def everything(_=None):
    """The bytes of each call's results and of the tensors that it writes to."""
    results = [some_boxes()]
    for name, arguments in CALLS:
        returned, tensors = run_operator(getattr(torch.ops.vis4d, name), arguments)
        results += tensors if returned is None else tree_leaves(returned)
    return b"".join(result.numpy().tobytes() for result in results)
