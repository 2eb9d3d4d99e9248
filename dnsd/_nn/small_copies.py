"""Copies of a model and of a small part of its inputs, with which to try things out."""

import copy
import itertools

import torch
from torch import Tensor, nn

from .._parts import RENEWING, hook_tables
from ..ops import Graph
from .calling import Inputs

NODES = 600  # a hub among so many has a row that the kernels cut into pieces
EDGES = 2048
HOPS = 3


def small_part(inputs: Inputs) -> Inputs:
    """The node with the most edges and those nearest to it, with some of their edges. An
    edge is kept together with its reverse and its repeats."""
    count, ends = inputs.x.shape[0], inputs.graph.edge_index
    (edges,) = (ends < count).all(0).nonzero(as_tuple=True)  # a rank's other ends lie elsewhere
    nearest = _nearest_to_the_hub(ends[:, edges], count)[:NODES]
    places = ends.new_zeros(count)  # from 1 for the hub on; 0 for a node that is left out
    places[nearest] = torch.arange(1, len(nearest) + 1, device=ends.device)

    # The product of its ends' places is least for the hub's edges, and for those near them.
    products = places[ends[0, edges]] * places[ends[1, edges]]
    edges, products = edges[products > 0], products[products > 0]
    if len(edges) > EDGES:
        edges = edges[products < products.sort().values[EDGES]]
    nodes = nearest.sort().values
    edge_index = torch.searchsorted(nodes, ends[:, edges])
    return inputs._replace(
        x=_rows(inputs.x, nodes),
        graph=Graph(edge_index, len(nodes)),
        edge_index=edge_index,
        **_rows_of_fields(inputs, ("edge_weight", "edge_attr", "edge_type"), edges),  # type: ignore[arg-type]
        **_rows_of_fields(inputs, ("batch", "node_type"), nodes),  # type: ignore[arg-type]
    ).lasting()


def _nearest_to_the_hub(ends: Tensor, count: int) -> Tensor:
    """All the nodes, in the order of their hops from the one with the most edges."""
    hops = ends.new_full((count,), HOPS + 1)
    hops[ends.flatten().bincount(minlength=count).argmax()] = 0
    for hop in range(1, HOPS + 1):
        reached = ends[:, (hops < hop)[ends].any(0)]
        hops[reached] = hops[reached].clamp(max=hop)
    return hops.argsort(stable=True)


def _rows(values: Tensor, rows: Tensor) -> Tensor:
    if values.layout == torch.strided:
        return values.detach()[rows]
    return values.detach().to_sparse_coo().index_select(0, rows).to_sparse_csr()


def _rows_of_fields(inputs: Inputs, names: tuple[str, ...], rows: Tensor) -> dict[str, Tensor]:
    fields = {name: getattr(inputs, name) for name in names}
    return {name: _rows(values, rows) for name, values in fields.items() if values is not None}


def inputs_on(inputs: Inputs, device: torch.device) -> Inputs:
    """The inputs on that device."""
    fields = inputs._asdict().items()
    moved = {name: value.to(device) for name, value in fields if hasattr(value, "to")}
    return inputs._replace(**moved).lasting()


def copy_on(model: nn.Module, device: torch.device) -> nn.Module:
    """A copy on that device, in evaluation mode. It has the model's hooks, so that it takes the
    same routes, but they do nothing."""
    replacements: dict[int, object] = {}  # by the id of what each replaces
    for part in model.modules():
        for value in (*part._parameters.values(), *part._buffers.values(), *vars(part).values()):
            if isinstance(value, Tensor):
                replacements[id(value)] = _tensor_on(value, device)
        for hook in itertools.chain(*(table.values() for table in hook_tables(part))):
            if not isinstance(hook, RENEWING):
                replacements[id(hook)] = _do_nothing
    return copy.deepcopy(model, replacements).eval()


@torch.no_grad()
def shake(model: nn.Module, seed: int) -> None:
    """Moves each weight a little. One that starts at zero would hide a part of the work."""
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        if weight.requires_grad:
            size = float(weight.float().square().mean().sqrt()) or 1.0
            noise = torch.randn(weight.shape, generator=generator, device="cpu")
            weight.add_(noise.to(weight), alpha=0.1 * size)


def _tensor_on(tensor: Tensor, device: torch.device) -> Tensor:
    moved = tensor.detach().to(device, copy=True)
    return nn.Parameter(moved, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else moved


def _do_nothing(*arguments: object) -> None:
    pass
