"""The continuous form of *Neural Sheaf Diffusion* (Bodnar et al., 2022)."""

import dataclasses
import functools
import types
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from .._checks import check_choice, check_flags
from .._parts import as_it_is_now
from .._recording import is_recording, note_sheaf, note_state
from ._model import mix
from ._sheaf import SheafDiffusion, SheafOptions

FIXED_STEPS = ("euler", "midpoint", "rk4")
SEMINORM = {"norm": "seminorm"}  # the weights' gradients play no part in choosing a step


@dataclasses.dataclass(frozen=True)
class ContinuousOptions(SheafOptions):
    int_method: str | None = None  # dopri5
    step_size: float = 1.0
    tol_scale: float = 1.0
    adjoint: bool | None = None  # None: on with dopri5, whose steps are too many to keep

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("int_method", self.int_method, (None, "dopri5", *FIXED_STEPS))
        check_flags(adjoint=self.adjoint or False)
        self.check_above(0, "step_size", "tol_scale")
        if self.max_t < 0:
            raise ValueError(f"max_t must be at least 0, not {self.max_t}")


def _solvers() -> types.ModuleType:
    """torchdiffeq, which is an optional dependency."""
    try:
        with torch.device("cpu"):  # it makes its tables on import, and the default may be meta
            import torchdiffeq
    except ImportError as error:
        advice = 'pip install ".[ode]" in the source of dnsd'
        raise RuntimeError(f"the continuous models need torchdiffeq: {advice}") from error
    return torchdiffeq


class ContinuousSheafDiffusion(SheafDiffusion):
    """dX/dt = ELU(-L W1 X W2ᵀ) from 0 to `max_t`. L follows X(t), or with `linear` X(0)."""

    _Options = ContinuousOptions
    _ignored_options = ("layers",)

    def __init__(self, *, input_dim: int, output_dim: int, **options: Any) -> None:
        super().__init__(input_dim, output_dim, options)
        settings = self.options
        stalks, f = self._shape
        unused = "tol_scale" if settings.int_method in FIXED_STEPS else "step_size"
        self._warn_if_set(["layers", "sparse_learner", unused])
        _solvers()  # so that its absence is an error now
        self.sheaf_learner, self.weight_learner = self._learners(sparse=False)
        # Published checkpoints hold the same weights under up to three names.
        parts: Any = nn.Module()
        parts.sheaf_learner = self.sheaf_learner
        parts.weight_learner = self.weight_learner
        left, right = settings.left_weights, settings.right_weights
        parts.lin_left_weights = nn.Linear(stalks, stalks, bias=False) if left else None
        parts.lin_right_weights = nn.Linear(f, f, bias=False) if right else None
        self.odefunc = parts
        self.odeblock = nn.ModuleDict({"odefunc": parts})

    def _diffuse(self, x: Tensor, graph: ops.Graph) -> Tensor:
        """The state at `max_t`. A recording sees the solve as one layer, with its first sheaf."""
        if is_recording():
            learners = self.sheaf_learner, self.weight_learner
            note_sheaf(x, functools.partial(self._described, x.flatten(1), graph, *learners))
        last = self._last_state(x, graph)
        note_state(last)
        return last

    def _last_state(self, x: Tensor, graph: ops.Graph) -> Tensor:
        if self.options.max_t == 0 or x.shape[0] == 0:
            return x
        if torch.compiler.is_compiling():  # it cannot trace steps that depend on values
            return torch.compiler.disable(self._solve)(x, graph)
        return self._solve(x, graph)

    def _solve(self, start: Tensor, graph: ops.Graph) -> Tensor:
        """X(max_t), from X(0)."""
        options, parts = self.options, self.odefunc
        has_fixed_steps = options.int_method in FIXED_STEPS
        if not has_fixed_steps and start.dtype.itemsize < 4:
            raise ValueError(f"dopri5 cannot reach its tolerance in {start.dtype}; set int_method")
        adjoint = not has_fixed_steps if options.adjoint is None else options.adjoint

        def laplacian_at(x: Tensor) -> ops.SheafLaplacian:
            return self._laplacian(x.flatten(1), graph, self.sheaf_learner, self.weight_learner)

        # The adjoint method differentiates each slope on its own, so none may share a Laplacian.
        shared = laplacian_at(start) if options.linear and not adjoint else None

        def slope(t: Tensor, x: Tensor) -> Tensor:
            z = mix(x, parts.lin_left_weights, parts.lin_right_weights)
            laplacian = shared or laplacian_at(start if options.linear else x)
            return self._act(laplacian(z).neg_(), inplace=True).to(x.dtype)

        times = torch.tensor([0, options.max_t], dtype=torch.float64, device=start.device)
        step_options = {"step_size": options.step_size} if has_fixed_steps else None
        solver_options = {
            "method": options.int_method,
            "atol": 1e-7 * options.tol_scale,
            "rtol": 1e-9 * options.tol_scale,
            "options": step_options,
        }
        try:
            if adjoint:
                states = _solvers().odeint_adjoint(
                    ops.on_this_backend(as_it_is_now(parts, slope)),
                    start,
                    times,
                    adjoint_params=[*parts.parameters(), *([start] if options.linear else [])],
                    adjoint_options=step_options or SEMINORM,
                    **solver_options,
                )
            else:
                states = _solvers().odeint(slope, start, times, **solver_options)
        except AssertionError as error:  # which is how the solver says that it cannot go on
            cause = str(error).split(":")[0]
            raise FloatingPointError(f"the solver stopped ({cause}); look for NaN") from error
        return states[-1]


class DiagSheafDiffusion(ContinuousSheafDiffusion):
    """Continuous sheaf diffusion with diagonal maps."""

    _kind = "diag"


class BundleSheafDiffusion(ContinuousSheafDiffusion):
    """Continuous sheaf diffusion with orthogonal maps."""

    _kind = "bundle"


class GeneralSheafDiffusion(ContinuousSheafDiffusion):
    """Continuous sheaf diffusion with d x d maps."""

    _kind = "general"
