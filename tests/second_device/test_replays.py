"""A replay gives what plain epochs give, and what it would get wrong is not replayed."""

import contextlib
import functools
import warnings

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch_geometric.nn import GCN

from dnsd._training import capture
from dnsd._training.progress import Progress
from dnsd._training.trainer import Trainer

from . import runtime
from .support import fitted, losses, small_data, small_model

pytestmark = pytest.mark.filterwarnings("error:.*(not replayed|back end)")


def not_replayed(cause):
    return pytest.warns(UserWarning, match=f"not replayed from a GPU graph: .*{cause}")


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "dnsd_diag", "patience": 3, "lr": 0.3},
        {"model": "sheaf_general", "options": {"dropout": 0.3}, "schedule": "cosine"},
        {"model": "gcn", "options": {"norm": "batch"}, "metric": "roc_auc"},
    ],
    ids=lambda settings: settings["model"],
)
def test_replayed_epochs_equal_plain_ones_and_the_checks_change_nothing(settings):
    plain = fitted(epochs=10, capture=False, self_check=False, **settings)
    for self_check in (True, False):
        replayed = fitted(epochs=10, self_check=self_check, **settings)
        assert replayed.metrics["captured"] and not plain.metrics["captured"]
        assert str(replayed._curves) == str(plain._curves)
        for ours, theirs in zip(replayed.parameters(), plain.parameters(), strict=True):
            assert ours.equal(theirs)


def test_a_hook_runs_in_every_epoch():
    def run(**options):
        model, calls = small_model(), []
        model.lin_in.register_forward_hook(lambda *given: calls.append(1) or given[2] / len(calls))
        return losses(model, epochs=12, **options), len(calls)

    with not_replayed("skip a hook on lin_in"):
        found = run()
    assert found == run(capture=False, self_check=False) and found[1] > 24


class OwnNorm(nn.LayerNorm):
    pass


def nothing(*given):
    pass


def replace(owner, name, value):
    setattr(owner, name, value)


# Each changes a model. It may give a context, in which the change holds.
USERS_PYTHON = {
    "a hook on the model": lambda m: m.register_forward_pre_hook(nothing),
    "a hook on convs.0": lambda m: m.convs[0].register_full_backward_hook(nothing),
    "a hook on convs.1": lambda m: m.convs[1].register_state_dict_pre_hook(nothing),
    "a hook on lin_in.weight": lambda m: m.lin_in.weight.register_hook(nothing),
    "a hook on lin_in.bias": lambda m: m.lin_in.bias.register_post_accumulate_grad_hook(nothing),
    "a global hook": lambda m: register_module_forward_hook(nothing),
    "a global": lambda m: register_optimizer_step_post_hook(nothing),
    "saved tensors": lambda m: torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach),
    "a dispatch mode": lambda m: torch.utils._python_dispatch.BaseTorchDispatchMode(),
    r"of lin_in.1 \(OwnNorm": lambda m: replace(
        m, "lin_in", nn.Sequential(m.lin_in, OwnNorm(4, device="card"))
    ),
    r"of lin_in \(Linear": lambda m: replace(m.lin_in, "forward", m.lin_in.forward),
    "the function act of convs.0": lambda m: replace(m.convs[0], "act", functools.partial(nothing)),
}


@pytest.mark.parametrize("cause", USERS_PYTHON)
def test_a_users_python_is_never_skipped(cause):
    model = small_model().to("card")
    with USERS_PYTHON[cause](model) or contextlib.nullcontext(), not_replayed(cause):
        assert len(losses(model, epochs=3, self_check=False)) == 3


def test_a_model_of_ones_own_and_torchs_parts_in_ours():
    with not_replayed("this model's own Python"):
        losses(GCN(4, 4, 2, 2))
    model = small_model()
    model.lin_in = nn.Sequential(model.lin_in, nn.LayerNorm(4))
    assert fitted(model=model).metrics["captured"]


def test_an_output_that_is_still_held():
    model, data = small_model().to("card"), small_data().to("card")
    held = [model(data.x, data.edge_index)]
    with not_replayed("an earlier output of the model is still held"):
        losses(model)
    held[0] = held[0].detach()
    losses(model)
    held += [model(data.x, data.edge_index), held]  # now only garbage holds it
    del held
    losses(model)


