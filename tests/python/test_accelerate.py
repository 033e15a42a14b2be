"""How `accelerate` finds, replaces and restores functions, on a package written here."""

import importlib
import pickle
import sys
from unittest import mock

import pytest
import torch
from calls import PUBLIC

import vis4d_ops
from vis4d_ops._testing.cases import outcome

FALLBACK = "mapdet3d.op.layer.ms_deform_attn"
NAME = "ms_deformable_attention_cpu"
KNOWN = "value, value_spatial_shapes, sampling_locations, attention_weights"
ATTENTION = PUBLIC["ms_deform_attn"]


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes a Map-Det3D whose fallback says that it ran, and a module that imports that."""

    def write(parameters=KNOWN):
        folder = tmp_path / "mapdet3d/op/layer"
        folder.mkdir(parents=True)
        (folder / "ms_deform_attn.py").write_text(f"def {NAME}({parameters}): return 'own'")
        (folder / "user.py").write_text(f"from .ms_deform_attn import {NAME}")
        monkeypatch.syspath_prepend(tmp_path)

    yield write
    vis4d_ops.accelerate().undo()
    for name in [name for name in sys.modules if name.startswith("mapdet3d")]:
        del sys.modules[name]


def copy_in_user():
    return getattr(importlib.import_module("mapdet3d.op.layer.user"), NAME)


def is_routed(function):
    return isinstance(function(*ATTENTION.make(0)), torch.Tensor)


@pytest.mark.parametrize("imported_first", [True, False])
def test_modules_are_covered_whenever_they_are_imported(package, imported_first):
    package()
    finders = list(sys.meta_path)
    if imported_first:
        copy_in_user()
    acceleration = vis4d_ops.accelerate()
    assert (FALLBACK in sys.modules) == imported_first
    routed = copy_in_user()
    assert f"{FALLBACK}.{NAME}" in acceleration.changed
    assert (f"mapdet3d.op.layer.user.{NAME}" in acceleration.changed) == imported_first
    assert type(sys.modules[FALLBACK].__loader__).__name__ == "SourceFileLoader"
    assert pickle.loads(pickle.dumps(routed)) is routed
    torch.testing.assert_close(
        outcome(routed, ATTENTION.leaves()), outcome(ATTENTION.call, ATTENTION.leaves())
    )

    acceleration.undo()
    assert copy_in_user() is routed.__wrapped__ is getattr(sys.modules[FALLBACK], NAME)
    assert not is_routed(routed)
    assert sys.meta_path == finders


def test_undo_ends_it_for_later_imports(package):
    package()
    vis4d_ops.accelerate().undo()
    assert not is_routed(copy_in_user())


def test_a_second_call_and_a_block_within(package):
    package()
    with vis4d_ops.accelerate() as outer:
        routed = copy_in_user()
        with vis4d_ops.accelerate() as inner:
            assert inner is outer
            assert copy_in_user() is routed
        assert is_routed(copy_in_user())
    assert not is_routed(copy_in_user())
    with vis4d_ops.accelerate():
        assert is_routed(copy_in_user())


def test_a_reloaded_module_is_covered_again(package):
    package()
    with vis4d_ops.accelerate():
        module = importlib.reload(importlib.import_module(FALLBACK))
        assert is_routed(getattr(module, NAME))
    assert not is_routed(getattr(module, NAME))


@pytest.mark.parametrize("parameters", [f"{KNOWN}, scale=1", "value, shapes, xy, weights", "*all"])
def test_an_unknown_signature_is_left_alone(package, parameters):
    package(parameters)
    with vis4d_ops.accelerate() as acceleration:
        assert not is_routed(copy_in_user())
    assert acceleration.skipped == [f"{FALLBACK}.{NAME}"]
    assert not any("mapdet3d" in name for name in acceleration.changed)


def test_keywords_and_wrong_calls(package):
    package()
    vis4d_ops.accelerate()
    value, *others = ATTENTION.make(0)
    keywords = dict(zip(KNOWN.split(", ")[:0:-1], others[::-1], strict=True))
    assert torch.equal(copy_in_user()(value, **keywords), ATTENTION.call(value, *others))
    for arguments, named in [([value], {}), ([value, *others], keywords), ([value] * 5, {})]:
        with pytest.raises(TypeError, match=NAME):
            copy_in_user()(*arguments, **named)


class WithItsOwnOperators(torch.Tensor):
    """As a DTensor, which has no rule for an operator of ours."""

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), keywords=None):
        raise NotImplementedError(operator)


def test_what_the_kernels_cannot_do_stays_with_the_original(package):
    package()
    vis4d_ops.accelerate()
    value, *others = ATTENTION.make(0)
    assert copy_in_user()(value.to("meta"), *others) == "own"
    shapes, *samples = others
    assert copy_in_user()(value, shapes - 1, *samples) == "own"
    assert copy_in_user()(value, shapes.short(), *samples) == "own"
    assert copy_in_user()(value, shapes.double().tolist(), *samples) == "own"
    assert copy_in_user()(value.bfloat16(), *others) == "own"
    assert copy_in_user()(torch.Tensor._make_subclass(WithItsOwnOperators, value), *others) == "own"
    assert torch.fx.symbolic_trace(lambda v: copy_in_user()(v, *others))(value) == "own"
    with mock.patch("torch.onnx.is_in_onnx_export", return_value=True):
        assert not is_routed(copy_in_user())
    with torch.autograd.forward_ad.dual_level():
        assert not is_routed(copy_in_user())
    slope = torch.func.grad(lambda x: x * is_routed(copy_in_user()))(torch.ones(()))
    assert slope == 0


def test_a_routed_function_compiles_whole(package, fresh_compiler):
    package()
    vis4d_ops.accelerate()
    routed = copy_in_user()
    compiled = torch.compile(lambda *inputs: routed(*inputs), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(
        outcome(compiled, ATTENTION.leaves()), outcome(routed, ATTENTION.leaves())
    )


@pytest.mark.skipif(torch.__version__ < "2.8", reason="can't ask while compiling")
def test_a_compiled_transform_stays_with_the_original(package, fresh_compiler):
    package()
    vis4d_ops.accelerate()
    routed, (value, *others) = copy_in_user(), ATTENTION.make(0)
    slope = torch.func.grad(lambda x: x.sum() * isinstance(routed(x, *others), str))
    assert torch.compile(slope, backend="aot_eager", fullgraph=True)(value).eq(1).all()
