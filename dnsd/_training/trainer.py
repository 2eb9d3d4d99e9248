"""Epochs, the schedule, early stopping and snapshots. The trainer knows no task in particular."""

import math
import time
import warnings
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import _gpus
from .._json import JsonObject
from .._nn.draws import bayesian_parts
from .._parts import belongs_to
from .._progress import progress_bar
from .._tasks.task import Task
from .capture import NotReplayed, Recorder, recorder_for
from .curves import Curves
from .cutoff import NO_CUTOFF, Cutoff
from .obstacles import obstacle_to_replays
from .options import TrainingOptions
from .progress import MOST_UNREAD, Progress
from .replays import REHEARSED_EPOCHS, Epochs, State, WrongReplay, rehearse_and_record
from .stored_files import Tensors, prefixed, unprefixed

READ_SECONDS = 0.5  # between two looks at the scores
KL_EPOCHS = 100  # over which a KL term's weight rises; or half of all, if that is fewer

Watcher = Callable[["Trainer"], None]


def unwatched(trainer: "Trainer") -> None:
    """The `Watcher` that does nothing."""


class Snapshot(NamedTuple):
    """All that training needs to go on from the end of an epoch."""

    tensors: Tensors
    values: JsonObject

    @property
    def epoch(self) -> int:
        """The number of epochs that were done."""
        return len(self.values["curves"]["lr"])


def _parameter_groups(
    model: nn.Module, sheaf_parts: Collection[str], sheaf_decay: float | None
) -> list[dict[str, object]]:
    """The optimiser's groups: all parameters as one, unless the sheaf's have their own decay."""
    of_sheaf, others = [], []
    for name, parameter in model.named_parameters():
        if sheaf_decay is not None and belongs_to(name, sheaf_parts):
            of_sheaf.append(parameter)
        else:
            others.append(parameter)
    if not of_sheaf:
        return [{"params": others}]
    return [{"params": others}, {"params": of_sheaf, "weight_decay": sheaf_decay}]


