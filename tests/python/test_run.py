"""`vis4d-ops run`, on real processes."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from vis4d_ops._cli.main import main

pytestmark = pytest.mark.once

RUN = [sys.executable, "-m", "vis4d_ops", "run"]


@pytest.fixture
def run(tmp_path):
    def start(source, *command, **environment):
        (tmp_path / "program.py").write_text(textwrap.dedent(source))
        options = {"cwd": tmp_path, "env": os.environ | environment, "timeout": 300}
        return subprocess.run([*RUN, *command], capture_output=True, text=True, **options)

    return start


def assert_prints(finished, text):
    assert (finished.returncode, finished.stdout.strip()) == (0, text), finished.stderr


def test_the_program_starts_as_under_python(run, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("own = True")
    source = """
        import sitecustomize, sys
        print(__name__, sys.argv[1:], "torch" in sys.modules, sitecustomize.own)
        sys.exit(7 if not any("startup" in folder for folder in sys.path) else 1)
    """
    arguments = ["--cpu", "-h", "--", "a b", "-m", "--ver", ""]
    paths = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    finished = run(source, "-m", "program", *arguments, PYTHONPATH=paths)
    assert (finished.returncode, finished.stdout) == (7, f"__main__ {arguments} False True\n")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
def test_signals_reach_the_program(tmp_path):
    (tmp_path / "program.py").write_text("print(flush=True); input()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*RUN, tmp_path / "program.py"], **pipes) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM


def test_torchrun_and_spawned_workers_are_answered_and_get_no_cpu_unasked(run):
    source = """
        if __name__ == "__main__":
            import vis4d_ops
        import MultiScaleDeformableAttention as attention
        import torch

        def collate(_):
            return attention.ms_deform_attn_forward.__name__

        if __name__ == "__main__":
            options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": collate}
            print(*torch.utils.data.DataLoader([0], **options), torch.cuda.FloatTensor.is_cuda)
    """
    finished = run(source, "-m", "torch.distributed.run", "--standalone", "program.py")
    assert_prints(finished, "ms_deform_attn_forward True")


def test_cpu_takes_what_was_meant_for_a_gpu(run):
    source = """
        import io
        from concurrent.futures import ThreadPoolExecutor
        import torch

        class Hardcoded(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x + 1)
            backward = staticmethod(lambda ctx, grad: torch.ones(2, device="cuda"))

        torch.cuda.set_device(0)
        x = torch.ones(2, device="cuda:1", requires_grad=True)
        Hardcoded.apply(x).sum().backward()
        torch.save(x, saved := io.BytesIO())
        with torch.cuda.device(0), torch.device("cuda"):
            made = [torch.zeros(2)]
        made += [
            x.grad, x.cuda(), x.cuda(0, non_blocking=True), x.pin_memory(), x.to("cuda"), x.to(0),
            x.to(torch.device("cuda", 0), torch.float64), x.to(device="cuda"),
            x.new_zeros(2, device=torch.cuda.current_device()), torch.empty(2, pin_memory=True),
            x.type("torch.cuda.LongTensor"), x.type(torch.cuda.IntTensor),
            torch.cuda.FloatTensor(torch.Size([2])), torch.tensor([1, 2], device="cuda"),
            torch.nn.Linear(2, 2).cuda().bias, torch.nn.Linear(2, 2).to("cuda").bias,
            torch.nn.Linear(2, 2, device="cuda").bias,
            torch.load(io.BytesIO(saved.getvalue()), map_location="cuda:0"),
            ThreadPoolExecutor().submit(torch.ones, 2, device="cuda").result(),
        ]
        torch.cuda.synchronize()
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        ids = [0 % torch.cuda.device_count()]
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).cuda(), ids)
        torch.optim.SGD(model.parameters()).step()  # This imports torch's compiler.
        with torch.random.fork_rng():
            made += [model(x), x.type(dtype="torch.cuda.HalfTensor")]
        print({(each.device.type, *each.shape) for each in made}, x.to("meta").device)
    """
    assert_prints(run(source, "--cpu", "program.py"), "{('cpu', 2)} meta")


def test_a_command_is_found_in_this_environment(run):
    finished = run("import DCNv3; print(DCNv3.dcnv3_forward.__name__)", "python", "program.py")
    assert_prints(finished, "dcnv3_forward")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "name a program"), (["-m"], "name a program"), (["absent.py"], "no script or command")],
)
def test_mistakes(capsys, arguments, message):
    assert main(["run", *arguments]) == 2
    assert message in capsys.readouterr().err
