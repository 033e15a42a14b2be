"""`vis4d-ops info --check`: compares the CUDA kernels with the CPU's on every case."""

import torch
from torch import Tensor

from .cases import CASES, Case, outcome

# Relative to each result's largest entry. In 16 bits, the two devices may round a sum differently.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def _outcome(case: Case, dtype: torch.dtype, device: str) -> list[Tensor]:
    tensors = [tensor.to(device) for tensor in case.leaves(case.large, dtype)]
    return [result.cpu() for result in outcome(case.call, tensors)]


def _agrees(result: Tensor, expected: Tensor) -> bool:
    if result.shape != expected.shape or not expected.is_floating_point():
        return torch.equal(result, expected)
    error = (result.double() - expected.double()).abs().max()
    return bool(error <= _TOLERANCES[expected.dtype] * expected.double().abs().max())


def _judge(case: Case, dtype: torch.dtype) -> str:
    try:
        both = [_outcome(case, dtype, device) for device in ("cuda", "cpu")]
    except RuntimeError as error:
        return f"FAILED: {error}"
    agreed = [_agrees(*pair) for pair in zip(*both, strict=True)]
    if all(agreed):
        return "ok"
    return "WRONG gradient" if case.derivatives and agreed[0] else "WRONG result"


def main() -> int:
    """Prints a line for each case and dtype. The exit status is 1 unless all agree."""
    verdicts = []
    for name, case in CASES.items():
        for dtype in case.dtypes:
            verdicts.append(_judge(case, dtype))
            print(f"{name:36}{str(dtype).removeprefix('torch.'):10}{verdicts[-1]}", flush=True)
    print(f"{verdicts.count('ok')} of {len(verdicts)} agree with the CPU")
    return int(set(verdicts) != {"ok"})
