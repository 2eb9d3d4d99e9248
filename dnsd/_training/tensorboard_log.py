"""`TensorBoardLog`: writes a run's epochs for TensorBoard, with a folder for each trial."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from .._data.options import Location
from .._ranks.launch import under_torchrun

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_LOGS_OF_A_RUN = "*seed*-split*/events.out.tfevents.*"


class TensorBoardLog:
    """It makes the folder at once, so that no run trains before it fails. Only rank 0 writes.

    Args:
        reuse: the folder may already hold the logs of a run.
    """

    def __init__(self, folder: Location, reuse: bool) -> None:
        if not isinstance(folder, (str, os.PathLike)):
            raise TypeError(f"tensorboard must be the path of a folder, not {folder!r}")
        if "://" in str(folder) or not str(folder):
            raise ValueError(f"--tensorboard must be a folder on this machine, not {folder!r}")
        self._writer_class = _writer_class()
        self._folder = Path(folder)
        self._is_writing_rank = not under_torchrun() or os.environ["RANK"] == "0"
        self._writer: SummaryWriter | None = None
        self._trial: str | None = None  # whose writer is open
        if self._is_writing_rank:
            _prepare(self._folder, reuse)

    def write(self, trial: str, epoch: int, numbers: Mapping[str, float]) -> None:
        """Logs an epoch's numbers. A trial's epochs must come in order."""
        if not self._is_writing_rank:
            return
        if self._writer is None or trial != self._trial:
            self.close()
            # TensorBoard then hides what a replaced run has logged there from this epoch on.
            self._writer = self._writer_class(str(self._folder / trial), purge_step=epoch)
            self._trial = trial
        for name, value in numbers.items():
            self._writer.add_scalar(name, value, epoch)

    def flush(self) -> None:
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None


def _writer_class() -> type[SummaryWriter]:
    """torch's writer, which needs an optional dependency."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise RuntimeError(
            f"--tensorboard needs TensorBoard: pip install tensorboard ({error})"
        ) from error
    return SummaryWriter


def _prepare(folder: Path, reuse: bool) -> None:
    """Makes the folder, or raises if this run cannot log there."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"--tensorboard must be a folder, but {folder} is a file")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"--tensorboard {folder} cannot be made: {error.strerror}") from error
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"--tensorboard {folder} cannot be written to")
    if not reuse and any(folder.glob(_LOGS_OF_A_RUN)):
        raise FileExistsError(
            f"{folder} holds the logs of a run; give --tensorboard a folder for each run, "
            "or add --resume or --overwrite"
        )
