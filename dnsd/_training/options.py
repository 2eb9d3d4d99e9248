"""`TrainingOptions`: the optimiser's settings, its schedule, and when training stops."""

import dataclasses
import math

from .._checks import check_count

NUMBERS = ("lr", "weight_decay", "clip", "sheaf_decay")


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    """The defaults are the DNSD paper's. A run folder stores these fields by name."""

    lr: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 500
    use_scheduler: bool = True  # the rate falls when the validation score stalls
    scheduler_patience: int = 20
    scheduler_factor: float = 0.5
    early_stopping_patience: int | None = 100
    cosine: bool = False  # the rate rises over the first epochs, then falls to 0 as a cosine
    clip: float = 1.0  # the gradient's largest norm; 0 for no limit
    sheaf_decay: float | None = None  # the weight decay of the sheaf's parts, if it is another

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs, least=0)
        check_count("scheduler_patience", self.scheduler_patience, least=0)
        if self.early_stopping_patience is not None:
            check_count("early_stopping_patience", self.early_stopping_patience)
        if self.use_scheduler and not self.scheduler_factor < 1:
            raise ValueError(f"scheduler_factor must be below 1, not {self.scheduler_factor}")
        for name in NUMBERS:
            value = getattr(self, name)
            if value is not None and not 0 <= value < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {value}")

    @property
    def schedule(self) -> str:
        """The value of --schedule."""
        if self.cosine:
            return "cosine"
        return "plateau" if self.use_scheduler else "constant"
