"""The operators that dnsd's own layers are written on, for building other sheaf models.

A state `x` is [N, d, f]: d stalks of width f. An edge goes from sender j to receiver i. With
`flow="source_to_target"`, as in PyG, `edge_index[1]` receives. All but `dirichlet_energy` is
differentiable, and takes memory for each edge's maps only where it says so.
"""

from ._backends.maps import Maps
from ._bipartite import bipartite_graph
from ._graph import Graph, edge_ends, weighted_graph
from ._ops.distance import edge_distance
from ._ops.dnsd_layer import dnsd_layer
from ._ops.draws import Draw
from ._ops.dropout import dropout
from ._ops.edge_blocks import laplacian_from_products
from ._ops.encode import encode, sparse_linear
from ._ops.held_layer import held_nsd_layer
from ._ops.inverse_root import inverse_root
from ._ops.laplacian import SheafLaplacian
from ._ops.later import on_this_backend, recomputed
from ._ops.node_maps import apply_node_maps, stalk_products
from ._ops.nsd_layer import nsd_layer, nsd_step
from ._ops.own_function import aggregate_function, edge_values
from ._ops.softmax import edge_softmax
from ._ops.stages import Threshold
from ._ops.sums import (
    aggregate,
    aggregate_maps,
    aggregate_one_end,
    degree,
    dirichlet_energy,
    weighted_degree,
)

__all__ = [
    "Draw",
    "Graph",
    "Maps",
    "SheafLaplacian",
    "Threshold",
    "aggregate",
    "aggregate_function",
    "aggregate_maps",
    "aggregate_one_end",
    "apply_node_maps",
    "bipartite_graph",
    "degree",
    "dirichlet_energy",
    "dnsd_layer",
    "dropout",
    "edge_distance",
    "edge_ends",
    "edge_softmax",
    "edge_values",
    "encode",
    "held_nsd_layer",
    "inverse_root",
    "laplacian_from_products",
    "nsd_layer",
    "nsd_step",
    "on_this_backend",
    "recomputed",
    "sparse_linear",
    "stalk_products",
    "weighted_degree",
    "weighted_graph",
]
