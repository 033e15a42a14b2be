"""Run by test_memory.py, in a process of its own with that file's allocator. Prints JSON."""

import ctypes
import gc
import itertools
import json
import sys

import torch
from calls import ALL, DIFFERENTIABLE, assert_same

from vis4d_ops._runtime import libtorch
from vis4d_ops._testing.cases import outcome

process = ctypes.CDLL(None)
to_grant = ctypes.c_int.in_dll(process, "allocations_to_grant")
process.bytes_in_use.restype = ctypes.c_size_t
# The interpreter keeps a few thousand of the names that it has looked up.
clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


def errors_at_each_allocation(case):
    tensors = case.leaves()
    expected = outcome(case.call, tensors)
    errors = []
    for granted in itertools.count():
        if libtorch.in_use():
            libtorch.free_idle_memory()
        to_grant.value = granted
        try:
            results = outcome(case.call, tensors)
        except RuntimeError as error:
            errors.append(str(error))
            results = outcome(case.call, tensors)
        unspent, to_grant.value = to_grant.value, -1
        assert_same(results, expected)
        if unspent >= 0:
            break
    return errors


def refused(function, first, *others):
    try:
        function(first.long(), *others)
    except RuntimeError:
        return
    raise AssertionError("integers were accepted")


def growth(calls):
    """Of malloc's bytes and of Python's objects, in each of five stretches."""
    steps = [(case.call, *case.make(0)) for case in ALL.values()]
    steps += [(outcome, ALL[name].call, ALL[name].leaves()) for name in DIFFERENTIABLE]
    steps += [(refused, *steps[0])]

    def in_use_after(rounds):
        for _ in range(rounds):
            for function, *arguments in steps:
                function(*arguments)
        gc.collect()
        clear_caches()
        return process.bytes_in_use(), sys.getallocatedblocks()

    rounds = -(-calls // (5 * len(steps)))
    in_use_after(20)
    gc.freeze()
    marks = torch.tensor([in_use_after(each) for each in [20, *[rounds] * 5]])
    return dict(zip(["bytes", "objects"], marks.diff(dim=0).T.tolist(), strict=True), rounds=rounds)


torch.set_num_threads(1)
errors = {name: errors_at_each_allocation(case) for name, case in ALL.items()}
print(json.dumps({"errors": errors, "growth": growth(int(sys.argv[1]))}))