def in_each_epoch(monkeypatch, act):
    start = Progress.start_epoch
    monkeypatch.setattr(Progress, "start_epoch", lambda self: start(self) or act(self))


def test_the_rehearsal_hears_torchs_warning_and_passes_others_on(monkeypatch):
    def warn(progress):
        if runtime.get_sync_debug_mode():
            warnings.warn("The AccumulateGrad node's stream does not match", stacklevel=1)
            warnings.warn("something else", FutureWarning, stacklevel=1)

    in_each_epoch(monkeypatch, warn)
    with not_replayed("an earlier output") as caught:
        losses(small_model())
    assert [each.category for each in caught].count(FutureWarning) >= 1


def test_a_wait_is_found_before_the_capture(monkeypatch):
    in_each_epoch(monkeypatch, lambda progress: progress.state.lr.item())
    with not_replayed("waits for the host"):
        assert losses(small_model()) == losses(small_model(), capture=False)


@pytest.mark.parametrize("version", ["2.11.0", "2.12.1+rocm7.2", "2.13.0", "2.14.1"])
def test_a_capture_that_breaks(version, monkeypatch):
    in_each_epoch(monkeypatch, lambda own: runtime.recording and own.state.lr.item() and None)
    monkeypatch.setattr(capture.torch, "__version__", torch.torch_version.TorchVersion(version))
    if version < "2.13":
        with pytest.raises(RuntimeError, match=r"not permitted.* cannot go on.* --no-capture"):
            losses(small_model())
        return
    with not_replayed("not permitted"):
        found = losses(small_model(dropout=0.5))
    assert found == losses(small_model(dropout=0.5), capture=False)


def test_lack_of_memory_in_a_capture_breaks_nothing(monkeypatch):
    def run_out(progress):
        if runtime.recording:
            raise torch.OutOfMemoryError("out of memory\nand advice")

    in_each_epoch(monkeypatch, run_out)
    monkeypatch.setattr(capture.torch, "__version__", torch.torch_version.TorchVersion("2.11.0"))
    with not_replayed("out of memory$"):
        assert losses(small_model()) == losses(small_model(), capture=False)


@pytest.mark.parametrize("version", ["6.4.43484", "7.0.51831-a3e329ad8", "7.1.25424"])
def test_rocm(version, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", version)
    is_faulty = version.startswith("7.0")
    with not_replayed("ROCm 7.0") if is_faulty else contextlib.nullcontext():
        assert fitted().metrics["captured"] != is_faulty


def plant_a_wrong_replay(monkeypatch, graph, spoil):
    """`spoil` changes the list of steps in the trainer's graph of that number."""
    record = capture.Recorder.record

    def spoiled(recorder, works):
        replays = record(recorder, works)
        spoil(replays[graph].__self__.steps)
        return replays

    monkeypatch.setattr(capture.Recorder, "record", spoiled)


@pytest.mark.parametrize("graph", range(3))
@pytest.mark.parametrize("spoil", [list.clear, list.pop], ids=["all", "the last step"])
def test_a_wrong_replay_is_caught_and_leaves_no_trace(graph, spoil, monkeypatch):
    right = losses(small_model(dropout=0.2), capture=False)
    plant_a_wrong_replay(monkeypatch, graph, spoil)
    with pytest.warns(RuntimeWarning, match="the first replay gave other .* than plain epochs did"):
        assert losses(small_model(dropout=0.2)) == right


def test_without_the_check_a_wrong_replay_goes_through(monkeypatch):
    right = losses(small_model(), capture=False)
    plant_a_wrong_replay(monkeypatch, 0, list.pop)
    assert losses(small_model(), self_check=False) != right


def test_an_interruption_of_the_check_keeps_the_plain_epochs(monkeypatch):
    def interrupt(graph):
        raise KeyboardInterrupt

    seen, read = [], Trainer._read
    monkeypatch.setattr(runtime.CUDAGraph, "replay", interrupt)
    monkeypatch.setattr(Trainer, "_read", lambda own: read(own) or seen.append(own))
    with pytest.raises(KeyboardInterrupt):
        losses(small_model())
    assert seen[-1].curves["train_loss"] == losses(small_model(), 3, capture=False)
