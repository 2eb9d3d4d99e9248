"""Sweeps on real Ray clusters, on the loopback address and with usage reporting off."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import dnsd
from dnsd._sweep.cluster import PRIVATE, kept_off_the_network

from .support import children, listening, python, started, wait_for
from .sweeps import CONFIG, InProcess, stored, sweep, table, write_sweep
from .test_own_models import SOURCE
from .test_sweep import command_of

needs_ray = pytest.mark.skipif(
    sys.platform != "linux" or not importlib.util.find_spec("ray"), reason="needs Linux and Ray"
)


@pytest.fixture(autouse=True)
def workers_at_normal_priority(monkeypatch):
    """Ray gives its workers a niceness of 15, at which the tests beside these starve them."""
    monkeypatch.setenv("RAY_worker_niceness", "0")


@pytest.fixture
def config(tmp_path, monkeypatch, threads):
    """With a local sweep of it in `local`."""
    text = CONFIG.replace("epochs: 4", "epochs: 100").replace("seeds: 2", "seeds: 6")
    InProcess(monkeypatch)
    assert sweep(write_sweep(tmp_path, text), tmp_path / "local") == 0
    return tmp_path / "sweep.yaml"


def assert_like_local(out):
    for name in ("depths.csv", "report.csv"):
        assert table(out / name) == table(out.parent / "local" / name)
    assert stored(out).keys() == stored(out.parent / "local").keys()


@needs_ray
@pytest.mark.full
def test_two_nodes_with_a_killed_driver_and_a_killed_node(config, tmp_path):
    out = tmp_path / "ray"
    with started("-m", "tests.ray_nodes", stdin=subprocess.PIPE) as nodes:
        address = nodes.stdout.readline().strip()
        assert address.startswith("127.0.0.1:"), nodes.communicate()
        command = ("-m", "dnsd", "sweep", config, "--out", out, "--ray", address, "--quiet")
        with started(*command, **PRIVATE) as driver:
            wait_for(lambda: len(stored(out)) >= 2, driver)
            assert listening([driver.pid, *children(nodes.pid)]) == {"loopback"}
            driver.kill()
        before = stored(out)

        def busy():
            return sum(b"ray::_execute" in command_of(pid) for pid in children(nodes.pid))

        wait_for(lambda: not busy())
        with started(*command, **PRIVATE) as driver:
            wait_for(lambda: busy() == 2, driver)  # so the second node holds a run
            print(file=nodes.stdin, flush=True)
            assert nodes.stdout.readline() == "killed\n" and len(stored(out)) < 24
            error = driver.communicate(timeout=300)[1]
        assert driver.returncode == 0 and f"made {24 - len(before)} of 24 runs" in error, error
        nodes.communicate(timeout=60)
    assert stored(out).items() >= before.items()
    assert_like_local(out)


@needs_ray
@pytest.mark.slow
def test_a_cluster_of_its_own(config, tmp_path):
    command = ("-m", "dnsd", "sweep", config, "--out", tmp_path / "ray", "--ray", "local")
    with started(*command) as driver:
        wait_for(lambda: stored(tmp_path / "ray"), driver)
        assert listening([driver.pid, *children(driver.pid)]) == {"loopback"}
        (server, *_) = (pid for pid in children(driver.pid) if b"dashboard.py" in command_of(pid))
        assert b"\0http_proxy=http://127.0.0.1:" in Path(f"/proc/{server}/environ").read_bytes()
        error = driver.communicate(timeout=300)[1]
    assert driver.returncode == 0, error
    assert_like_local(tmp_path / "ray")
    refused = python(*command, "--cpus-per-run", 100_000, "--gpus-per-run", 0.25)
    assert "no node of the Ray cluster has 100000 CPUs and 0.25 GPUs" in refused.stderr


@needs_ray
@pytest.mark.full
def test_workers_train_a_users_own_model(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "net_for_ray.py").write_text(SOURCE)
    text = 'graphs: noisy.npz\nmodel: "net_for_ray.py:Mine"\nepochs: 5\nseeds: 2\n'
    config = write_sweep(tmp_path, text)
    InProcess(monkeypatch)
    assert sweep(config, tmp_path / "local") == 0
    done = python("-m", "dnsd", "sweep", config, "--out", tmp_path / "ray", "--ray", "local")
    assert "made 2 of 2 runs" in done.stderr
    assert_like_local(tmp_path / "ray")


@needs_ray
@pytest.mark.full
def test_a_time_budget_runs_on_ray_and_ends_on_time(tmp_path):
    write_sweep(tmp_path)
    flags = ("--minutes", 1, "--ray", "local", "--out", tmp_path / "run", "--json")
    done = python("-m", "dnsd", "train", tmp_path / "noisy.npz", *flags)
    metrics = json.loads(done.stdout)
    assert len(metrics["leaderboard"]) > 2 and 50 < metrics["seconds"] < 66
    assert len(dnsd.load_model(tmp_path / "run").predict(tmp_path / "noisy.npz").ids) == 40


def test_a_local_clusters_requests_go_to_a_closed_port(monkeypatch):
    requests = pytest.importorskip("requests")
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("no_proxy", "*")
    before = dict(os.environ)
    with kept_off_the_network():
        proxy = requests.utils.get_environ_proxies("http://metadata.invalid/")["http"]
        host, port = proxy.removeprefix("http://").split(":")
        assert host == "127.0.0.1"
        with socket.socket() as client:
            client.settimeout(1)
            assert client.connect_ex((host, int(port)))
    assert dict(os.environ) == before


def test_without_ray(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    for name, value in PRIVATE.items():
        monkeypatch.setenv(name, value)
    assert sweep(write_sweep(tmp_path), tmp_path / "out", "--ray", "local") == 1
    assert "--ray needs Ray" in capsys.readouterr().err
