"""The stand-in sees what it is there to see."""

import pytest
import torch

from . import runtime


def test_it_computes_with_gradients_and_draws_from_its_own_generator():
    x = torch.randn(5, 3)
    moved, of_the_cpu = x.to("card").requires_grad_(), torch.get_rng_state()
    (moved[1:].T @ moved[1:]).sum().backward()
    torch.testing.assert_close(moved.grad.cpu()[1:], 2 * x[1:].sum(1, True).expand(4, 3))
    assert not torch.rand(3, device="card").equal(torch.rand(3, device="card"))
    assert torch.get_rng_state().equal(of_the_cpu)


@pytest.mark.parametrize(
    "mix",
    [
        lambda card, cpu: card + cpu,
        lambda card, cpu: torch.cat([cpu, card]),
        lambda card, cpu: cpu[card.long()],
        lambda card, cpu: cpu.sum().add_(card.sum()),
        lambda card, cpu: card.numpy(),
    ],
)
def test_it_refuses_to_mix_with_the_cpu(mix):
    with pytest.raises((RuntimeError, TypeError), match="card"):
        mix(torch.ones(3, device="card"), torch.ones(3))


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.unique(),
        lambda x: x.new_tensor([1, 2]),
        torch.linalg.matrix_exp,
    ],
)
def test_it_lists_a_wait_and_refuses_it_in_a_capture(wait):
    x = torch.ones(3, 3, device="card")
    (x * torch.tensor(2.0)).relu()[torch.arange(2, device="card")]
    assert runtime.waits == []
    wait(x)
    assert runtime.waits
    with pytest.raises(RuntimeError, match="during capture"), runtime.graph(runtime.CUDAGraph()):
        wait(x)


def test_it_lists_the_sums_that_have_no_fixed_order():
    rows, index = torch.rand(3, 2, device="card"), torch.zeros(3, dtype=torch.int64, device="card")
    rows.index_put((index,), rows, accumulate=True)
    rows.index_add(0, index, torch.ones_like(rows))
    rows.index_add(0, torch.arange(3, device="card"), rows)
    assert runtime.unordered_sums == []
    rows.index_add(0, index, rows)
    rows.scatter_add(0, index[:, None].expand(3, 2), rows)
    assert len(runtime.unordered_sums) == 2


def test_a_capture_does_no_work_and_a_replay_no_python():
    total, calls, graph = torch.zeros(2, device="card"), [], runtime.CUDAGraph()
    with runtime.graph(graph):
        calls.append(total.add_(2 * total + 1))
    assert total.tolist() == [0, 0]
    graph.replay()
    graph.replay()
    assert total.tolist() == [4, 4] and len(calls) == 1
