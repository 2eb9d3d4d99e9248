"""What several test files share."""

import array
import contextlib
import ipaddress
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import dnsd
from dnsd._backends import choice, cpp

from . import stand_in

ROOT = Path(__file__).resolve().parents[1]
HAS_GPU = torch.cuda.is_available()
INSTRUCTION_SETS = [] if cpp.missing() else cpp._extension().instruction_sets()
# Without a GPU, test_hip.py runs the hip cases in a pytest of its own.
HIP = ["hip"] if HAS_GPU or stand_in.ACTIVE else []


def device_for(backend):
    """Where that back end runs here. Skips the test if it cannot, but CI needs cpp and triton."""
    if backend in ("reference", "auto"):
        return "cpu"
    device = "cuda" if HAS_GPU and backend != "cpp" else "cpu"
    reason = choice.BACKENDS[backend].why_not(device)
    if reason and os.environ.get("CI") and backend != "hip":
        pytest.fail(f"CI needs the {backend} back end: {reason}")
    if reason:
        pytest.skip(reason)
    return device


def case(*values, tier=None, name=None):
    """`tier` is "slow" or "full"; see conftest.py."""
    return pytest.param(*values, marks=[getattr(pytest.mark, tier)] if tier else [], id=name)


def with_others_in_full(names, *in_ci):
    """A case for each name, of which only those few run without --full."""
    assert set(in_ci) <= set(names)
    return [case(name, tier=None if name in in_ci else "full") for name in names]


def data_file(name):
    folder = os.environ.get("DNSD_DATA")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"set DNSD_DATA to a folder with {name}")
    return Path(folder, name)


def python(*arguments, cwd=ROOT, **environment):
    """Runs a fresh interpreter, outside Triton's."""
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=env | environment, capture_output=True, text=True)


def odd_graph(name, hub=2500):
    """(edge_index, nodes). The hub's edges span several of the kernels' blocks, both ways."""
    generator = torch.Generator().manual_seed(1)

    def some(nodes, edges):
        return torch.randint(nodes, (2, edges), generator=generator)

    if name == "hub":
        into, out_of = some(6, hub), some(6, hub)
        into[0], out_of[1] = 2, 4
        return torch.cat([some(6, 5), into, out_of], dim=1), 7
    return {
        "no nodes": (some(1, 0), 0),
        "no edges": (some(1, 0), 3),
        "isolated": (some(3, 6) * 2 + 1, 8),
        "loops": (torch.tensor([[0, 1, 1, 2], [0, 1, 1, 0]]), 3),
        "repeats": (some(4, 3).repeat(1, 5), 4),
        "random": (some(9, 40), 9),
    }[name]


ODD_GRAPHS = ["no nodes", "no edges", "isolated", "loops", "repeats", "hub"]


def randomise(module, spread=0.3):
    """Start values hide mistakes: eps and the gate are zero, and the norm is the identity."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(spread * torch.randn_like(parameter))
    return module


def output_and_gradients(function, inputs, backend, parameters=()):
    """On `backend`, which must be the one that ran; None is for a function in plain torch. The
    cotangent depends on the shape alone."""
    leaves = [value.detach().requires_grad_() for value in inputs]
    with dnsd.use_backend(backend) as ran:
        out = function(*leaves)
    if backend is not None:
        assert ran == {choice.fastest(out.device.type)[0] if backend == "auto" else backend}
    cotangent = torch.randn(out.shape, generator=torch.Generator().manual_seed(7))
    wanted = [*leaves, *(p for p in parameters if p.requires_grad)]
    grads = torch.autograd.grad(out, wanted, cotangent.to(out), materialize_grads=True)
    return [out.detach(), *grads]


def saved_numbers(function, *inputs):
    """The floating-point numbers that autograd keeps for the backward pass, each once."""
    sizes = {}

    def keep(tensor):
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = tensor.is_floating_point() * storage.size() // tensor.itemsize
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        function(*inputs)
    return sum(sizes.values())


def assert_same(found, expected, tolerance=None, floor=0):
    """Each tensor to within rounding, measured against its own largest entry. Where that is zero
    only because terms cancel, `floor` is the size of those terms."""
    pairs = list(zip(found, expected, strict=True))
    assert pairs
    for position, (ours, theirs) in enumerate(pairs):
        bound = tolerance or (1e-10 if ours.dtype == torch.float64 else 2e-4)
        sizes = theirs.detach().nan_to_num(0, 0, 0).abs()
        size = max(float(sizes.max()) if theirs.numel() else 0, floor)
        torch.testing.assert_close(
            ours.cpu().double(),
            theirs.cpu().double(),
            rtol=0,
            atol=bound * size,
            equal_nan=bool(theirs.isnan().any()),
            msg=lambda text, position=position: f"tensor {position}: {text}",
        )


@contextlib.contextmanager
def started(*arguments, stdin=None, **environment):
    """A fresh interpreter, which does not outlive the block, and nor do its children."""
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, **pipes) as process:
        try:
            yield process
        finally:
            for pid in [*children(process.pid), process.pid] if process.poll() is None else ():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def wait_for(condition, process=None, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def children(pid):
    """And theirs. Linux only, like `listening`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(path.read_text().rsplit(")", 1)[1].split()[1]) == pid:
                found += [int(path.parent.name), *children(int(path.parent.name))]
    return found


def listening(pids):
    """The addresses on which those processes accept TCP connections."""
    sockets, found = set(), set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    sockets.add(os.readlink(link))
    for table in Path("/proc/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in sockets:
                words = array.array("I", bytes.fromhex(fields[1].split(":")[0]))
                words.byteswap()
                address = ipaddress.ip_address(words.tobytes())
                address = getattr(address, "ipv4_mapped", None) or address
                found.add("loopback" if address.is_loopback else str(address))
    return found
