"""Which device a run takes."""

import torch

Device = str | int | torch.device  # as a user names one


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def choose_device(name: Device | None) -> torch.device:
    """The device of that name, or the default one. Raises a ValueError if it cannot be used."""
    if name is None:
        return default_device()
    try:
        device = torch.device(name)
        if device.type != "cuda":
            return torch.empty(0, device=device).device
        gpus = torch.cuda.device_count()
        if (device.index or 0) >= gpus:
            raise RuntimeError(f"torch sees {gpus} GPUs")
        # Whatever asks the current GPU would otherwise open a context on the first. This is not
        # undone later, since going back to the first would open that context too.
        if device.index is not None:
            torch.cuda.set_device(device)
        return device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {name} cannot be used: {str(error).splitlines()[0]}") from error
