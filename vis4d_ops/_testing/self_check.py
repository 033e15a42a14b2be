"""Compares the CUDA kernels with the CPU's: at first use, and for `vis4d-ops info --check`."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from vis4d_ops._runtime import first_use

from .cases import CASES, Case

# Relative to each result's largest entry. In 16 bits, the two devices may round a sum differently.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
# TF32 has the precision of float16.
_TF32_TOLERANCE = _TOLERANCES[torch.float16]
# Errors with these words are no fault of the kernels, and the user's own call would raise them too:
# a full GPU, deterministic mode without cuBLAS's setting for it, and a wrong table of levels.
_OTHER_CAUSES = (
    "out of memory",
    "ALLOC_FAILED",
    "cublasCreate",
    "CUBLAS_WORKSPACE_CONFIG",
    "in an earlier call",
)


def _outcome(case: Case, size: int, dtype: torch.dtype, device: str) -> list[Tensor]:
    """The results and the gradients, on the CPU.

    The GPU only copies and runs our kernels, because each of torch's own takes time to load.
    """
    tensors = case.leaves(size, dtype)
    results = case.call(*(tensor.to(device) for tensor in tensors))
    first, *others = (each.cpu() for each in (results if isinstance(results, tuple) else [results]))
    if not first.requires_grad:
        return [first, *others]
    weights = torch.arange(first.numel(), dtype=torch.float32, device="cpu").cos().view(first.shape)
    # A scalar needs no gradient passed in, for which autograd would spend a second importing SymPy.
    loss = (first * weights).sum()
    return [first.detach(), *torch.autograd.grad(loss, [t for t in tensors if t.requires_grad])]


def _allows_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    # From torch 2.9 on, reading `allow_tf32` raises if the newer setting has been used.
    return bool(
        matmul.fp32_precision == "tf32" if torch.__version__ >= "2.9" else matmul.allow_tf32
    )


def difference(result: Tensor, expected: Tensor, tf32: bool = False) -> str | None:
    if result.shape != expected.shape or not expected.is_floating_point():
        return None if torch.equal(result, expected) else "differs from the CPU's"
    tolerance = _TOLERANCES[expected.dtype]
    if tf32 and expected.dtype == torch.float32:
        tolerance = _TF32_TOLERANCE
    error = (result.double() - expected.double()).abs().max() / expected.double().abs().max()
    return None if error <= tolerance else f"is off by {error:.1e} of its largest entry"


@contextmanager
def _allowing_waits() -> Iterator[None]:
    """A user who has told torch to report waits for the GPU doesn't mean ours."""
    mode = torch.cuda.get_sync_debug_mode() if torch.cuda.is_initialized() else 0
    if mode:
        torch.cuda.set_sync_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            torch.cuda.set_sync_debug_mode(mode)


def _fault(case: Case, size: int, dtype: torch.dtype, device: str) -> str | None:
    expected = _outcome(case, size, dtype, "cpu")
    try:
        with first_use.checking(), _allowing_waits():
            results = _outcome(case, size, dtype, device)
    except torch.cuda.OutOfMemoryError:
        raise
    except RuntimeError as error:
        if any(words in str(error) for words in _OTHER_CAUSES):
            raise
        return f"FAILED: {error}"
    tf32 = case.multiplies and _allows_tf32()
    for number, (result, right) in enumerate(zip(results, expected, strict=True)):
        if how := difference(result, right, tf32):
            part = "a gradient" if case.derivatives and number else "the result"
            return f"WRONG: {part} {how}"
    return None


@functools.cache
def _quick_fault(case: Case, dtype: torch.dtype, index: int) -> str | None:
    fault = _fault(case, 0, dtype, f"cuda:{index}")
    return fault and f"{case.name} in {dtype}: {fault}"


def guards_of(operator: str) -> list[Case]:
    return [case for case in CASES.values() if operator.startswith(case.guards)]


def find_fault(operator: str, index: int, dtype: torch.dtype) -> str | None:
    """Runs an operator's few cases at their smallest size, in the call's dtype if they have it."""
    for case in guards_of(operator):
        if fault := _quick_fault(case, dtype if dtype in case.dtypes else case.dtypes[0], index):
            return fault
    return None


def main() -> int:
    """Prints a line for each case and dtype. The exit status is 1 unless all agree."""
    verdicts = []
    for name, case in CASES.items():
        for dtype in case.dtypes:
            try:
                verdicts.append(_fault(case, case.large, dtype, "cuda") or "ok")
            except RuntimeError as error:
                verdicts.append(f"FAILED: {error}")
            print(f"{name:36}{str(dtype).removeprefix('torch.'):10}{verdicts[-1]}", flush=True)
    print(f"{verdicts.count('ok')} of {len(verdicts)} agree with the CPU")
    return int(set(verdicts) != {"ok"})
