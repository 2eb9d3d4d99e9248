"""Controls: a sheaf model without one of the things that might be why it works."""

from .._declaration import BuiltInModel
from .._parts import belongs_to

IDENTITY, FROZEN, NO_EDGES = "identity maps", "frozen maps", "no edges"


def controls_of(model_class: type[BuiltInModel]) -> list[str]:
    """Those that differ from such a model. One that is no sheaf model has none."""
    if model_class._map_parts:
        return [IDENTITY, FROZEN, NO_EDGES]
    if model_class._fixed_maps is None:
        return []
    return [NO_EDGES] if model_class._fixed_maps == "identity" else [IDENTITY, NO_EDGES]


def make_control(model: BuiltInModel, control: str) -> None:
    """Turns a new model into that control. Its other weights keep their start values."""
    if control == IDENTITY:
        model._use_identity_maps()
    elif control == FROZEN:
        for name, parameter in model.named_parameters():
            if belongs_to(name, model._map_parts):
                parameter.requires_grad_(False)
    elif control == NO_EDGES:
        model._sees_edges = False
    else:
        raise ValueError(f"there is no control {control!r}")
