"""Which device a run takes."""

import torch

from .. import _gpus

Device = str | int | torch.device  # as a user names one


def default_device() -> torch.device:
    return torch.device(_gpus.KIND if _gpus.runtime().is_available() else "cpu")


def choose_device(name: Device | None) -> torch.device:
    """The device of that name, or the default one. Raises a ValueError if it cannot be used."""
    if name is None:
        return default_device()
    try:
        device = torch.device(name)
        if not _gpus.is_gpu(device):
            return torch.empty(0, device=device).device
        gpus = _gpus.runtime().device_count()
        if (device.index or 0) >= gpus:
            raise RuntimeError(f"torch sees {gpus} GPUs")
        # Whatever asks the current GPU would otherwise open a context on the first. This is not
        # undone later, since going back to the first would open that context too.
        if device.index is not None:
            _gpus.runtime().set_device(device)
        return device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {name} cannot be used: {str(error).splitlines()[0]}") from error
