"""An epoch reads nothing back from its device. tests/second_device/ replays epochs."""

import functools
import inspect
import mmap
import types
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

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


def test_the_recorder_calls_torch_as_it_is_declared(monkeypatch):
    names = "device stream current_stream graph graph_pool_handle set_sync_debug_mode"
    for name in (*names.split(), "get_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, mock.create_autospec(getattr(torch.cuda, name)))
    for name in ("Stream", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
    for manager in (torch.cuda.device, torch.cuda.graph):
        manager.return_value.__exit__.return_value = False
    recorder = capture.recorder_for(torch.device("cuda:1"))
    recorder.rehearse(lambda: None)
    with pytest.raises(capture.NotReplayed, match="waits"):
        recorder.rehearse(functools.partial(warnings.warn, "called a synchronizing CUDA operation"))
    assert len(recorder.record([lambda: None] * 3)) == torch.cuda.graph.call_count == 3
    assert capture.recorder_for(torch.device("cpu")) is None


def test_the_installed_torch_has_what_the_capture_relies_on():
    """Neither can be seen at work without a card."""
    source = inspect.getsource(torch.optim.Optimizer)
    assert '"_warned_capturable_if_run_uncaptured", False' in source
    assert make().optimizer._warned_capturable_if_run_uncaptured
    library = next((Path(torch.__file__).parent / "lib").glob("libtorch_cpu.*"))
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        assert text.find(b"The AccumulateGrad node's stream does not match") > 0
