"""Every Triton kernel compiles for gfx90a, gfx942, sm_80 and sm_90, and none spills."""

import re

import pytest

from .support import case, device_for, python


@pytest.mark.parametrize("flags", [case([], name="part"), case(["--all"], quick=False, name="all")])
def test_ahead_of_time(flags):
    device_for("triton")
    result = python("-m", "bench.registers", *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\d{3} kernels compiled, 0 spill", result.stdout)
