"""Every Triton kernel compiles for gfx90a, gfx942, sm_80 and sm_90, and none spills."""

import re

import pytest
import torch

from dnsd._backends.triton_launch import specialisation

from .support import case, device_for, python


@pytest.mark.parametrize(
    "flags", [case([], tier="slow", name="part"), case(["--all"], tier="full", name="all")]
)
def test_ahead_of_time(flags):
    device_for("triton")
    result = python("-m", "bench.registers", *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\d{3} kernels compiled, 0 spill", result.stdout)


def test_a_compiled_kernel_is_reused_only_for_arrays_like_its_first():
    small, large = torch.empty(8), torch.empty(2**29)  # 2 GiB that are never touched
    arrays = (None, small, small.half(), small[1:], large)
    assert len(set(specialisation(arrays, amd=True))) == 5
    assert specialisation((small,), amd=False) == specialisation((large,), amd=False)
