"""mmengine's checkpoints load under `accelerate`, and nothing else becomes loadable."""

import io
import pickle
import zipfile

import numpy as np
import pytest
import torch
from inputs import run_python

import vis4d_ops

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(torch.__version__ < "2.6", reason="older releases load anything"),
]


@pytest.fixture
def checkpoint():
    hub = pytest.importorskip("mmengine.logging").MessageHub("checkpoint")
    for loss in (3.0, 1.0):
        hub.update_scalar("loss", loss)
    hub.update_info("best", np.float64(0.25))
    return {"state_dict": {"weight": torch.ones(2)}, "message_hub": hub.state_dict()}


def saved(value):
    torch.save(value, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def as_numpy_1_saves_it(file):
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"numpy._core", b"numpy.core"))
    return io.BytesIO(result.getvalue())


@pytest.mark.parametrize("convert", [lambda file: file, as_numpy_1_saves_it])
def test_it_loads_while_accelerate_is_in_effect(checkpoint, convert):
    with vis4d_ops.accelerate():
        hub = torch.load(convert(saved(checkpoint)))["message_hub"]
    assert hub["log_scalars"]["loss"].statistics("mean") == 2
    assert hub["runtime_info"]["best"] == 0.25
    with pytest.raises(pickle.UnpicklingError):
        torch.load(saved(checkpoint))


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_other_code_is_still_refused(checkpoint):
    history = type(checkpoint["message_hub"]["log_scalars"]["loss"])
    with vis4d_ops.accelerate():
        for value in (
            Call(print, ()),
            Call(getattr, (history, "__init__")),
            Call(getattr, (np.ndarray, "min")),
            np.array([1, None]),
        ):
            with pytest.raises(pickle.UnpicklingError):
                torch.load(saved(value))


def test_what_the_user_has_allowed_stays_allowed(checkpoint):
    with torch.serialization.safe_globals([np.dtype, getattr]):
        with vis4d_ops.accelerate():
            assert torch.load(saved(Call(getattr, ("a", "upper"))))() == "A"
        assert {np.dtype, getattr} <= set(torch.serialization.get_safe_globals())


def test_a_program_that_never_imports_mmengine_loads_a_config_and_a_schedule(checkpoint, tmp_path):
    from mmengine import ConfigDict
    from mmengine.optim import OneCycleLR

    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
    checkpoint["meta"] = ConfigDict(labels={"car": 1})
    checkpoint["schedule"] = OneCycleLR(optimizer, eta_max=1, total_steps=9).state_dict()
    torch.save(checkpoint, tmp_path / "epoch_1.pth")
    source = f"""
import sys, torch, vis4d_ops
vis4d_ops.accelerate()
assert "mmengine" not in sys.modules
loaded = torch.load({str(tmp_path / "epoch_1.pth")!r})
print(loaded["meta"].labels.car, loaded["schedule"]["anneal_func"](3, 1, 0))
"""
    run = run_python("-c", source)
    assert run.stdout == "1 3.0\n", run.stderr
