"""How `accelerate` answers the import of a compiled module that is missing, broken or sound."""

import importlib
import pickle
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import vis4d_ops
from vis4d_ops._cli.main import main

BOXES = torch.tensor([[0, 0, 0, 4, 2, 1, 0.5], [0, 0, 9, 4, 1, 1, 0.5]])
ORIGINAL = """
def boxes_iou_bev_gpu(a, b, iou, *more):
    return "original"
def something_else():
    return "original"
"""


@pytest.fixture
def fork(tmp_path, monkeypatch):
    """The folder of an importable package called `fork`."""
    (tmp_path / "fork").mkdir()
    (tmp_path / "fork/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "fork"
    for name in [name for name in sys.modules if name.split(".")[0] == "fork"]:
        del sys.modules[name]


def assert_is_ours(function):
    iou = torch.empty(2, 2)
    assert function(BOXES, BOXES, iou) == 1
    assert iou.tolist() == [[1, 0.5], [0.5, 1]]


def test_a_missing_module_is_answered_only_while_accelerate_is_in_effect(fork):
    (fork / "utils.py").write_text("from . import iou3d_nms_cuda")
    with pytest.raises(ImportError):
        importlib.import_module("fork.utils")
    with vis4d_ops.accelerate() as acceleration:
        assert find_spec("fork.iou3d_nms_cuda").loader
        utils = importlib.import_module("fork.utils")
    assert acceleration.answered == {"fork.iou3d_nms_cuda": "it is not installed"}
    assert_is_ours(utils.iou3d_nms_cuda.boxes_iou_bev_gpu)
    with pytest.raises(ImportError):
        from fork import iou3d_nms_cuda  # noqa: F401


def test_a_module_that_does_not_load_is_answered(fork):
    (fork / f"iou3d_nms_cuda{EXTENSION_SUFFIXES[0]}").write_text("built for another system")
    with vis4d_ops.accelerate() as acceleration:
        assert_is_ours(importlib.import_module("fork.iou3d_nms_cuda").boxes_iou_bev_gpu)
    assert "it fails to load" in acceleration.answered["fork.iou3d_nms_cuda"]


def test_a_function_that_we_lack_exists_and_raises_with_its_name():
    with vis4d_ops.accelerate():
        module = importlib.import_module("MultiScaleDeformableAttention")
    assert not hasattr(module, "__wrapped__")
    with pytest.raises(NotImplementedError, match="MultiScaleDeformableAttention, but has no fly"):
        module.fly(1, x=2)
    function = module.ms_deform_attn_forward
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("imported_first", [False, True])
def test_a_module_that_loads_gives_up_only_the_cpu_calls_that_we_can_take(fork, imported_first):
    (fork / "iou3d_nms_cuda.py").write_text(ORIGINAL)
    (fork / "utils.py").write_text("from .iou3d_nms_cuda import *")
    if imported_first:
        importlib.import_module("fork.utils")
    with vis4d_ops.accelerate() as acceleration:
        utils = importlib.import_module("fork.utils")
        shared = utils.boxes_iou_bev_gpu
        assert_is_ours(shared)
        assert shared(*[BOXES.to("meta")] * 3) == "original"
        assert shared(BOXES, BOXES, torch.empty(2, 2), "an argument of this fork") == "original"
        assert shared(BOXES[:, :5], BOXES[:, :5], torch.empty(2, 2)) == "original"
        assert utils.something_else() == "original"
        assert not hasattr(sys.modules["fork.iou3d_nms_cuda"], "nms_gpu")
    assert "fork.iou3d_nms_cuda.boxes_iou_bev_gpu" in acceleration.changed
    assert not acceleration.answered
    assert utils.boxes_iou_bev_gpu is not shared
    assert shared(BOXES, BOXES, torch.empty(2, 2)) == "original"


def test_kittis_module_is_answered_when_numba_finds_no_gpu(fork):
    (fork / "rotate_iou.py").write_text(
        "raise OSError('no driver')\ndef rotate_iou_gpu_eval(): ..."
    )
    with vis4d_ops.accelerate():
        module = importlib.import_module("fork.rotate_iou")
    assert module.rotate_iou_gpu_eval(np.ones((1, 5)), np.ones((1, 5))).tolist() == [[1]]


def test_a_module_that_only_shares_a_name_is_left_alone(fork):
    (fork / "rotate_iou.py").write_text("raise KeyError('its own mistake')")
    (fork / "iou3d_nms_cuda").mkdir()
    (fork / "iou3d_nms_cuda/inner.py").write_text("value = 3")
    with vis4d_ops.accelerate() as acceleration:
        with pytest.raises(KeyError, match="its own mistake"):
            importlib.import_module("fork.rotate_iou")
        assert importlib.import_module("fork.iou3d_nms_cuda.inner").value == 3
        (fork / "rotate_iou.py").unlink()
        importlib.invalidate_caches()
        with pytest.raises(ImportError):
            importlib.import_module("fork.rotate_iou")
        with pytest.raises(ImportError):
            importlib.import_module("no_such_package.iou3d_nms_cuda")
    assert not acceleration.answered


def test_info_lists_what_is_answered_and_what_is_not(capsys):
    assert main(["info"]) == 0
    listed = capsys.readouterr().out
    for part in ("mmcv._ext", "roi_align_rotated_backward", "not answered", "diff_iou_rotated_3d"):
        assert part in listed
