"""Callbacks and TensorBoard never make the second device wait for the host."""

import pytest

from dnsd._training import trainer

from . import runtime
from .support import fitted

pytestmark = pytest.mark.filterwarnings("error:.*(not replayed|back end)")
EPOCHS = 30


@pytest.fixture(autouse=True)
def _looks_do_not_depend_on_the_clock(monkeypatch):
    monkeypatch.setattr(trainer, "READ_SECONDS", 1e9)


@pytest.mark.parametrize("capture", [True, False])
def test_they_add_no_wait_and_change_no_result(capture, tmp_path):
    pytest.importorskip("tensorboard")
    settings = {"epochs": EPOCHS, "capture": capture, "self_check": False}
    settings |= {"model": "gcn", "options": {"dropout": 0.3}}
    plain = fitted(**settings)
    waits, seen = list(runtime.waits), []
    runtime.waits.clear()
    watched = fitted(**settings, callbacks=[seen.append], tensorboard=tmp_path)
    assert waits and runtime.waits == waits
    assert [scores["train_loss"] for scores in seen] == plain._curves["train_loss"]
    assert watched._curves == plain._curves and watched.metrics["captured"] == capture


def test_a_callback_runs_once_the_next_replays_are_started(monkeypatch):
    """On a GPU, those run while the host is in the callback."""
    replay, waits_at_last_replay, is_busy = runtime.CUDAGraph.replay, [None], {}

    def noted_replay(graph):
        replay(graph)
        waits_at_last_replay[0] = len(runtime.waits)

    def callback(scores):
        is_busy[scores["epoch"]] = waits_at_last_replay[0] == len(runtime.waits)

    monkeypatch.setattr(runtime.CUDAGraph, "replay", noted_replay)
    fitted(model="gcn", epochs=EPOCHS, self_check=False, callbacks=[callback])
    # The looks are after epochs 1, 3, 19 and 30. The first precedes the capture.
    assert [epoch for epoch, busy in is_busy.items() if busy] == list(range(2, 20))
    assert list(is_busy) == list(range(1, EPOCHS + 1))
