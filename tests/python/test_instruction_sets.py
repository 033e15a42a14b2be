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


def using(name):
    return {**os.environ, "VIS4D_OPS_ISA": name}


@pytest.mark.parametrize(
    "name", sorted({*INFO["instruction_sets"].split()[1:]} - {INFO["instruction_set"]})
)
def test_the_kernel_tests_pass_on(name):
    assert (
        f"instruction set  {name} " in run_python("-m", "vis4d_ops", "info", env=using(name)).stdout
    )
    options = ["-q", "-p", "no:cacheprovider", "-m", "kernels", "--device", "cpu"]
    run = run_python("-m", "pytest", *options, Path(__file__).parent, env=using(name))
    assert run.returncode == 0, run.stdout


def test_a_set_that_is_not_available_is_refused():
    script = (
        "import torch, vis4d_ops; vis4d_ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))"
    )
    message = f"VIS4D_OPS_ISA must be unset or one that runs here ({INFO['instruction_sets']})"
    assert f"{message}, got 'mmx'" in run_python("-c", script, env=using("mmx")).stderr
