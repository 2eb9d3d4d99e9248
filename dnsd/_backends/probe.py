"""Finds out whether a GPU back end can launch at all."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

import torch


class TooEarly(RuntimeError):
    """It says nothing about the back end, so it must not be remembered."""


def launch_smallest(inverse_root: Callable[..., Any]) -> None:
    """On a thread of its own, where no tracer or fake tensors of the caller's apply."""
    if torch.cuda.is_current_stream_capturing():
        raise TooEarly("run one step of dnsd before capturing it in a CUDA or HIP graph")
    device = torch.device("cuda", torch.cuda.current_device())

    def launch() -> None:
        inverse_root(torch.zeros(1, 1, 1, dtype=torch.float32, device=device), None)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(launch).result()
