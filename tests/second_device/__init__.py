"""A second device, "card", which stands in for a GPU. It is a torch back end in Python.

As a GPU does, it refuses to mix with CPU tensors, has a generator of its own, and records and
replays graphs. It lists each wait for the host, and each sum that a GPU would make in any order.

It cannot be taken out of a process again. So tests/test_second_device.py runs the tests in this
folder in a pytest of their own, where DNSD_SECOND_DEVICE is set.
"""

import os

ACTIVE = "DNSD_SECOND_DEVICE" in os.environ


def plug_in():
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    from dnsd import _gpus, ops, zoo  # noqa: F401 (they define the operators)
    from dnsd._sweep import local

    from . import dispatch, kernels, memory, runtime

    _setup_privateuseone_for_python_backend(memory.KIND, runtime)
    dispatch.register()
    kernels.plug_in()
    _gpus.KIND = memory.KIND
    local._serve = _serve


def _serve(*given):
    """A sweep's worker, which has the device too."""
    from dnsd._sweep.local import _serve as serve

    plug_in()
    serve(*given)
