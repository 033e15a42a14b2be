"""Every case against its truth, and that the cases leave out no function or operator."""

import inspect

import pytest
import torch
from bench_runs import keep_in_process
from calls import first_result, operator_calls

import vis4d_ops
from vis4d_ops._cli.bench.workloads import WORKLOADS
from vis4d_ops._cli.main import main
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._testing.cases import CASES


@pytest.fixture(autouse=True)
def one_thread(set_threads):
    """The truth takes many small operations, which threads only slow down."""
    set_threads(1)


def test_every_operator_is_reached_by_a_case():
    assert operator_calls().keys() == DESCRIPTIONS.keys()


def test_every_public_function_has_a_case():
    functions = {getattr(vis4d_ops, name) for name in vis4d_ops.__all__} - {vis4d_ops.accelerate}
    assert set(filter(inspect.isfunction, functions)) <= {c.function for c in CASES.values()}


@pytest.mark.parametrize("name", CASES)
def test_results_agree_with_the_truth(name, device):
    case = CASES[name]
    for dtype in case.dtypes:
        tensors = case.make(0, dtype)
        results = case.call(*tensors)
        results = results if isinstance(results, tuple) else [results]
        for result, expected in zip(results, case.expected(tensors), strict=True):
            assert expected.any()
            if not expected.is_floating_point():
                assert torch.equal(result, expected)
                continue
            tolerance = max(2e-6, torch.finfo(result.dtype).eps) * float(expected.abs().max())
            torch.testing.assert_close(result.double(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.derivatives])
def test_gradients_agree_with_finite_differences(name, device):
    """Of a weighted sum of the result, at a few random entries of each tensor."""
    case, generator, step = CASES[name], torch.Generator().manual_seed(0), 1e-6
    leaves = case.leaves(0, torch.float64)
    # An exact cuboid is at a kink, because moving one of its corners folds three faces.
    for leaf in (each for each in leaves if each.requires_grad):
        leaf.detach().add_(torch.randn(leaf.shape, generator=generator), alpha=0.01)
    result = first_result(case.call(*leaves))
    weights = torch.randn(result.shape, generator=generator, dtype=torch.float64)
    result.backward(weights)

    @torch.no_grad()
    def difference(leaf, place, step):
        moved = leaf.put(place, leaf.new_tensor(step), accumulate=True)
        change = first_result(case.call(*(moved if t is leaf else t for t in leaves))) - result
        return (change * weights).sum() / step

    for leaf in (each for each in leaves if each.requires_grad):
        for place in torch.randint(leaf.numel(), [6], generator=generator):
            central = (difference(leaf, place, step) + difference(leaf, place, -step)) / 2
            torch.testing.assert_close(leaf.grad.take(place), central, rtol=0, atol=1e-6)


@pytest.mark.once
def test_the_benchmark_times_a_case_that_has_no_workload_of_its_own(capsys, monkeypatch):
    assert CASES.keys() <= {name for each in WORKLOADS for name in (each.name, each.operator)}
    keep_in_process(monkeypatch)
    names = ["box_corners", "overlapping_pairs_rotated"]
    assert main(["bench", *names, "--quick", "--seconds", "0.01"]) == 0
    table = capsys.readouterr().out
    assert all(name in table for name in names)
