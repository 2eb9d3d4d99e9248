import pytest

from dnsd._backends import choice
from dnsd._training import kernel_check

from . import kernels, runtime


@pytest.fixture(autouse=True)
def _as_in_a_new_process():
    for left in (runtime.waits, runtime.unordered_sums, kernels.faults, kernels.launched):
        left.clear()
    for known in (kernel_check._passed, choice._rejected, choice._warned):
        known.clear()