class Trainer:
    """Adam, with the gradient's norm clipped. Its attributes are as of its last look at the
    `Progress` on the device.

    Args:
        one_pass: the model computes the same in training as in evaluation, so the pass that scores
            an epoch can be the next one's forward pass.
        fused: use Adam's fused form on a CPU too.
        capture: on a GPU, replay the epochs from a recorded graph.
        sheaf_parts: the names of the model's parts that `options.sheaf_decay` is for.
        self_check: on a GPU, hold the first replay to plain epochs.
    """

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        options: TrainingOptions,
        one_pass: bool,
        fused: bool,
        capture: bool = True,
        sheaf_parts: Collection[str] = (),
        self_check: bool = True,
    ) -> None:
        self.model = model
        self.task = task
        self.options = options
        self.curves: Curves = {name: [] for name in ("train_loss", *task.curves, "lr")}
        self.best_score = -math.inf
        self.best_epoch = 0
        self.seconds = 0.0
        self.cut_short: str | None = None  # why a `Cutoff` has ended it
        self.scores: list[float] = []  # on validation, for each epoch

        self._one_pass = one_pass
        self._bayesian_parts = bayesian_parts(model)
        self._reusable_output: Tensor | None = None
        self._seed = torch.initial_seed()
        self._progress = Progress(model, options, len(task.curves), task.device)
        self._recorder = recorder_for(task.device) if capture else None
        self._replays: Epochs | None = None
        self._self_check = self_check

        on_gpu = _gpus.is_gpu(task.device)
        self._parameters = list(model.parameters())
        # A GPU's fused Adam takes its rate in float32.
        self._lr = self._progress.state.lr.to(torch.float32 if on_gpu else torch.float64, copy=True)
        self.optimizer = torch.optim.Adam(
            _parameter_groups(model, sheaf_parts, options.sheaf_decay),
            self._lr,
            weight_decay=options.weight_decay,
            fused=fused or on_gpu or None,
            capturable=on_gpu,
        )
        # Otherwise it warns at its first step that it is not being captured.
        vars(self.optimizer)["_warned_capturable_if_run_uncaptured"] = True

    @property
    def epoch(self) -> int:
        """The number of epochs that are done."""
        return len(self.curves["lr"])

    @property
    def has_stalled(self) -> bool:
        """Whether the validation score has not risen for as long as early stopping allows."""
        patience = self.options.early_stopping_patience
        return patience is not None and self.epoch - self.best_epoch >= patience

    @property
    def best_weights(self) -> Tensors:
        return self._progress.best_weights()

    @property
    def is_captured(self) -> bool:
        return self._replays is not None

    def run(
        self,
        progress: bool,
        watch: Watcher | None = None,
        cutoff: Cutoff = NO_CUTOFF,
        report: Watcher = unwatched,
    ) -> None:
        """Trains to the end. However that comes, the model is left with its best weights, in
        evaluation mode.

        Args:
            watch: is called after each look at the scores, while the device stands still.
            report: is also called after each look, and may read only the attributes. If the epochs
                are replayed, the next ones are started first, so that the GPU need not wait for it.
        """
        try:
            self._run_to_the_end(progress, watch, cutoff, report)
            report(self)
        except FloatingPointError:
            report(self)  # the epochs that led up to it
            raise
        except KeyboardInterrupt:
            self._read()
            raise
        finally:
            self._reusable_output = None
            self.model.load_state_dict(self.best_weights)
            self.model.eval()
        if self.epoch and not self.best_epoch:
            raise FloatingPointError("no epoch had a finite validation score; look for huge values")

    def _run_to_the_end(
        self, progress: bool, watch: Watcher | None, cutoff: Cutoff, report: Watcher
    ) -> None:
        first_epoch, between_looks, seconds = self.epoch, 1, 0.0
        with progress_bar(
            progress, total=self.options.epochs, initial=first_epoch, unit="epoch"
        ) as bar:
            while self.epoch < self.options.epochs and not self.has_stalled:
                losses = self.curves.get("val_loss", [])
                self.cut_short = cutoff.reason(self.scores, losses, self.options.epochs, seconds)
                if self.cut_short:
                    break
                started, epoch_before = time.perf_counter(), self.epoch
                sure_to_run = self._epochs_sure_to_run(cutoff)
                can_rehearse = self.epoch > first_epoch and sure_to_run >= REHEARSED_EPOCHS
                if self._recorder is not None and can_rehearse:
                    recorder, self._recorder = self._recorder, None
                    self._capture(recorder)
                    self._read()
                else:
                    self._run_and_read(min(between_looks, sure_to_run), report)
                seconds = time.perf_counter() - started
                self.seconds += seconds
                if not self.is_captured:
                    report(self)
                if watch is not None:
                    watch(self)

                epochs = self.epoch - epoch_before
                loss = self.curves["train_loss"][-1]
                bar.set_postfix(loss=f"{loss:.4f}", best=f"{self.best_score:.4f}", refresh=False)
                bar.update(epochs)
                if self.task.ranks.count == 1:  # ranks must all look at the same epochs
                    fitting = int(READ_SECONDS * epochs / seconds) + 1
                    between_looks = min(4 * between_looks, fitting, MOST_UNREAD)

    def _run_and_read(self, count: int, report: Watcher) -> None:
        expected = self.epoch + count
        self.run_epochs(count)
        if self.is_captured:
            report(self)  # the epochs of the last look, while the GPU works through these
        self._read()
        if self.epoch != expected:  # training would otherwise never end
            raise RuntimeError(
                "the GPU did not run the epochs that were replayed; use --no-capture"
            )

    def run_epochs(self, count: int) -> None:
        """Trains and scores that many, without looking at the scores."""
        if self._replays is not None:
            self._replays.run(count)
            return
        for _ in range(count):
            self._train()
            self._score(self._one_pass)

    def history(self) -> JsonObject:
        """The curves and how training ended, as `train_model` returns them."""
        return {
            **self.curves,
            "training_time_s": self.seconds,
            "stopped_epoch": self.epoch,
            "early_stopped": self.has_stalled and self.epoch < self.options.epochs,
        }

    def snapshot(self) -> Snapshot:
        """The state of training. Take it within `watch`, when the attributes are up to date."""
        tensors = prefixed("now", self.model.state_dict()) | prefixed("best", self.best_weights)
        for parameter, moments in self.optimizer.state_dict()["state"].items():
            tensors |= prefixed(f"adam/{parameter}", moments)
        tensors["random/cpu"] = torch.get_rng_state()
        if _gpus.is_gpu(self.task.device):
            tensors["random/cuda"] = _gpus.runtime().get_rng_state(self.task.device)
        state, _ = self._progress.read(self.epoch)
        values = {
            "curves": self.curves,
            "scores": self.scores,
            "best_score": self.best_score,
            "best_epoch": self.best_epoch,
            "seconds": self.seconds,
            "lr": state["lr"],
            "scheduler": {"num_bad_epochs": int(state["bad_epochs"])},
        }
        return Snapshot(tensors, values)

    def restore(self, snapshot: Snapshot) -> None:
        """Goes back to the state in which that snapshot was taken."""
        tensors, values = snapshot
        self.model.load_state_dict(unprefixed("now", tensors))
        for name, best in self.best_weights.items():
            best.copy_(tensors[f"best/{name}"])
        self._restore_optimizer(tensors)
        torch.set_rng_state(tensors["random/cpu"])
        if _gpus.is_gpu(self.task.device) and "random/cuda" in tensors:
            _gpus.runtime().set_rng_state(tensors["random/cuda"], self.task.device)

        stored = values["curves"]
        unrecorded = [math.nan] * len(stored["lr"])  # for what earlier releases did not keep
        self.curves = {name: list(stored.get(name, unrecorded)) for name in self.curves}
        self.scores = list(values.get("scores", unrecorded))
        self.best_score = values["best_score"]
        self.best_epoch = values["best_epoch"]
        self.seconds = values["seconds"]
        self._progress.set(
            epoch=self.epoch,
            best_score=self.best_score,
            best_epoch=self.best_epoch,
            bad_epochs=values.get("scheduler", {}).get("num_bad_epochs", 0),
            lr=values["lr"],
        )

    def _restore_optimizer(self, tensors: Tensors) -> None:
        state = self.optimizer.state_dict()
        parameters = range(len(self._parameters))
        moments = {parameter: unprefixed(f"adam/{parameter}", tensors) for parameter in parameters}
        state["state"] = {parameter: found for parameter, found in moments.items() if found}
        self.optimizer.load_state_dict(state)
        for group in self.optimizer.param_groups:
            group["lr"] = self._lr  # loading made a copy

    def _epochs_sure_to_run(self, cutoff: Cutoff) -> int:
        """How many more epochs will run, whatever their scores."""
        patience = self.options.early_stopping_patience or self.options.epochs
        next_check = cutoff.next_check(self.epoch, self.options.epochs)
        return min(next_check, self.best_epoch + patience) - self.epoch

    def _capture(self, recorder: Recorder) -> None:
        """Has the coming epochs replayed, or warns why not. It may run `REHEARSED_EPOCHS`."""

        def train() -> None:
            self._train()
            self.optimizer.zero_grad()

        def score_and_train() -> None:
            self._score(self._one_pass)
            train()

        self._reusable_output = None
        plain = Epochs(train, score_and_train, lambda: self._score(one_pass=False))
        try:
            if obstacle := obstacle_to_replays(self.model, self.task):
                raise NotReplayed(obstacle)
            checked = self._changing_tensors() if self._self_check else None
            self._replays = rehearse_and_record(plain, recorder, checked)
        except NotReplayed as cause:
            self._reusable_output = None
            # A sweep's workers keep only a UserWarning to themselves.
            kind = RuntimeWarning if isinstance(cause, WrongReplay) else UserWarning
            warnings.warn(
                f"the epochs are not replayed from a GPU graph: {cause}", kind, stacklevel=1
            )

    def _changing_tensors(self) -> State:
        """All that an epoch changes in place."""
        state: dict[str, list[Tensor]] = {
            "weights": list(self._parameters),
            "buffers": list(self.model.buffers()),
        }
        for of_a_parameter in self.optimizer.state.values():
            for name, moment in of_a_parameter.items():
                state.setdefault(f"values of Adam's {name}", []).append(moment)
        return state | self._progress.tensors()

    def _train(self) -> None:
        """One epoch's steps."""
        ranks, state = self.task.ranks, self._progress.state
        if ranks.count > 1:  # ranks drop out differently, and no checkpoint needs their generators
            torch.manual_seed(hash((self._seed, ranks.rank, self.epoch)))
        self._progress.start_epoch()
        self._lr.copy_(state.lr)
        self.model.train()
        steps = self.task.losses(self.model, self._reusable_output)
        self._reusable_output = None
        losses = [self._step(loss) for loss in steps]
        if not losses:
            raise ValueError("no batch had anything to learn from; raise --batch-size")
        state.loss.copy_(torch.stack(losses).double().mean())

    def _step(self, loss: Tensor) -> Tensor:
        """Updates the weights, and returns the loss of all ranks."""
        for part in self._bayesian_parts:
            loss = loss + self._annealing().to(loss.dtype) * part.kl_weight * part.kl_loss()
        self.optimizer.zero_grad()
        loss.backward()
        self.task.ranks.sum_gradients(self.model)
        if self.options.clip:
            nn.utils.clip_grad_norm_(self._parameters, self.options.clip)
        self.optimizer.step()
        return self.task.ranks.total(loss.detach())

    def _annealing(self) -> Tensor:
        """The share of its weight that a KL term has now. It rises from 0 to 1, so that the prior
        does not hold the maps before they have any use."""
        epochs = min(KL_EPOCHS, self.options.epochs / 2)
        return (self._progress.state.epoch / epochs).clamp(max=1)

    def _score(self, one_pass: bool) -> None:
        evaluation = self.task.evaluate(self.model, one_pass)
        self._reusable_output = evaluation.output
        self._progress.end_epoch(evaluation.score, evaluation.curves)

    def _read(self) -> None:
        """Brings the attributes up to date, and raises if training has diverged."""
        state, rows = self._progress.read(self.epoch)
        self.best_score = state["best_score"]
        self.best_epoch = int(state["best_epoch"])
        for row in rows:
            if not math.isfinite(row.loss):
                raise FloatingPointError(
                    f"the loss became {row.loss} in epoch {self.epoch + 1}; "
                    "look for NaN or huge features, or lower the learning rate"
                )
            if math.isnan(row.score):
                problem = f"the output became NaN or infinite in epoch {self.epoch + 1}"
                raise FloatingPointError(problem)
            self.scores.append(row.score)
            for curve, value in zip(
                self.curves.values(), [row.loss, *row.curves, row.lr], strict=True
            ):
                curve.append(value)
