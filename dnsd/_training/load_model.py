"""`load_model`: a trained model from its run folder."""

from __future__ import annotations

import warnings
from pathlib import Path

import torch
from torch import nn

from .._data.files import FileError
from .._data.options import Location
from .._nn.model_code import ModelCode, is_model_class, is_reference, source_digest
from .._nn.network import BodyOutput
from .._nn.plan import ClassPlan, InstancePlan, ModelPlan, NamedPlan
from .description import RunDescription
from .ensemble import trained_model
from .run_folder import RunFolder
from .seeds import restoring_generators
from .trained import TrainedModel

OwnModel = str | type[nn.Module] | nn.Module


def load_model(folder_path: Location, /, model: OwnModel | None = None) -> TrainedModel:
    """The model in a folder written by `dnsd train --out` or by `save`, on the CPU and in
    evaluation mode.

    Use `predict("edges.csv", nodes="nodes.csv")`, or call it as `model(x, edge_index)`.

    Args:
        model: for a run of a model of your own, that model again: its class, its name as
            `"mine.py:Mine"`, or an instance. A folder holds no code, and imports none by itself.
    """
    folder = RunFolder(Path(folder_path))
    if folder.place.is_file():
        raise FileError(
            folder.place, "is a file, but a run is a folder; that comes before the data"
        )
    run = folder.description()
    with folder.reading_description():
        name, is_built_in = run.model["name"], "stalks" in run.model or run.is_of_a_list
    if is_built_in and model not in (None, name):
        kind = f"model that was {name}" if run.is_of_a_list else name
        raise FileError(folder.place, f"is of a {kind}, so load_model takes no model=")
    if not is_built_in and model is None:
        how = "the command needs --model FILE.py:CLASS, and load_model needs one as its model="
        raise FileError(folder.place, f"is of a {name}, whose code it does not hold; {how}")
    outcome = folder.outcome(run)

    with restoring_generators(torch.device("cpu")):
        if is_built_in or model is None:
            with folder.reading_description():
                return trained_model(outcome, lambda own: _built_in_plan(own, len(outcome.weights)))
        try:
            return trained_model(outcome, lambda own: _own_plan(own, model))
        except RuntimeError as error:  # from load_state_dict
            raise FileError(folder.place, f"is of a {name} with other weights: {error}") from error


def _built_in_plan(run: RunDescription, stored_tensors: int) -> ModelPlan:
    plan = NamedPlan(**run.model)
    if plan.has_own_weights_per_layer and plan.layers > stored_tensors:
        raise ValueError(f"{plan.layers} layers")  # building that many could take for ever
    return plan.as_in_format_2() if run.is_of_an_earlier_release else plan


def _own_plan(run: RunDescription, model: OwnModel) -> ModelPlan:
    """The plan of a user's model, which the run may have had as a class or as an instance."""
    described, shape = run.model, run.shape
    if "class" in described:
        output = BodyOutput(**described["output"])
    else:
        as_logits = not shape.is_node_classes
        output = BodyOutput(described["width"], described["is_pooled"], as_logits=as_logits)
    if not isinstance(model, nn.Module):
        model_class = _checked_class(run, model)
        hidden = described.get("hidden", output.width)
        plan = ClassPlan(model_class, described["name"], hidden, described.get("options", {}))
        width = hidden if output.is_state or "class" not in described else shape.outputs
        model = plan.build(shape.inputs, width, shape.edge_dim, shape.type_counts)
    own = InstancePlan(model, output=output)
    return own.as_in_format_2() if run.is_of_an_earlier_release else own


def _checked_class(run: RunDescription, model: str | type[nn.Module]) -> type[nn.Module]:
    """The class that a user names, if it is the run's. It warns if its file has changed since."""
    if isinstance(model, str) and is_reference(model):
        code = ModelCode.find(model)
        model_class, digest = code.load(), code.digest()
    elif isinstance(model, type) and is_model_class(model):
        model_class, digest = model, source_digest(model)
    else:
        raise ValueError(f"the run is of a model of your own, such as mine.py:Mine, not {model!r}")
    trained = run.model.get("class", run.model["name"])
    if model_class.__name__ != trained:
        raise ValueError(f"the run is of the class {trained}, not {model_class.__name__}")
    if None not in (digest, run.model.get("code")) and digest != run.model["code"]:
        warnings.warn(f"the file of {trained} has changed since the run", stacklevel=4)
    return model_class
