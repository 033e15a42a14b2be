"""The design's rules for the source: imports point one way, and no binding names an operator."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from vis4d_ops._runtime.descriptions import DESCRIPTIONS

pytestmark = pytest.mark.once

CHECKOUT = Path(__file__).resolve().parents[2]
CSRC = CHECKOUT / "csrc"

# A folder may use itself and those on earlier lines, but not another on its own line.
C_LAYERS = [
    ["include"],
    ["runtime"],
    ["simd"],
    ["geometry", "sampling"],
    ["points"],
    ["ops", "ceilings"],
    ["bindings"],
]
PYTHON_LAYERS = [
    ["_native", "_pickles"],
    ["_runtime"],
    ["_ops"],
    ["nn", "sparse"],
    ["_stand_ins", "_testing"],
    ["onnx"],
    ["_cli"],
    ["__main__"],
]


def may_use(layers, user, used):
    heights = {folder: height for height, line in enumerate(layers) for folder in line}
    return user == used or heights[used] < heights[user]


def c_files(folder):
    return [p for p in folder.rglob("*") if p.suffix in (".c", ".h", ".cpp", ".cu", ".cuh")]


def c_includes():
    for path in c_files(CSRC):
        for name in re.findall(r'^#include "(.+)"', path.read_text("utf-8"), re.MULTILINE):
            included = Path(name) if (CSRC / name).exists() else Path("include", name)
            yield path.relative_to(CSRC), included


def python_imports():
    """Those between our own modules. The benchmark's workers are programs of their own."""
    paths = [p for p in (CHECKOUT / "vis4d_ops").rglob("*.py") if "remote" not in p.parts]
    names = {p: ".".join(p.relative_to(CHECKOUT).with_suffix("").parts) for p in paths}
    modules = {name.removesuffix(".__init__") for name in names.values()} | {"vis4d_ops._native"}
    for path, name in names.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                wanted = [f"{base}.{alias.name}" for alias in node.names]
                imported = [each if each in modules else base for each in wanted]
            else:
                imported = [a.name for a in node.names] if isinstance(node, ast.Import) else []
            for each in imported:
                if each.startswith("vis4d_"):
                    yield name.removesuffix(".__init__"), each


def assert_no_cycle(edges):
    sorter = TopologicalSorter()
    for user, used in edges:
        if user != used:
            sorter.add(user, used)
    assert len(list(sorter.static_order())) > 50


def test_c_includes_point_one_way():
    for user, used in c_includes():
        assert may_use(C_LAYERS, user.parts[0], used.parts[0]), f"{user} includes {used}"
        # A family or a binding is a folder within its layer, and stands alone.
        if used.parts[0] in ("ops", "bindings") and len(used.parts) > 2:
            assert user.parts[:2] == used.parts[:2], f"{user} includes {used}"
    # A header and its source count as one.
    assert_no_cycle((user.with_suffix(""), used.with_suffix("")) for user, used in c_includes())


def test_python_imports_point_one_way():
    edges = [(user, used) for user, used in python_imports() if user != "vis4d_ops"]
    for user, used in edges:
        folders = user.split(".")[1], [*used.split("."), None][1]
        if used == "vis4d_ops":
            assert folders[0] in ("_testing", "onnx", "_cli"), (
                f"{user} imports the package that imports it"
            )
        else:
            assert used.startswith("vis4d_ops."), f"{user} imports {used}"
            assert may_use(PYTHON_LAYERS, *folders), f"{user} imports {used}"
    assert_no_cycle(edges)


def test_no_binding_names_an_operator():
    families = re.findall(r"V4D_FAMILY\((\w+)\)", (CSRC / "ops/families.h").read_text("utf-8"))
    assert sorted(families) == sorted(p.name for p in (CSRC / "ops").iterdir() if p.is_dir())
    onnx_names = [each.onnx_name for each in DESCRIPTIONS.values() if each.onnx_name]
    family_words = [f"v4d_{family}_family" for family in families] + [f"ops/{f}/" for f in families]
    for path in c_files(CSRC / "bindings"):
        text = path.read_text("utf-8")
        assert not [name for name in [*family_words, *DESCRIPTIONS, *onnx_names] if name in text]


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_every_shape_follows_the_rules_of_op_h(name):
    """Neither the C library nor the fake kernels check them, and both would misread a wrong one."""
    description = DESCRIPTIONS[name]

    def shapes_of(slot):
        argument = description.arguments[slot]
        own = argument.shapes or ([argument.shape] if argument.shape else [])
        return [shape.removeprefix("..., ").split(", ") for shape in own] or shapes_of(
            argument.like
        )

    known = set()
    for slot in sorted([*description.inputs, *description.outputs]):
        known.update(description.arguments[slot].symbols)
        for axes in shapes_of(slot) if description.arguments[slot].kind == "tensor" else []:
            assert len(axes) <= 6
            assert all(re.fullmatch(r"\d+|[A-Z](\*[A-Z])*|\?", axis) for axis in axes), axes
            assert "?" not in axes[slot in description.outputs :], axes
            new = [symbol for symbol in re.findall("[A-Z]", "".join(axes)) if symbol not in known]
            assert not (new and slot in description.outputs), f"no input sets {new}"
            assert len(set(new)) == len(new), f"{axes} repeats a symbol that it sets"
            assert set(new) <= set(axes), f"{axes} has a product of unknown symbols"
            known.update(new)


def test_the_manual_lists_every_onnx_operator():
    page = (CHECKOUT / "docs/onnx.md").read_text("utf-8")
    assert all(f"`{each.onnx_name}`" in page for each in DESCRIPTIONS.values() if each.onnx_name)


def test_the_descriptions_leave_room_for_the_zeros_that_end_their_lists():
    header = (CSRC / "runtime/op.h").read_text("utf-8")
    slots, outputs = map(int, re.findall(r"V4D_MAX_\w+ = (\d+)", header))
    for description in DESCRIPTIONS.values():
        assert max(description.arguments) + 1 < slots
        assert len(description.outputs) < outputs
