"""`Cutoff`: why a trial among several may end before its own recipe would end it."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

HOPELESS, OUT_OF_TIME = "hopeless", "out of time"
# The shares of its epochs after which a trial may be dropped, each with the fewest epochs from
# which a trend is then read.
CHECKS = {1 / 8: 50, 1 / 4: 8, 3 / 8: 8, 1 / 2: 8}


class Rival(NamedTuple):
    """The best validation score of the trial that leads, and its lowest validation loss."""

    score: float
    loss: float


class Cutoff(NamedTuple):
    """
    Attributes:
        rival: the trial is dropped once it is unlikely to reach either of these.
        deadline: the `time.time()` by which it ends, though not before its first epoch.
    """

    rival: Rival | None = None
    deadline: float | None = None

    def next_check(self, done: int, epochs: int) -> int:
        """The next epoch after which the trainer must ask for a `reason`, whatever its speed."""
        return min((check for check in self._checks(epochs) if check > done), default=epochs)

    def reason(
        self, scores: Sequence[float], losses: Sequence[float], epochs: int, next_seconds: float
    ) -> str | None:
        """Why to end now, if at all.

        Args:
            scores: the validation score of each epoch so far.
            losses: and the validation loss.
            next_seconds: how long it will be until the trainer asks again.
        """
        if self.rival is not None and len(scores) in self._checks(epochs):
            lacks_the_score = _forecast(scores, epochs) < self.rival.score
            lacks_the_loss = _forecast([-loss for loss in losses], epochs) < -self.rival.loss
            if lacks_the_score and lacks_the_loss:
                return HOPELESS
        needed = 2 * next_seconds  # to go on, and as much again for the last scoring
        if self.deadline is not None and scores and time.time() + needed > self.deadline:
            return OUT_OF_TIME
        return None

    def _checks(self, epochs: int) -> list[int]:
        if self.rival is None:
            return []
        return [int(share * epochs) for share, fewest in CHECKS.items() if share * epochs >= fewest]


NO_CUTOFF = Cutoff()


def _forecast(values: Sequence[float], epochs: int) -> float:
    """The highest value in the end, if each doubling of the epochs gains what the last one did."""
    best = max(values)
    gain = best - max(values[: len(values) // 2])
    return best + gain * math.log2(epochs / len(values))
