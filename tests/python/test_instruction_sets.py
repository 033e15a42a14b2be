"""A process picks its instruction set once, so the others are tested in processes of their own.

`make test` gives the narrowest a whole run.
"""

import os
from pathlib import Path

import pytest
from inputs import run_python

from vis4d_ops import _native

pytestmark = pytest.mark.once

INFO = _native.info()
KERNEL_TESTS = [
    "test_box_accuracy.py",
    "test_box_iou.py",
    "test_box_modes.py",
    "test_box_gradients.py",
    "test_box_corners.py",
    "test_join.py",
    "test_nms.py",
    "test_attention.py",
    "test_conv.py",
]


def using(name):
    return {**os.environ, "VIS4D_OPS_ISA": name}


@pytest.mark.parametrize(
    "name", sorted({*INFO["instruction_sets"].split()[1:]} - {INFO["instruction_set"]})
)
def test_the_kernel_tests_pass_on(name):
    assert (
        f"instruction set  {name} " in run_python("-m", "vis4d_ops", "info", env=using(name)).stdout
    )
    files = [Path(__file__).with_name(file) for file in KERNEL_TESTS]
    run = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, env=using(name))
    assert run.returncode == 0, run.stdout


def test_a_set_that_is_not_available_is_refused():
    script = (
        "import torch, vis4d_ops; vis4d_ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))"
    )
    message = f"VIS4D_OPS_ISA must be unset or one that runs here ({INFO['instruction_sets']})"
    assert f"{message}, got 'mmx'" in run_python("-c", script, env=using("mmx")).stderr
