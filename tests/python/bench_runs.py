"""Ways to run `vis4d-ops bench` in a test."""

import json
import sys
from pathlib import Path

from vis4d_ops._cli.bench import workers
from vis4d_ops._cli.bench.process import WorkerProcess
from vis4d_ops._cli.bench.remote.worker import Worker
from vis4d_ops._cli.main import main

DATA = Path(__file__).parents[1] / "data"


def bench(capsys, *arguments):
    briefly = [] if "--accuracy" in arguments else ["--seconds", "0.001"]
    status = main(["bench", *briefly, *map(str, arguments)])
    return status, *capsys.readouterr()


def rows(report, index=0):
    return {row["contender"]: row for row in report["results"][index]["contenders"]}


class InProcessWorker(WorkerProcess):
    def __init__(self):
        super().__init__()
        self.worker = Worker()

    def preload(self, names, backward):
        pass

    def _exchange(self, request):
        return json.loads(self.worker.reply(request))


def keep_in_process(monkeypatch, peers=("torchvision", "vis4d_cuda_ops")):
    """Runs the workers in this process to save their imports, except those of --peer-python.

    The workers set this process's thread count, which the fixture `set_threads` puts back.
    """

    def start(python):
        return WorkerProcess(python) if python else InProcessWorker()

    monkeypatch.setattr(workers, "WorkerProcess", start)
    # Other tests leave a stand-in for mmcv's kernels among this process's modules.
    monkeypatch.setattr(workers, "PEERS", peers)


def python_with_peer(folder, source):
    (folder / "vis4d_cuda_ops.py").write_text(f"import os\n{source}")
    (folder / "torchvision.py").write_text("raise ImportError('it takes seconds to import')")
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={folder} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    return python
