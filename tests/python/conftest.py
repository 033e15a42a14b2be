import importlib
import os
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from devices import operators_on
from exact_answers import remember_in

import vis4d_ops

# Real boxes, under terms that keep them out of this repository.
DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        choices=["cpu", "cuda", "emulated"],
        help="where the operator tests run; repeatable (default: cpu, and cuda if there is a GPU)",
    )


def pytest_configure():
    if path := os.environ.get("EXACT_ANSWERS"):
        remember_in(path)


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        found = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        chosen = metafunc.config.getoption("device") or found
        metafunc.parametrize(
            "device", [pytest.param(d, marks=pytest.mark.kernels) for d in chosen], indirect=True
        )


@pytest.fixture
def device(request):
    with operators_on(request.param):
        yield request.param


@pytest.fixture
def assert_same_sums(device):
    """To the bit on the CPU. A GPU adds in any order, so there to rounding."""
    tolerances = {"rtol": 0, "atol": 0} if device == "cpu" else {}
    return lambda results, expected: torch.testing.assert_close(results, expected, **tolerances)


@pytest.fixture
def gradcheck(device):
    return partial(torch.autograd.gradcheck, nondet_tol=0 if device == "cpu" else 1e-12)


@pytest.fixture
def deterministic():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def data_file():
    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"the real data is not beside this checkout: no ../shared/data/{name}")
        return DATA / name

    return find


@pytest.fixture
def real_boxes(data_file):
    return lambda name: dict(np.load(data_file(f"{name}.npz")))


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def other_device():
    """A device for which there is no kernel, and that every build of torch has."""
    backend = pytest.importorskip("torch._lazy.ts_backend")
    backend.init()
    return torch.device("lazy:0")


@pytest.fixture
def fresh_compiler():
    # Releases before 2.10 need telling that a result's size, as that of NMS, may depend on data.
    settings = {"capture_dynamic_output_shape_ops": True} if torch.__version__ < "2.10" else {}
    torch.compiler.reset()
    with torch._dynamo.config.patch(settings):
        yield


@pytest.fixture
def jit_trace():
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch no longer has jit.trace")
    return torch.jit.trace


@pytest.fixture
def jit_script():
    # torch 2.16 has dropped the public name, and still has the compiler.
    script = getattr(torch.jit, "script", None) or getattr(torch.jit._script, "script", None)
    return script or pytest.skip("this torch no longer has TorchScript")


@pytest.fixture
def mmcv_ops(monkeypatch):
    """A compiled mmcv as it is, or mmcv-lite on our stand-in."""
    # conda-forge's build lacks OpenCV, which the tests don't use.
    if not find_spec("cv2"):
        monkeypatch.setitem(sys.modules, "cv2", MagicMock())
    pytest.importorskip("mmcv")
    with vis4d_ops.accelerate():
        return importlib.import_module("mmcv.ops")


@pytest.fixture
def answer(monkeypatch):
    """Imports a stand-in by its original's name, in a package that is made up if need be."""

    def load(name):
        if parent := name.rpartition(".")[0]:
            monkeypatch.setitem(sys.modules, parent, ModuleType(parent))
            sys.modules[parent].__path__ = []
            monkeypatch.delitem(sys.modules, name, raising=False)
        return importlib.import_module(name)

    with vis4d_ops.accelerate():
        yield load


@pytest.fixture
def ops(mmcv_ops):
    """mmcv's operators on our stand-ins, with a seeded torch."""
    torch.manual_seed(0)
    with vis4d_ops.accelerate():
        yield mmcv_ops
