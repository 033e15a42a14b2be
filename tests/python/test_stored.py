"""What users stored with a release opens in every later one.

Each folder tests/data/release_* was written by that release, with tests/data/write_release.py.
release_0_1 is from commit 72a3403. If a test fails, add a migration and keep the files.
"""

import json
import os
import pickle
import pkgutil
import re
import runpy
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from inputs import run_python
from torch.testing import assert_close

import vis4d_cuda_ops  # noqa: F401 (It registers the operators that write to an argument.)
import vis4d_ops

RELEASES = sorted((Path(__file__).parents[1] / "data").glob("release_*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def operators(release):
    """The inputs of the stored graphs, and the results that the release gave."""
    stored = torch.load(release / "operators.pt", weights_only=True)
    return stored["inputs"], stored["results"]


@pytest.fixture
def onnx():
    for name in ("onnxscript", "onnxruntime"):
        pytest.importorskip(name)
    return pytest.importorskip("onnx")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `python -m vis4d_ops` in this process, which saves importing torch again."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vis4d-ops", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_module("vis4d_ops", run_name="__main__")
        return stop.value.code, *capsys.readouterr()

    return run


def schemas(release):
    lines = (release / "schemas.txt").read_text().splitlines()
    return {re.match(r"vis4d::(\w+)", line)[1]: line for line in lines}


def assert_are_public(functions):
    assert functions == {name: pkgutil.resolve_name(name) for name in functions}


def test_the_first_release_is_there():
    # Without any folder, pytest would skip the other tests.
    assert RELEASES[0].name == "release_0_1"
    assert len(schemas(RELEASES[0])) == 20


def test_every_schema_is_the_same_letter_for_letter(release):
    stored = schemas(release)
    assert {name: str(getattr(torch.ops.vis4d, name).default._schema) for name in stored} == stored


def test_an_exported_program_of_every_forward_operator(release, operators):
    try:
        torch.export.load(release / "torch_only.pt2")
    except Exception as error:  # Its type differs between releases of torch.
        pytest.skip(f"torch {torch.__version__} can't load this format of its own: {error}")
    program = torch.export.load(release / "operators.pt2")
    called = set(re.findall(r"torch\.ops\.vis4d\.(\w+)", program.graph_module.code))
    assert called == {name for name in schemas(release) if "backward" not in name}
    inputs, results = operators
    assert_close(program.module()(inputs), results)


def test_the_onnx_model_has_every_operator_and_attribute_value(onnx):
    found = {}
    for node in onnx.load(RELEASES[0] / "operators.onnx").graph.node:
        if node.domain == "vis4d":
            values = (str(onnx.helper.get_attribute_value(each)) for each in node.attribute)
            found.setdefault(node.op_type, set()).update(values)
    modes = {b"iou", b"iof", b"intersection", b"iou_loss", b"diou_loss"}
    expected = {
        **{f"BoxIoU{kind}": {0, 1, *modes} for kind in ("Rotated", "3D")},
        **{name + kind: () for name in ("NMS", "OverlappingPairs") for kind in ("Rotated", "3D")},
        "BoxVolumeIoU3D": (),
        "BoxCorners": {b"yaw_x", b"yaw_y", b"yaw_z", b"quaternion", b"matrix"},
        "MultiScaleDeformableAttention": (),
        "DeformConv": ([2, 1], [1, 0, 1, 0], [1, 2]),
    }
    assert found == {name: set(map(str, values)) for name, values in expected.items()}


def assert_runs_as_stored(session, operators):
    inputs, results = operators
    in_onnx = {name: r for name, r in results.items() if not name.startswith(("with_", "into"))}
    # Passing a dict and getting one back needs both of the export's entries in the metadata.
    assert_close(session(inputs), in_onnx)


def test_an_onnx_model(release, operators, onnx):
    from vis4d_ops.onnx import Session

    assert_runs_as_stored(Session(release / "operators.onnx"), operators)


@pytest.mark.skipif(os.name != "posix", reason="the pickle holds a PosixPath")
def test_a_pickled_onnx_session(release, operators, onnx, monkeypatch):
    monkeypatch.chdir(release)  # The stored path is relative.
    stored = pickle.loads((release / "session.pickle").read_bytes())
    assert stored["session"].threads == 1
    assert_runs_as_stored(stored["session"], operators)
    assert_are_public(stored["functions"])


@pytest.mark.parametrize("whole", [False, True], ids=["state_dict", "pickle"])
def test_the_layers(release, whole):
    records = torch.load(release / "state_dicts.pt", weights_only=True)
    assert records.keys() >= {"DeformConv2d", "MultiScaleDeformableAttention"}
    for name, record in records.items():
        layer = new = getattr(vis4d_ops.nn, name)(*record["arguments"])
        if whole:
            layer = torch.load(release / "layers.pt", weights_only=False)[name]
            assert (type(layer), repr(layer)) == (type(new), repr(new))
        else:
            layer.load_state_dict(record["state_dict"])
        assert_close(layer(*record["inputs"]), record["result"])


def test_a_pickled_model_that_holds_functions(release, operators):
    model = torch.load(release / "functions.pt", weights_only=False)
    inputs, results = operators
    assert_close(model.loss(inputs["corners1"], inputs["corners2"]), results["diou_loss_3d"])
    assert_close(model.iou(inputs["rotated1"], inputs["rotated2"]), results["drop_in_iou"])
    assert len(model.functions) >= 22
    assert_are_public(model.functions)


@pytest.mark.once
def test_a_pickle_of_an_old_module_name_may_be_the_first_to_import_us():
    program = "import sys, torch; print(torch.load(sys.argv[1], weights_only=False).loss.keywords)"
    run = run_python("-c", program, RELEASES[0] / "functions.pt")
    assert run.stdout == "{'mode': 'diou'}\n", run.stderr


def test_new_pickles_name_no_private_module():
    for module in (vis4d_ops, vis4d_ops.nn):
        for name in module.__all__:
            if callable(public := getattr(module, name)):
                assert pickle.dumps(public, 0).startswith(f"c{module.__name__}\n{name}\n".encode())


def figures(table):
    """The numbers in each contender's row. The words around them may change."""
    rows = (line for line in table.splitlines() if re.match(r"  \S", line))
    return [re.findall(r"\d[\d.,e+-]*", row) for row in rows]


@pytest.mark.parametrize("kind", ["speed", "accuracy"])
def test_benchmark_results(release, command, kind):
    stored = release / f"{kind}.json"
    status, table, _ = command("bench", "--show", stored)
    assert status == 0
    assert figures(table) == figures(stored.with_suffix(".txt").read_text()) != []
    assert json.loads(command("bench", "--show", stored, "--json")[1]) == json.loads(
        stored.read_text()
    )


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def old_copy(release, tmp_path):
    with zipfile.ZipFile(release / "vendored.zip") as archive:
        archive.extractall(tmp_path / "old")
    return tmp_path / "old"


def test_a_vendored_copy_is_updated(old_copy, command, tmp_path):
    assert command("vendor", old_copy)[0] == command("vendor", tmp_path / "new")[0] == 0
    assert contents(old_copy) == contents(tmp_path / "new")


def test_an_edited_vendored_copy_is_kept(old_copy, command):
    (old_copy / "vis4d_ops/__main__.py").write_text("mine")
    before = contents(old_copy)
    status, _, error = command("vendor", old_copy)
    assert (status, contents(old_copy)) == (2, before)
    assert "__main__.py was changed" in error
