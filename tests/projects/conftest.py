"""Other projects' own configs and code, with random weights. `make test-projects` runs these tests
under `vis4d-ops run`, so none of them imports vis4d_ops."""

from importlib import import_module
from pathlib import Path

import pytest
import torch
from mmengine import Config, init_default_scope


@pytest.fixture
def config():
    def read(package, name):
        folder = Path(import_module(package).__file__).parent / ".mim/configs"
        found = Config.fromfile(folder / name)
        if "init_cfg" in found.model.get("backbone", {}):
            found.model.backbone.init_cfg = None  # It would download weights.
        init_default_scope(package)
        torch.manual_seed(0)
        return found

    return read


@pytest.fixture
def operators():
    """Runs a function. Returns its result, and the names of the operators that it called."""

    def run(function, *arguments):
        with torch.profiler.profile() as profile:
            result = function(*arguments)
        return result, {event.name() for event in profile.profiler.kineto_results.events()}

    return run
