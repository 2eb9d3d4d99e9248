"""The table of models, and `create_model`, which builds one by name."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from .._checks import check_choice, check_options
from .baselines import GAT, IGNORED, MLP, MPNN
from .diffusion import stalk_width
from .nsd_model import NSDModel, NSDVariant
from .paper_models import FLOW, DeepNeuralSheafDiffusion, NeuralSheafDiffusion

FLAGS = ("adj", "odd", "gate")


class ModelKind(NamedTuple):
    """All that the command, sweeps and ranks know of a model."""

    build: Callable[..., nn.Module]  # (input_dim, hidden_dim, output_dim, num_layers=, num_stalks=)
    fixed: dict[str, Any]  # the options that its name decides
    dropouts: dict[str, float]  # the options that make it random in training, with their defaults
    flow: str = "source_to_target"
    layers: int | None = 2  # the command's default; None: the DNSD paper's for that graph
    has_flags: bool = False  # the FLAGS, which the command turns on
    ignored: tuple[str, ...] = ()  # options that it accepts without effect
    spans_ranks: bool = True


def _nsd_model(
    inputs: int, hidden: int, outputs: int, num_stalks: int, num_layers: int = 2, **options: Any
) -> nn.Module:
    known = list(inspect.signature(NSDModel).parameters)[5:]
    check_options(f"sheaf_{options['variant']}", options, known)
    width = stalk_width("hidden_dim", hidden, num_stalks)
    return NSDModel(inputs, outputs, num_stalks, width, num_layers, **options)


_PAPER_MAPS = {"diag": "diagonal", "full": "full", "ortho": "orthogonal"}
_paper = functools.partial(
    ModelKind, dropouts={"dropout": 0, "stalk_dropout": 0}, flow=FLOW, layers=None
)
_baseline = functools.partial(ModelKind, fixed={}, dropouts={}, ignored=IGNORED, spans_ranks=False)
_sheaf = functools.partial(ModelKind, _nsd_model, dropouts={"dropout": 0, "input_dropout": 0})
MODELS = {
    **{
        f"dnsd_{name}": _paper(DeepNeuralSheafDiffusion, {"map_type": maps}, has_flags=True)
        for name, maps in _PAPER_MAPS.items()
    },
    **{
        f"nsd_{name}": _paper(NeuralSheafDiffusion, {"map_type": maps})
        for name, maps in _PAPER_MAPS.items()
    },
    "mlp": _baseline(MLP, dropouts={"dropout": 0.5}),
    "gat": _baseline(GAT),
    "mpnn": _baseline(MPNN),
    **{f"sheaf_{variant.value}": _sheaf({"variant": variant.value}) for variant in NSDVariant},
}


def kind_of(name: str) -> ModelKind:
    check_choice("the model", name, MODELS)
    return MODELS[name]


def build_model(name: str, /, *sizes: int, **options: Any) -> nn.Module:
    kind = kind_of(name)
    for option, value in kind.fixed.items():
        if options.setdefault(option, value) != value:
            raise ValueError(f"{name} has {option}={value!r}, not {options[option]!r}")
    return kind.build(*sizes, **options)


def create_model(
    name: str,
    input_dim: int,
    hidden_dim: int,
    output_dim: int,
    num_layers: int | None = None,
    num_stalks: int = 3,
    adj: bool = False,
    odd: bool = False,
    gate: bool = False,
    **options: Any,
) -> nn.Module:
    """Builds a model by any name that `--model` takes. `model(x, edge_index)` gives logits.

    Args:
        name: the DNSD paper's `dnsd_diag`, `dnsd_full`, `dnsd_ortho`, `nsd_diag`, `nsd_full` or
            `nsd_ortho`; a baseline, which ignores their options: `mlp`, `gat` or `mpnn`; or
            `sheaf_` and a variant of `NSDModel`, such as `sheaf_general`.
        hidden_dim: `num_stalks` times the width of a stalk.
        num_layers: by default 4 for the DNSD paper's sheaf models, and 2 for the others.
        adj: with `odd` and `gate`, `DNSDConv`'s flags. Pass those that a checkpoint was made with.
        **options: those of the model's class; `directional` and `use_stalk_gate` are other names
            for `adj` and `gate`.
    """
    flags = {"adj": adj, "odd": odd, "gate": gate}
    options |= {flag: value for flag, value in flags.items() if value is not False}
    if num_layers is not None:
        options["num_layers"] = num_layers
    return build_model(name, input_dim, hidden_dim, output_dim, num_stalks=num_stalks, **options)
