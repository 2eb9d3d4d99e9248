"""`create_model`: the paper's nine models by name."""

from typing import Any

from torch import nn

from .._checks import check_choice
from .baselines import GAT, MLP, MPNN
from .paper_models import DeepNeuralSheafDiffusion, NeuralSheafDiffusion

MODELS: dict[str, tuple[type[nn.Module], dict[str, str]]] = {
    "dnsd_diag": (DeepNeuralSheafDiffusion, {"map_type": "diagonal"}),
    "dnsd_full": (DeepNeuralSheafDiffusion, {"map_type": "full"}),
    "dnsd_ortho": (DeepNeuralSheafDiffusion, {"map_type": "orthogonal"}),
    "nsd_diag": (NeuralSheafDiffusion, {"map_type": "diagonal"}),
    "nsd_full": (NeuralSheafDiffusion, {"map_type": "full"}),
    "nsd_ortho": (NeuralSheafDiffusion, {"map_type": "orthogonal"}),
    "mlp": (MLP, {}),
    "gat": (GAT, {}),
    "mpnn": (MPNN, {}),
}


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
    """Builds one of the DNSD paper's models; call it as `model(x, edge_index)` for logits.

    `adj`, `odd` and `gate` are **off** by default here, and **on** in `DNSDConv` and on the command
    line. A checkpoint does not record `adj` and `odd`: with the wrong values it loads without
    complaint and gives other numbers.

    Args:
        name: `dnsd_diag`, `dnsd_full`, `dnsd_ortho`, `nsd_diag`, `nsd_full`, `nsd_ortho`, or a
            baseline, which ignores the sheaf options: `mlp`, `gat`, `mpnn`.
        num_layers: 4 by default, and 2 for the baselines.
        **options: those of `DeepNeuralSheafDiffusion`; `directional` and `use_stalk_gate` are other
            names for `adj` and `gate`. `mlp` takes `dropout` and `gat` takes `heads`.
    """
    check_choice("the model's name", name, MODELS)
    model, fixed = MODELS[name]
    for option, value in fixed.items():
        if options.setdefault(option, value) != value:
            raise ValueError(f"{name} has {option}={value!r}, not {options[option]!r}")
    if num_layers is not None:
        options["num_layers"] = num_layers
    flags = {"adj": adj, "odd": odd, "gate": gate}
    return model(input_dim, hidden_dim, output_dim, num_stalks=num_stalks, **flags, **options)
