"""One graph across real processes, on the loopback address only."""

import contextlib
import json
import os
import signal
import socket
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pytest
import torch

import dnsd
from dnsd._training import run_folder, stored_files

from .support import assert_same, case, children, listening, started, wait_for
from .test_cli import train, write_graph

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",  # torchrun's own would listen on every interface
    "OMP_NUM_THREADS": "1",
}


def torchrun(tmp_path, ranks, *arguments, command=None):
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    meeting += [f"--rdzv-endpoint={tmp_path / uuid.uuid4().hex}", f"--nproc-per-node={ranks}"]
    command = command or ["-m", "dnsd", "train", *arguments, "--device", "cpu", "--json"]
    return started("-m", "torch.distributed.run", *meeting, *command, **LOOPBACK)


def finished(job):
    with job as process:
        out, error = process.communicate(timeout=300)
    assert process.returncode == 0, error
    return json.loads(out)


@pytest.fixture
def graph(tmp_path):
    """Its edges go one way, and the last third of its nodes has no labels."""
    rng = np.random.default_rng(0)
    y, part = rng.integers(2, size=90), np.where(np.arange(90) < 60, rng.integers(3, size=90), 3)
    masks = {f"{s}_masks": np.stack([part == k, part == (k + 1) % 3]) for k, s in enumerate(SPLITS)}
    sources = rng.integers(90, size=400)
    edges = np.stack([sources, (sources + rng.integers(2, size=400)) % 90], axis=1)
    x = (y[:, None] + rng.normal(size=(90, 3))).astype(np.float32)
    return write_graph(tmp_path / "g.npz", node_features=x, node_labels=y, edges=edges, **masks)


SPLITS = ("train", "val", "test")
SMALL = ("--hidden", 6, "--stalks", 2, "--layers", 2)


@pytest.mark.parametrize("ranks", [2, case(3, tier="full")])
def test_loss_and_gradients_match_one_process(ranks, tmp_path):
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                started("-m", "tests.ranks_case", tmp_path / "store", rank, ranks, **LOOPBACK)
            )
            for rank in range(ranks)
        ]
        outputs = [process.communicate(timeout=300) for process in processes]
    report = "\n".join(out[-100:] + error[-2000:] for out, error in outputs)
    assert all(out.endswith("114 cases agree\n") for out, _ in outputs), report


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        case(3, "--directed --split all --metric roc_auc --class-weights", tier="slow"),
        case(2, "--model sheaf_general --directed --metric loss --seeds 2", tier="full"),
        case(2, "G3", tier="full"),
    ],
)
def test_torchrun_writes_an_ordinary_run(ranks, flags, graph, tmp_path, capsys):
    flags = [*([] if flags == "G3" else [graph]), *flags.split(), *SMALL, "--epochs", 6]
    kept = ("--out", tmp_path / "ranks", "--tensorboard", tmp_path / "logs")
    found = finished(torchrun(tmp_path, ranks, *flags, *kept))
    assert len(list(tmp_path.glob("logs/*/events.*"))) == len(found["runs"])  # by rank 0 alone
    alone = train(capsys, *flags, "--out", tmp_path / "alone")
    assert (found["ranks"], alone["ranks"]) == (ranks, 1)
    for name in ("test_accuracy", "test_roc_auc", "majority_accuracy", "nodes", "edges", "backend"):
        assert found[name] == pytest.approx(alone[name], abs=1e-3), name
    places = [tmp_path / "ranks", tmp_path / "alone"]
    runs, metrics = (
        [json.loads((p / f).read_text()) for p in places]
        for f in (run_folder.RUN, run_folder.METRICS)
    )
    assert runs[0] | {"threads": 0} == runs[1] | {"threads": 0}
    for name, curve in metrics[0]["curves"].items():
        assert curve == pytest.approx(metrics[1]["curves"][name], abs=1e-3), name
    assert_same(*(dnsd.load_model(place).state_dict().values() for place in places), 2e-3)


