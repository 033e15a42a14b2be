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


torch.set_num_threads(1)  # So that every team which is counted below is the kernels'.
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
torch.cuda._lazy_init = torch._C._cuda_init = refuse

with WatchFunctions(), WatchOperators():
    from threaded_calls import everything, some_boxes

    expected = everything()


def in_the_child():
    together = threading.Barrier(4)

    def request(_):
        together.wait()
        return some_boxes(), everything()

    with ThreadPoolExecutor(4) as pool:
        return [everything(), *(result for _, result in pool.map(request, range(4)))]


def threads_started(call):
    torch.set_num_threads(16)
    before = len(os.listdir("/proc/self/task"))
    call()
    return len(os.listdir("/proc/self/task")) - before


started = threads_started(some_boxes)
with multiprocessing.get_context("fork").Pool(1) as workers:
    results = workers.apply_async(in_the_child).get(timeout=300)
with open("/proc/self/maps") as maps:
    cuda = "_cuda_kernels" in maps.read()
print(json.dumps({"same": results == [expected] * 5, "started": started, "loaded_cuda": cuda}))
