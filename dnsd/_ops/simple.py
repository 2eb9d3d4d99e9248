"""Checks that a graph is symmetric, without loops or repeated edges."""

import torch
from torch import Tensor

from .._backends.interface import Incidence, Rows
from .group import group_rows, is_symmetric
from .operator import define


class NotSimple(ValueError):
    """A graph is not simple. `fault` says what is wrong with the `edge`, and `cure` names the
    function of PyG's that mends it."""

    def __init__(self, edge: tuple[int, ...], fault: str, cure: str) -> None:
        super().__init__(edge, fault, cure)
        self.edge, self.fault, self.cure = edge, fault, cure

    def __str__(self) -> str:
        return (
            "this model needs a symmetric graph without loops or repeated edges, but the edge "
            f"{self.edge} {self.fault}; see torch_geometric.utils.{self.cure}"
        )


def check_simple(incidence: Incidence) -> None:
    """Raises a `NotSimple` that names an edge at fault. The receivers must be edge_index[0]."""
    rows = incidence.by_receiver
    ordered = group_rows(rows.other, rows.owners(), rows.size)  # by both ends
    ends = torch.stack([ordered.other, ordered.owners()])
    faults = [
        (ends[0] == ends[1], "is a loop", "remove_self_loops"),
        ((ends[:, 1:] == ends[:, :-1]).all(0), "is there more than once", "coalesce"),
    ]
    if not is_symmetric(incidence):
        sources, targets = ends.long()
        keys, keys_of_reverses = sources * rows.size + targets, targets * rows.size + sources
        faults.append((~torch.isin(keys, keys_of_reverses), "lacks its reverse", "to_undirected"))
    for found, fault, cure in faults:
        if found.any():
            edge = tuple(ends[:, int(found.nonzero()[0])].tolist())
            raise NotSimple(edge, fault, cure)


def _run_check(*arrays: Tensor) -> Tensor:
    check_simple(Incidence(Rows(*arrays[:3]), Rows(*arrays[3:])))
    return arrays[0].clone()


_ARGUMENTS = [f"Tensor {end}_{name}" for end in ("first", "second") for name in Rows._fields]
_CHECK_OP = define(
    "check_simple",
    f"({', '.join(_ARGUMENTS)}) -> Tensor",
    _run_check,
    lambda start, *rest: torch.empty_like(start),
)


def traced_simple(incidence: Incidence) -> Incidence:
    """`check_simple` in a traced program, which keeps an op only if something uses its result."""
    first, second = incidence
    return Incidence(Rows(_CHECK_OP(*first, *second), first.other, first.edge), second)
