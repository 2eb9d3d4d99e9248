"""An epoch reads nothing back from its device, and a recording of it gives the same run."""

import copy
import functools
import types
import warnings
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch_geometric.nn import GCN

from dnsd._nn.plan import NamedPlan
from dnsd._tasks.labelled_graph import LabelledGraph
from dnsd._tasks.nodes import Nodes
from dnsd._tasks.table import TASKS
from dnsd._tasks.task import Goal
from dnsd._training import capture, trainer
from dnsd._training.options import TrainingOptions
from dnsd._training.trainer import Trainer

from .layers import simple_graph

GOALS = [(task, metric) for task, kind in TASKS.items() for metric in kind.objective.METRICS]
WAITING = ("_local_scalar_dense", "nonzero", "unique", "bincount", "masked_select", "equal")


def make(task="classification", metric="accuracy", name="dnsd_diag", options=None, **plan):
    torch.manual_seed(0)
    x, part = torch.randn(40, 4), torch.arange(40) % 3
    y = {"classification": (x[:, 0] > 0).long(), "regression": x[:, :2]}.get(task, x[:, :2] > 0)
    masks = {f"{split}_mask": part == k for k, split in enumerate(("train", "val", "test"))}
    data = types.SimpleNamespace(x=x, y=y, edge_index=simple_graph(40, 60), **masks)
    goal = Goal(TASKS[task].objective, metric, class_weights=task != "regression")
    nodes = Nodes(LabelledGraph.of(data, x.device, goal.objective), goal)
    model = NamedPlan(name, 4, 2, 2, options or {})
    network = model.network(nodes.shape)
    one_pass = not model.differs_in_training(network)
    return Trainer(network, nodes, TrainingOptions(**plan), one_pass, True)


class Reads(TorchDispatchMode):
    """Lists the ops for which a GPU would wait, and what leaves a tensor by other ways."""

    def __init__(self):
        super().__init__()
        self.seen = seen = []

        class Copies(TorchFunctionMode):
            def __torch_function__(self, function, kinds, given=(), named=None):
                if function.__name__ in ("tolist", "numpy", "cpu", "tensor", "new_tensor"):
                    seen.append(function.__name__)
                return function(*given, **named or {})

        self.copies = Copies()

    def __torch_dispatch__(self, op, kinds, given=(), named=None):
        is_masked = "index." in str(op) and any(
            k is not None and k.dtype == torch.bool for k in given[1]
        )
        if is_masked or any(word in str(op) for word in WAITING):
            self.seen.append(str(op))
        return op(*given, **named or {})


@pytest.mark.parametrize(("task", "metric"), [goal for goal in GOALS if goal[0] != "link"])
def test_an_epoch_reads_nothing(task, metric):
    own = make(
        task,
        metric,
        "sheaf_general" if metric == "loss" else "dnsd_diag",
        cosine=task == "regression",
    )
    own.run_epochs(1)
    with Reads() as reads, reads.copies:
        own.run_epochs(3)
        assert reads.seen == []
        own._read()
    assert reads.seen == ["tolist"] and own.epoch == 4


def test_scores_are_read_rarely_and_training_stops_at_the_same_epoch(monkeypatch):
    def run(seconds):
        monkeypatch.setattr(trainer, "READ_SECONDS", seconds)
        own, looks = make(epochs=300, scheduler_patience=3, early_stopping_patience=70), []
        own.run(False, looks.append)
        return own.curves, own.model.state_dict(), len(looks)

    (curves, weights, looks), (every, same, epochs) = run(1e9), run(0)
    assert curves == every and looks < epochs / 10 and 70 < epochs < 300
    torch.testing.assert_close(weights, same, rtol=0, atol=0)

    optimizer = torch.optim.SGD([torch.zeros(1)], 0.01)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, 3, threshold=0)
    for rate, score in zip(curves["lr"], curves["val_acc"], strict=True):
        assert rate == optimizer.param_groups[0]["lr"]
        schedule.step(score)


class Tape(TorchDispatchMode):
    """As a GPU's graph does, it repeats the same ops on the same memory, without their Python."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, kinds, given=(), named=None):
        if any(word in str(op) for word in WAITING):
            raise RuntimeError("operation not permitted when stream is capturing")
        out = op(*given, **named or {})
        self.ops.append((op, given, named or {}, out))
        return out

    @torch.no_grad()
    def replay(self):
        for op, given, named, out in self.ops:
            if not op.is_view:
                for old, new in zip(
                    tree_leaves(out), tree_leaves(op(*given, **named)), strict=True
                ):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.copy_(new)


def taped(own, waits=None):
    """A recording does no work, so the tape's is undone."""

    def record(works):
        moments = [part for state in own.optimizer.state.values() for part in state.values()]
        progress = own._progress
        state = [*own.model.state_dict().values(), *moments, progress._numbers, progress._rows]
        state += progress._best.values()
        before, generator, tapes = copy.deepcopy(state), torch.get_rng_state(), []
        try:
            for work in works:
                with Tape() as tape:
                    work()
                tapes.append(tape.replay)
        finally:
            torch._foreach_copy_(state, before)
            torch.set_rng_state(generator)
        return tapes

    own._recorder = types.SimpleNamespace(rehearse=lambda work: work() or waits, record=record)
    return own


@pytest.mark.parametrize(
    ("goal", "name", "options", "plan"),
    [
        (GOALS[0], "dnsd_diag", {}, {"scheduler_patience": 2, "early_stopping_patience": 12}),
        (GOALS[1], "sheaf_general", {"dropout": 0.3}, {"cosine": True, "use_scheduler": False}),
        (("regression", "r2"), "sheaf_diagonal", {}, {}),
    ],
)
def test_replayed_epochs_equal_plain_ones(goal, name, options, plan, monkeypatch):
    monkeypatch.setattr("dnsd._ops.dropout.needs_dispatcher", lambda tensors: True)  # as on a GPU
    plain = make(*goal, name, options, epochs=25, **plan)
    plain.run(False)
    replayed = taped(make(*goal, name, options, epochs=25, **plan))
    replayed.run(False)
    assert replayed.is_captured and replayed.curves == plain.curves
    torch.testing.assert_close(
        replayed.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize("cause", ["waits for the host", "not permitted", "own Python", "batches"])
def test_what_cannot_be_captured_says_so_and_trains(cause):
    own = make(epochs=5)
    if cause == "own Python":
        own = Trainer(GCN(4, 4, 2, 2), own.task, own.options, False, True)
    elif cause == "not permitted":
        own.model.register_forward_hook(lambda *given: given[-1].sum().item() and None)
    own.task.varies = cause if cause == "batches" else None
    with pytest.warns(UserWarning, match=f"not replayed from a GPU graph: .*{cause}"):
        taped(own, cause if "waits" in cause else None).run(False)
    assert own.epoch == 5 and not own.is_captured


def test_the_recorder_calls_torch_as_it_is_declared(monkeypatch):
    names = "device stream current_stream graph graph_pool_handle set_sync_debug_mode"
    for name in (*names.split(), "get_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, mock.create_autospec(getattr(torch.cuda, name)))
    for name in ("Stream", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
    for manager in (torch.cuda.device, torch.cuda.graph):
        manager.return_value.__exit__.return_value = False
    recorder = capture.recorder_for(torch.device("cuda:1"))
    waiting = functools.partial(warnings.warn, "called a synchronizing CUDA operation")
    assert recorder.rehearse(lambda: None) is None and "waits" in recorder.rehearse(waiting)
    assert len(recorder.record([lambda: None] * 3)) == torch.cuda.graph.call_count == 3
    assert capture.recorder_for(torch.device("cpu")) is None
