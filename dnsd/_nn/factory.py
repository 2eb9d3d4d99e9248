"""The table of models, and `create_model`, which builds one by name."""

from typing import Any, NamedTuple

from torch import nn

from .. import zoo
from .._checks import check_choice
from .._declaration import BuiltInModel, takes
from .baselines import GAT, GCN, MLP, MPNN, SAGE
from .nsd_model import NSDModel, NSDVariant
from .paper_models import DeepNeuralSheafDiffusion, NeuralSheafDiffusion

FLAGS = ("adj", "odd", "gate")


class NamedModel(NamedTuple):
    """What a name stands for. The class declares all else about itself."""

    model_class: type[BuiltInModel]
    fixed_options: dict[str, str]


MODELS = {
    "dnsd_diag": NamedModel(DeepNeuralSheafDiffusion, {"map_type": "diagonal"}),
    "dnsd_full": NamedModel(DeepNeuralSheafDiffusion, {"map_type": "full"}),
    "dnsd_ortho": NamedModel(DeepNeuralSheafDiffusion, {"map_type": "orthogonal"}),
    "nsd_diag": NamedModel(NeuralSheafDiffusion, {"map_type": "diagonal"}),
    "nsd_full": NamedModel(NeuralSheafDiffusion, {"map_type": "full"}),
    "nsd_ortho": NamedModel(NeuralSheafDiffusion, {"map_type": "orthogonal"}),
    "mlp": NamedModel(MLP, {}),
    "gat": NamedModel(GAT, {}),
    "mpnn": NamedModel(MPNN, {}),
    "gcn": NamedModel(GCN, {}),
    "sage": NamedModel(SAGE, {}),
    **{f"sheaf_{v.value}": NamedModel(NSDModel, {"variant": v.value}) for v in NSDVariant},
    **{name: NamedModel(getattr(zoo, name), {}) for name in zoo.__all__},
}


def class_of(name: str) -> type[BuiltInModel]:
    """The class of the built-in model of that name."""
    check_choice("the model", name, MODELS)
    return MODELS[name].model_class


def has_flags(model: object) -> bool:
    """Whether `model` is the name of a built-in model to which the `FLAGS` apply."""
    return isinstance(model, str) and model in MODELS and class_of(model)._has_flags


def build_model(
    name: str, input_dim: int, hidden_dim: int, output_dim: int, /, **options: Any
) -> BuiltInModel:
    """`create_model` without its defaults. The options must include `num_stalks`."""
    model_class = class_of(name)
    for option, value in MODELS[name].fixed_options.items():
        if options.setdefault(option, value) != value:
            raise ValueError(f"{name} has {option}={value!r}, not {options[option]!r}")
    gains_types = model_class._gains_edge_types and takes(model_class, "edge_type")
    count = options.pop("num_edge_types", None) if gains_types else None
    model = model_class._from_sizes(input_dim, hidden_dim, output_dim, **options)
    if count is not None:
        model._use_edge_types(count)
    return model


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
            `nsd_ortho`; a baseline, which ignores their options: `mlp`, `gat`, `mpnn`, `gcn` or
            `sage`; `sheaf_` and a variant of `NSDModel`, such as `sheaf_general`; or the name of a
            class in `dnsd.zoo`.
        hidden_dim: `num_stalks` times the width of a stalk. A `BUNNModel` has `num_stalks` bundles.
        num_layers: by default 4 for the DNSD paper's sheaf models, 5 for `BUNNModel`, and else 2.
        adj: with `odd` and `gate`, `DNSDConv`'s flags. Pass those that a checkpoint was made with.
        **options: those of the model's class; `directional` and `use_stalk_gate` are other names
            for `adj` and `gate`. With `num_edge_types`, a sheaf model takes `edge_type`;
            docs/typed.md lists the few that cannot.
    """
    flags = {"adj": adj, "odd": odd, "gate": gate}
    options |= {flag: value for flag, value in flags.items() if value is not False}
    if num_layers is not None:
        options["num_layers"] = num_layers
    return build_model(name, input_dim, hidden_dim, output_dim, num_stalks=num_stalks, **options)
