"""Runs the tests in tests/second_device/, in processes that have that device."""

import re

import pytest

from . import second_device
from .support import python

# Each with the fewest tests that must pass. They take about equally long.
PARTS = {
    ("device", "models", "replays"): 70,
    ("self_check", "tasks", "commands", "monitoring"): 38,
}


@pytest.mark.slow
@pytest.mark.skipif(second_device.ACTIVE, reason="this is the run that it starts")
@pytest.mark.parametrize("names", PARTS, ids="+".join)
def test_on_the_second_device(names, request):
    files = [f"tests/second_device/test_{name}.py" for name in names]
    tier = "--full" if request.config.getoption("--full") else "--slow"
    command = ("-m", "pytest", "-qx", "-p", "no:cacheprovider", tier, *files)
    done = python(*command, DNSD_SECOND_DEVICE="1", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= PARTS[names], done.stdout
