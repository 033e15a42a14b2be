import os
import sysconfig
from pathlib import Path

import pytest
from inputs import run_python

from vis4d_ops._cli.main import main

APP = """
import sys, torch
before = set(sys.modules)
from vis4d_cuda_ops import box_iou_rotated, iou_box3d, ms_deform_attn_forward, nms_rotated
boxes = torch.tensor([[0, 0, 4, 2, 0.], [0, 0, 4, 1, 180]])
print(box_iou_rotated(boxes, boxes)[0, 1].item(), nms_rotated(boxes, boxes[:, 3], 0.4).tolist())
print(sys.modules["vis4d_ops._native"].__file__)
print(sorted({"torch._dynamo", "sympy", "setuptools", "argparse"} & set(sys.modules) - before))

import runpy
sys.argv[1:] = ["vendor", sys.path[0]]
try:
    runpy.run_module("vis4d_ops", run_name="__main__")
except SystemExit as stop:
    print(stop.code)
"""


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def vendor(folder):
    return main(["vendor", str(folder)])


def run_app(folder):
    """With no compiler to be found, and without site, so that no editable install can help."""
    (folder / "app.py").write_text(APP)
    bare = {**os.environ, "PYTHONPATH": sysconfig.get_path("platlib")}
    if os.name == "posix":
        bare["PATH"] = ""
    return run_python("-S", folder / "app.py", cwd=folder.parent, env=bare)


@pytest.fixture
def app(tmp_path):
    assert vendor(tmp_path / "my app") == 0
    return tmp_path / "my app"


@pytest.fixture(scope="module")
def app_run(tmp_path_factory):
    """One process uses a copy, and then has it try to copy itself over itself."""
    app = tmp_path_factory.mktemp("run") / "my app"
    assert vendor(app) == 0
    (app / "vis4d_cuda_ops.py").write_text("raise ImportError('a stand-in')")
    (app / "vis4d_ops/py.typed").unlink()  # It stands for a file that a later release adds.
    return app, run_app(app)


def test_a_copy_answers_the_imports_and_loads_nothing_slow(app_run):
    app, run = app_run
    assert run.returncode == 0, run.stderr
    result, module, slow_imports, _ = run.stdout.splitlines()
    assert (result, Path(module).parent, slow_imports) == ("0.5 [0]", app / "vis4d_ops", "[]")


@pytest.mark.once
def test_a_copy_whose_kernels_did_not_arrive_says_so(app):
    [module] = app.glob("vis4d_ops/_native*.so")
    module.write_text("version 1\noid sha256:0\nsize 1\n")
    assert "not as Git LFS pointers" in run_app(app).stderr


def test_it_replaces_its_own_copy_and_leaves_the_rest(app, capsys):
    (app / "vis4d_cuda_ops.py").write_text("mine")
    expected = contents(app)
    manifest = app / "vis4d_ops/vendored.json"
    # As an earlier release's copy, after a run and a checkout on Windows.
    manifest.write_text(manifest.read_text().replace('"_cli/main.py"', '"old.py"'))
    (app / "vis4d_ops/_cli/main.py").rename(app / "vis4d_ops/old.py")
    source = app / "vis4d_ops/_ops/nms.py"
    source.write_bytes(source.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    (app / "vis4d_ops/__pycache__").mkdir()
    (app / "vis4d_ops/__pycache__/old.cpython-310.pyc").touch()
    assert vendor(app) == 0
    assert contents(app) == expected
    assert len(list(app.iterdir())) == 3
    assert "vis4d_cuda_ops.py is no longer imported" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("vis4d_cuda_ops/__init__.py", "__init__.py was changed"),
        ("vis4d_ops/nn/mine.py", "mine.py was added"),
        ("vis4d_ops/vendored.json", "vis4d_ops is not a copy that this command made"),
    ],
)
def test_it_refuses_an_edited_copy(app, capsys, name, words):
    (app / name).write_text("[1]")
    before = contents(app)
    assert vendor(app) == 2
    assert words in capsys.readouterr().err
    assert contents(app) == before


@pytest.mark.parametrize("name", ["vis4d_cuda_ops/__init__.py", "vis4d_ops", ""])
def test_it_refuses_what_is_not_its_own(tmp_path, capsys, name):
    file = tmp_path / "app" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")
    assert vendor(tmp_path / "app") == 2
    assert str(tmp_path / "app") in capsys.readouterr().err
    assert list(contents(tmp_path).values()) == [b"mine"]


@pytest.mark.skipif(os.name != "posix", reason="links take privileges")
def test_it_refuses_a_link_even_to_a_copy(app, tmp_path):
    (tmp_path / "vis4d_ops").symlink_to(app / "vis4d_ops")
    assert vendor(tmp_path) == 2
    assert (tmp_path / "vis4d_ops").is_symlink()


@pytest.mark.parametrize("failing", range(4))
def test_a_failure_halfway_leaves_the_earlier_copy(app, monkeypatch, failing):
    (app / "vis4d_ops/py.typed").unlink()
    before, rename, calls = contents(app), Path.rename, iter(range(10))

    def flaky(origin, destination):
        if next(calls) == failing:
            raise OSError("the disk is full")
        return rename(origin, destination)

    monkeypatch.setattr(Path, "rename", flaky)
    assert vendor(app) == 2
    assert contents(app) == before


def test_a_copy_refuses_to_copy_itself_over_itself(app_run):
    _, run = app_run
    assert run.stdout.splitlines()[-1] == "2"
    assert "Run it from another folder" in run.stderr
