import itertools
import os

import pytest
import torch

from dnsd._backends import cpp

from . import second_device, stand_in
from .layers import LAYERS, make
from .support import INSTRUCTION_SETS

# Without a GPU the Triton kernels run in its interpreter, which must be asked for before import.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ.pop("DNSD_BACKEND", None)
if stand_in.ACTIVE:
    stand_in.plug_in()
if second_device.ACTIVE:
    second_device.plug_in()
else:
    collect_ignore = ["second_device"]
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--full", action="store_true", help="also those, and the whole of each matrix")


def pytest_collection_modifyitems(config, items):
    left_out = {"slow", "full"} - ({"slow"} if config.getoption("--slow") else set())
    if not config.getoption("--full"):
        skips = [any(item.get_closest_marker(tier) for tier in left_out) for item in items]
        config.hook.pytest_deselected(items=list(itertools.compress(items, skips)))
        items[:] = [item for item, skip in zip(items, skips, strict=True) if not skip]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """`torch.set_num_threads`, undone after the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    """The C++ back end runs each one that this processor has."""
    monkeypatch.setattr(cpp, "instruction_set", lambda: request.param)


@pytest.fixture(params=LAYERS)
def layer(request):
    return make(request.param)
