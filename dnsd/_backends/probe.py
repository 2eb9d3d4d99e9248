"""Finds out whether a GPU back end can launch at all."""

import concurrent.futures
from collections.abc import Callable

import torch


def on_card(broken: Callable[[torch.device], str | None], name: str) -> str | None:
    """What `broken` says of the named GPU. A name without a number means the current one."""
    if not torch.cuda.is_available():
        return "torch sees no GPU"
    index = torch.device(name).index
    return broken(torch.device("cuda", torch.cuda.current_device() if index is None else index))


def launch_smallest(
    inverse_root: Callable[[torch.Tensor], object], device: torch.device
) -> BaseException | None:
    """Launches the smallest kernel, and returns what went wrong, if anything.

    An error that says nothing about the back end is raised instead, so that it is not remembered.
    The launch is on a thread of its own, which the caller's tracers do not reach.
    """

    def launch() -> None:
        torch.cuda.set_device(device)  # a new thread starts on the first GPU
        inverse_root(torch.zeros(1, 1, 1, dtype=torch.float32, device=device))

    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("run one step of dnsd before capturing it in a CUDA or HIP graph")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        launched = pool.submit(launch)
    if isinstance(error := launched.exception(), torch.OutOfMemoryError):
        raise error
    return error
