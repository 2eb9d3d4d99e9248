"""Finds out whether a GPU back end can launch at all."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

import torch


def launch_smallest(inverse_root: Callable[..., Any]) -> BaseException | None:
    """What went wrong, if anything. What says nothing about the back end is raised instead, so that
    it is not remembered. It runs on a thread that the caller's tracers do not reach."""
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError("run one step of dnsd before capturing it in a CUDA or HIP graph")
    device = torch.device("cuda", torch.cuda.current_device())
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        launch = pool.submit(lambda: inverse_root(torch.zeros(1, 1, 1, device=device).float()))
    if isinstance(error := launch.exception(), torch.OutOfMemoryError):
        raise error
    return error
