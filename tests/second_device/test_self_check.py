"""Before it trains, a model's kernels are held to the reference."""

import types

import pytest
import torch
from torch import nn

import dnsd
from dnsd._nn.calling import Inputs
from dnsd._nn.small_copies import EDGES, NODES, small_part
from dnsd._training import kernel_check

from . import kernels
from .support import fitted, losses, small_data, small_model

pytestmark = pytest.mark.filterwarnings("error:.*back end", "ignore:.*not replayed")


def one_wrong_row(result):
    return torch.cat([result[:-1], torch.zeros_like(result[-1:])]) if result.dim() > 1 else result


FAULTS = {
    "by a hundredth": ("forward", lambda result: 1.01 * result),
    "in one row": ("forward", one_wrong_row),
    "with NaN": ("forward", lambda result: result * torch.nan),
    "in the gradients": ("backward", lambda result: 1.01 * result),
    "in the weights' gradients": ("backward", lambda result: result * (result.dim() == 3)),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["dnsd_full", "sheaf_diagonal"])
def test_a_wrong_back_end_is_passed_over(name, fault):
    right = fitted(model=name, backend="hip", self_check=False, capture=False)
    direction, kernels.faults["triton", FAULTS[fault][0]] = FAULTS[fault]
    with pytest.warns(RuntimeWarning, match="differs from the reference") as caught:
        trained = fitted(model=name, capture=False)
    assert trained.metrics["backend"] == "hip" and str(trained._curves) == str(right._curves)

    (report,) = (str(each.message) for each in caught if each.category is RuntimeWarning)
    facts = ["on card:0 the triton back end", "a state [40, 2, 4] of torch.float32", "a stand-in"]
    facts += [f"dnsd {dnsd.__version__}", f"torch {torch.__version__}", "goes on with hip"]
    assert all(fact in report for fact in facts)
    assert direction == "forward" or "of the gradient of " in report
    with dnsd.use_backend() as ran:
        trained.predict(small_data())
    assert ran == {"hip"}


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_kernel_that_does_not_compile_is_passed_over(direction):
    def refuse(result):
        raise OSError("ptxas\nfailed")

    kernels.faults["triton", direction] = refuse
    with pytest.warns(RuntimeWarning, match="raises OSError: ptxas failed.* goes on with hip"):
        assert fitted().metrics["backend"] == "hip"


def test_if_all_are_wrong_the_reference_runs_and_a_named_one_stops():
    for backend in ("triton", "hip"):
        kernels.faults[backend, "forward"] = torch.neg
    with pytest.raises(RuntimeError, match=r"the hip back end differs .* Choose another back end"):
        fitted(backend="hip")
    assert fitted(self_check=False).metrics["backend"] == "triton"
    with pytest.warns(RuntimeWarning, match="goes on with") as caught, dnsd.use_backend() as ran:
        losses(small_model())
    assert ran == {"reference"} and "goes on with reference" in str(caught[1].message)


def test_the_check_leaves_no_trace():
    def run(self_check):
        model = small_model("BSNNModel")
        with dnsd.use_backend() as ran:
            return losses(model, 2, self_check=self_check), ran, torch.rand(2).tolist()

    assert run(True) == run(False)


def test_a_process_checks_each_built_in_model_once_on_each_kind_of_graph(monkeypatch):
    checked, find = [], kernel_check.find_mismatch
    monkeypatch.setattr(kernel_check, "find_mismatch", lambda *a: checked.append(1) or find(*a))
    fitted(seeds=3, epochs=1)
    fitted(stalks=4, epochs=1)
    fitted(small_data(edge_weight=torch.ones(small_data().num_edges) / 2), epochs=1)
    assert len(checked) == 3


@pytest.mark.parametrize("name", ["dnsd_ortho", "sheaf_general"])
def test_a_deep_model_magnifies_rounding_but_is_not_blamed(name):
    assert (
        fitted(model=name, layers=16, hidden=32, stalks=8, epochs=1).metrics["backend"] == "triton"
    )


class Own(nn.Module):
    def __init__(self, nodes=None):
        super().__init__()
        self.conv = dnsd.DNSDConv(4, num_stalks=2)
        self.order = None if nodes is None else torch.arange(nodes, device="card")

    def forward(self, x, edge_index):
        return self.conv(x if self.order is None else x[self.order], edge_index)[:, :2]


def test_a_users_model_is_checked_unless_it_is_tied_to_its_graph():
    data = small_data(NODES + 50)
    with pytest.warns(RuntimeWarning, match="triton back end is not checked, .* Own .*IndexError"):
        dnsd.train_model(Own(NODES + 50), data, epochs=1)
    kernels.faults["triton", "forward"] = torch.neg
    with pytest.warns(RuntimeWarning, match="differs from the reference.* Own with"):
        dnsd.train_model(Own(), data, epochs=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_part_is_small_symmetric_and_has_the_hub(seed):
    torch.manual_seed(seed)
    nodes = 2000
    ends = torch.randint(nodes, (2, 30_000))
    ends[0, :1500] = 77
    ends = torch.cat([ends, ends.flip(0)], 1).to("card")
    numbers = torch.arange(nodes, device="card")
    of_edges = {"edge_weight": ends[0].float(), "edge_type": ends[1]}
    whole = Inputs(numbers[:, None], dnsd.Graph(ends, nodes), ends, node_type=numbers, **of_edges)
    part = small_part(whole)
    assert len(part.x) == NODES and EDGES / 2 < part.graph.num_edges <= EDGES
    assert part.graph._known_symmetric() and part.edge_index[0].bincount().max() > 512
    assert part.node_type.equal(part.x[:, 0])
    original = part.node_type[part.edge_index]
    assert original[0].equal(part.edge_weight.long()) and original[1].equal(part.edge_type)


def test_a_rank_follows_another_that_has_found_a_fault():
    inputs = small_data().to("card")
    inputs = Inputs(inputs.x, dnsd.Graph(inputs.edge_index, 40), inputs.edge_index)
    of_the_others = iter([1, 0])
    ranks = types.SimpleNamespace(total=lambda own: own + next(of_the_others))
    task = types.SimpleNamespace(device=inputs.x.device, example=lambda: inputs, ranks=ranks)
    with pytest.warns(RuntimeWarning, match="on another rank.* goes on with hip"):
        kernel_check.check_kernels(small_model().to("card"), task)
    assert next(of_the_others, None) is None


def test_a_back_end_that_cannot_run_stops_only_a_model_that_needs_it():
    with dnsd.use_backend("cpp"):
        assert len(losses(small_model("mlp"), 1)) == 1
        with pytest.raises(RuntimeError, match="the cpp back end cannot run"):
            losses(small_model(), 1)
