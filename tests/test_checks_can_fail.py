"""The tests' and the benchmarks' own comparisons notice what they are there for."""

import pytest
import torch
import torch_geometric

from bench import graphs, plan, workloads
from dnsd._backends.cpp import Cpp
from dnsd._backends.cpp_stages import CppStages
from dnsd._ops import own_function

from .support import assert_same, device_for, output_and_gradients


@pytest.mark.parametrize("size", [1, 1e-5, 1e-20])
def test_a_wrong_tensor_of_any_size(size):
    large, small = torch.ones(3), torch.full((3,), size, dtype=torch.float32)
    assert_same([large, small * (1 + 1e-6)], [large, small])
    for wrong in (1.01 * small, 0 * small, small * torch.nan):
        with pytest.raises(AssertionError, match="tensor 1"):
            assert_same([large, wrong], [large, small])


@pytest.mark.parametrize("backend", ["auto", "reference", "cpp"])
def test_a_back_end_that_did_not_run(backend):
    with pytest.raises(AssertionError):
        output_and_gradients(torch.sin, [torch.ones(2)], backend)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("group", plan.quick(plan.SPEED), ids=lambda group: group.workload)
def test_a_benchmark_of_wrong_kernels(group, monkeypatch):
    device_for("cpp")
    if group.workload == "typed epoch" and torch_geometric.__version__.startswith("2.6."):
        pytest.skip("its baseline, to_hetero, does not run with PyG 2.6 and torch 2.11")

    def spoilt(found):
        return (1.2 * found[0], *found[1:]) if isinstance(found, tuple) else 1.2 * found

    for name in ("aggregate", "update", "inverse_root", "dnsd_layer", "nsd_layer"):
        real = getattr(Cpp, name)
        monkeypatch.setattr(Cpp, name, lambda *given, real=real: spoilt(real(*given)))
    for name in ("message", "node_maps", "polynomial"):
        real = getattr(CppStages, name)
        monkeypatch.setattr(CppStages, name, lambda *given, real=real: spoilt(real(*given)))
    real_sum = own_function._sum_in_chunks
    monkeypatch.setattr(own_function, "_sum_in_chunks", lambda *given: spoilt(real_sum(*given)))
    monkeypatch.setitem(own_function.CHUNK_NUMBERS, "cpu", 2**13)
    contenders = workloads.WORKLOADS[group.workload](graphs.load(group.graph))
    ours = [
        name
        for name in group.contenders
        if name.startswith("dnsd") or name.endswith(("forward", "both"))
    ]
    assert ours
    for name in ours:
        call, check = contenders[name]
        with pytest.raises(AssertionError, match="an error of"):
            check(call())