@pytest.mark.parametrize(
    "how",
    [
        case(signal.SIGKILL, name="dies", tier="full"),
        case(signal.SIGSTOP, name="hangs", tier="full"),
    ],
)
def test_a_lost_rank_ends_the_job_and_it_resumes(how, graph, tmp_path, request):
    flags = [graph, *SMALL, "--epochs", 120, "--patience", 0, "--option", "dropout=0.2"]
    kept = [*flags, "--timeout", 15, "--out", tmp_path / "run"]
    with torchrun(tmp_path, 2, *kept) as job:
        wait_for((tmp_path / "run" / run_folder.CHECKPOINT).exists, job)
        pids = children(job.pid)
        (second,) = (p for p in pids if b"\0RANK=1\0" in Path(f"/proc/{p}/environ").read_bytes())
        addresses = listening([job.pid, *pids])
        os.kill(second, how)
        lost = time.monotonic()
        error = job.communicate(timeout=200)[1]
    assert addresses == {"loopback"}
    assert job.returncode and time.monotonic() - lost < 15 + 30 + 30  # with slack for a busy CPU
    assert "dnsd: error: rank 0 " in error and "--resume goes on from the last checkpoint" in error
    done = len(
        stored_files.read_tensors(tmp_path / "run" / run_folder.CHECKPOINT)[1]["trainer"]["curves"][
            "lr"
        ]
    )
    assert 0 < done < 120

    assert finished(torchrun(tmp_path, 2, *kept, "--resume"))["epochs"] == 120
    if request.config.getoption("--full"):
        finished(torchrun(tmp_path, 2, *flags, "--out", tmp_path / "unbroken"))
        ours, theirs = (dnsd.load_model(tmp_path / n).state_dict() for n in ("run", "unbroken"))
        assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


STOPPED_AND_RESUMED = """
import os, sys, dnsd

def note(scores):
    epochs.append(scores["epoch"])
    if scores["epoch"] == 3:
        raise LookupError

epochs, flags = [], {"epochs": 5, "layers": 1, "device": "cpu", "out": sys.argv[2], "resume": True}
try:
    dnsd.fit(sys.argv[1], **flags, split=7)
except ValueError:
    try:
        dnsd.fit(sys.argv[1], **flags, callbacks=[note])
    except LookupError:
        dnsd.fit(sys.argv[1], **flags, callbacks=[note])
        sys.stdout.write(f"{os.environ['RANK']}: {epochs}\\n")
"""


@pytest.mark.full
def test_the_ranks_can_go_on_after_an_error_or_a_callbacks_stop(graph, tmp_path):
    (script := tmp_path / "script.py").write_text(STOPPED_AND_RESUMED)
    with torchrun(tmp_path, 2, command=[script, graph, tmp_path / "run"]) as job:
        out, error = job.communicate(timeout=300)
    assert sorted(out.splitlines()) == ["0: [1, 2, 3, 4, 5]", "1: [1, 2, 3, 4, 5]"], error


SEVERAL_RUNS = """
import os, time, dnsd

for run in range(4):
    time.sleep(0.5 * (run % 2 == int(os.environ["RANK"])))  # so the other finds its old address
    print(dnsd.fit("G1", epochs=1, layers=1, device="cpu", timeout=60).metrics["ranks"])
"""


@pytest.mark.full
def test_several_runs_in_a_store_that_outlives_them():
    """By default torchrun hosts the store. Here the test does, on the loopback address."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = torch.distributed.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    job = {"MASTER_ADDR": host, "MASTER_PORT": str(store.port), "WORLD_SIZE": "2", **LOOPBACK}
    job |= {"TORCHELASTIC_RUN_ID": "test", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    with (
        started("-c", SEVERAL_RUNS, RANK="0", **job) as first,
        started("-c", SEVERAL_RUNS, RANK="1", **job) as second,
    ):
        for process in (first, second):
            out, error = process.communicate(timeout=300)
            assert out.split() == ["2"] * 4, error


def test_a_share_needs_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        dnsd.distributed.GraphShare(torch.tensor([[0], [1]]), 2)
