"""A pytest plugin that sends each call of the C++ kernels to an aarch64 build of them, under QEMU.

.ci/arm builds server.cpp, and starts `pytest -p tests.emulated_arm` with the command that runs it
in DNSD_ARM_SERVER. The tests and torch's reference stay on the host, where they are quick. A call
takes along a copy of each storage that its problem points into, and copies them all back.
"""

import ctypes
import functools
import os
import shlex
import struct
import subprocess
from ctypes import c_bool, c_int64, c_void_p

import pytest
import torch

from dnsd._backends import cpp, problems

GROUP = problems.structure(
    "GroupProblem",
    (c_void_p, "keys others start other edge"),
    (c_bool, "is_int64"),
    (c_int64, "edges rows"),
)
KERNELS = {**problems.PROBLEMS, **problems.CPU_PROBLEMS, "group": GROUP}
del KERNELS["nsd_nodes"]  # only a GPU has it


def numbers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def with_length(data):
    return numbers(len(data)) + data


class EmulatedExtension:
    """In place of the module dnsd._cpu."""

    PROBLEM_BYTES = problems.CPU_PROBLEM_BYTES  # the server checks the size of each problem

    def __init__(self, command):
        self.command = command
        self.server = None
        self.storages = {}  # by the addresses that tensors have given out since the last call
        self.calls = dict.fromkeys(KERNELS, 0)
        for kernel in KERNELS.keys() - {"group"}:
            setattr(self, kernel, functools.partial(self.launch, kernel))

    def instruction_sets(self):
        return ["baseline"]

    def prefer_huge_pages(self, address, size):
        """Only a hint, and about the host's memory."""

    def group(self, **fields):
        self.call("group", bytes(GROUP(**fields)), is_double=False, threads=1)

    def launch(self, kernel, problem, instruction_set, is_double, parallel_for, threads):
        self.call(kernel, problem, is_double, threads)

    def call(self, kernel, problem, is_double, threads):
        arrays, pointers = self.find_arrays(kernel, problem)
        request = [with_length(kernel.encode()), with_length(problem), numbers(is_double, threads)]
        request += [numbers(len(arrays)), *(with_length(bytes(array)) for array in arrays)]
        request += [numbers(len(pointers)), *(numbers(*pointer) for pointer in pointers)]
        if self.server is None:
            pipe = subprocess.PIPE
            self.server = subprocess.Popen(self.command, stdin=pipe, stdout=pipe)
        self.server.stdin.write(b"".join(request))
        self.server.stdin.flush()
        for array in arrays:
            self.server.stdout.readinto(array)
        if not self.server.stdout.read(1):
            raise RuntimeError(f"the emulated {kernel} kernel ended with status {self.stop()}")
        self.storages.clear()
        self.calls[kernel] += 1

    def find_arrays(self, kernel, problem):
        """The memory that the problem points into, and each pointer as server.cpp reads it."""
        arrays, starts, pointers = [], [], []
        for field in problems.leaves(KERNELS[kernel]):
            if field.kind is not c_void_p:
                continue
            address = c_void_p.from_buffer_copy(problem, field.offset).value
            if address is None:
                continue
            storage = self.storages[address]
            start = storage.data_ptr()
            if start not in starts:
                starts.append(start)
                arrays.append((ctypes.c_char * storage.nbytes()).from_address(start))
            pointers.append((field.offset, starts.index(start), address - start))
        return arrays, pointers

    def stop(self):
        """Ends the server, and returns its exit status. The next call starts another."""
        server, self.server = self.server, None
        server.communicate()
        return server.returncode


def data_ptr(tensor):
    """`Tensor.data_ptr`, which also notes the storage: a problem holds no sizes of arrays."""
    address = torch._C.TensorBase.data_ptr(tensor)
    EXTENSION.storages[address] = tensor.untyped_storage()
    return address


EXTENSION = EmulatedExtension(shlex.split(os.environ["DNSD_ARM_SERVER"]))
cpp._extension = lambda: EXTENSION
torch.Tensor.data_ptr = data_ptr


def pytest_sessionfinish(session):
    """Fails a run that has left a kernel out."""
    if EXTENSION.server is not None:
        EXTENSION.stop()
    if not all(EXTENSION.calls.values()):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Emulated calls, of which none may be 0: {EXTENSION.calls}")
