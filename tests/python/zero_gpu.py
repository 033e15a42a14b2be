"""A program under ZeroGPU's conditions, on a host that shows 16 CPUs. It prints what it saw."""

import json
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


class WatchFunctions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


class WatchOperators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def refuse(*arguments):
    raise RuntimeError("CUDA must not be initialised in the main process")


torch.set_num_threads(1)  # So that the kernels start no thread before they are counted.
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
torch.cuda._lazy_init = torch._C._cuda_init = refuse

with WatchFunctions(), WatchOperators():
    from threaded_calls import everything, some_boxes

    expected = everything()


def threads():
    return set(os.listdir("/proc/self/task"))


def in_the_child():
    together = threading.Barrier(4)

    def request(_):
        together.wait()
        return everything()

    with ThreadPoolExecutor(4) as pool:
        # torch sets a thread up at its first question, and may then start threads for itself.
        list(pool.map(lambda _: together.wait() + torch.get_num_threads(), range(4)))
        before = threads()
        results = [everything(), *pool.map(request, range(4))]
        return results, len(threads() - before)


torch.set_num_threads(16)
torch.ones(1 << 20)  # This starts torch's team.
before = threads()
for _ in range(3):
    some_boxes()
    torch.ones(1 << 20)
started = len(threads() - before)
with multiprocessing.get_context("fork").Pool(1) as workers:
    results, started_in_child = workers.apply_async(in_the_child).get(timeout=300)
with open("/proc/self/maps") as maps:
    cuda = "_cuda_kernels" in maps.read()
print(
    json.dumps(
        {
            "same": results == [expected] * 5,
            "started": [started, started_in_child],
            "loaded_cuda": cuda,
        }
    )
)
