"""Bad input gets an error that names the argument and the value."""

import pytest
import torch

import dnsd
from dnsd import ops

from .layers import inputs, make
from .support import device_for

EDGES = torch.tensor([[0, 1, 2], [1, 2, 0]])


@pytest.mark.parametrize(
    ("edge_index", "message"),
    [
        (torch.tensor([[0, 1], [2, 11]]), r"edge_index\[1, 1\] is 11, but with 11 nodes"),
        (torch.tensor([[0, -1], [2, 1]]), r"edge_index\[0, 1\] is -1"),
        (torch.tensor([[2**32], [0]]), "is 4294967296"),
        (EDGES.float(), "edge_index must be int64 or int32, not torch.float32"),
        (EDGES.T, r"not \[3, 2\]; pass edge_index.t\(\)"),
        (EDGES[0], r"shape \[2, E\], not \[3\]"),
        (EDGES.tolist(), "edge_index must be a tensor, not list"),
        (dnsd.Graph(EDGES, 3), "the Graph has 3 nodes but x has 11 rows"),
        (EDGES.to("meta"), "edge_index is on meta but x is on cpu"),
        (torch.eye(4).to_sparse(), r"must have shape \[11, 11\], not \[4, 4\]"),
    ],
)
def test_bad_edges(layer, edge_index, message):
    with pytest.raises((TypeError, ValueError), match=message):
        layer(inputs()[0], edge_index)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (torch.ones(4), r"edge_weight must have shape \[3\], not \[4\]"),
        (torch.ones(3, 2), "edge_attr needs a layer that was built with edge_dim"),
        (torch.ones(3).double(), "edge_weight is torch.float64 but x is torch.float32"),
        (torch.ones(3).long(), "edge_weight must be float32.*not torch.int64"),
    ],
)
def test_bad_weights(layer, weight, message):
    with pytest.raises((TypeError, ValueError), match=message):
        layer(inputs()[0], EDGES, weight)


X = torch.zeros(3, 12)
CONV, NSD = dnsd.DNSDConv(12, num_stalks=3), dnsd.GeneralNSDConv(4, 3, 8)
STATE, PAIR = X.view(3, 4, 3), (torch.zeros(3, 4),) * 2


def nsd_layer(**changed):
    given = {"u": torch.ones(3, 5), "weight": torch.ones(4, 10), "alpha": torch.tensor(1.0)}
    return ops.nsd_layer(STATE, EDGES, w1=torch.eye(4), w2=torch.eye(3), **given | changed)


def model(name="dnsd_diag", hidden=6, **options):
    return dnsd.create_model(name, 12, hidden, 2, **options)


BAD_CALLS = {
    r"x must have shape \[N, 12\], not \[3, 5\]": lambda: CONV(X[:, :5], EDGES),
    "x is torch.float64 but the layer is torch.float32": lambda: CONV(X.double(), EDGES),
    "x is on meta but the model is on cpu": lambda: model()(X.to("meta"), EDGES),
    "x must be float32.*not torch.int64": lambda: model()(X.long(), EDGES),
    "x must be a dense tensor": lambda: CONV(X.to_sparse(), EDGES),
    "only the forward pass of DNSDConv takes bip": lambda: model()((X, X), EDGES),
    "x_feat must be one tensor.*bipartite": lambda: NSD((X, X), STATE, EDGES),
    "edge_attr needs a layer that": lambda: CONV(X, EDGES, edge_attr=X),
    "edge_attr needs .* edge_dim": lambda: NSD(X, STATE, EDGES, edge_attr=X),
    r"x_stalk must have shape \[3, 4, 3\], not \[3, 3, 4\]": lambda: NSD(X, STATE.mT, EDGES),
    r"hidden_dim \(7\) must be divisible by num_stalks \(3\)": lambda: model(hidden=7),
    "keeps its width, .* num_stalks=": lambda: dnsd.DNSDConv(16, 16),
    "takes one number of channels": lambda: dnsd.DNSDConv(in_channels=16, out_channels=16),
    r"channels \(8\) must be divisible": lambda: dnsd.DNSDConv(8, num_stalks=3),
    "num_stalks must be at least 1, not 0": lambda: model(num_stalks=0),
    "num_layers must be a whole number, not 2.5": lambda: model(num_layers=2.5),
    "not 'dnsd_diagg'. Did you mean 'dnsd_diag'": lambda: model("dnsd_diagg"),
    "no option 'stalk_dropuot'. Did you mean 'stalk_dropout'": lambda: model(stalk_dropuot=0.1),
    "MLP has no option 'dropot'": lambda: model("mlp", dropot=0.1),
    "stalk_dropout must be a number from 0 to 1, not 2": lambda: model(stalk_dropout=2),
    "adj must be True or False, not 'no'": lambda: model(adj="no"),
    "layer_norm_mode must be one of .*not 'stalks'": lambda: model(layer_norm_mode="stalks"),
    "dnsd_diag has map_type='diagonal', not 'full'": lambda: model(map_type="full"),
    "flow must be one of .*not 'up'": lambda: dnsd.DNSDConv(6, num_stalks=3, flow="up"),
    "rank must be at least 1, not 0": lambda: dnsd.LowRankNSDConv(2, 2, 2, rank=0),
    "orth_strategy must be .*not 'qr'": lambda: dnsd.OrthogonalNSDConv(2, 2, 2, orth_strategy="qr"),
    "sparse_learner needs .*not 5": lambda: dnsd.GeneralNSDConv(2, 2, 2, 1, 5, sparse_learner=True),
    "variant must be one of .*not 'genral'": lambda: dnsd.NSDModel(2, 2, variant="genral"),
    "num_nodes must be at least 0, not -1": lambda: dnsd.Graph(EDGES, -1),
    "at most 2147418112 nodes": lambda: dnsd.Graph(EDGES, 2**31),
    "the back end must be one of .*not 'c'": lambda: dnsd.use_backend("c").__enter__(),
    "indices into, 3 edges, not": lambda: CONV.restriction_maps(X, EDGES, [3]),
    "layer must be one of 0, 1, 2, 3, not 4": lambda: model().restriction_maps(X, EDGES, layer=4),
    r"x must have shape \[N, d, f\]": lambda: ops.aggregate(X, EDGES, PAIR, PAIR),
    r"b\[1\] must have shape \[3, 4\], not": lambda: ops.aggregate(
        STATE, EDGES, PAIR, (PAIR[0], X)
    ),
    "a must be a pair": lambda: ops.aggregate(STATE, EDGES, X, PAIR),
    "width 16, not 4": lambda: ops.aggregate(STATE, EDGES, PAIR, PAIR, maps="full"),
    "a multiple of 8, not 4": lambda: ops.degree(EDGES, PAIR, 4, maps="low_rank"),
    r"must turn \[6, 4\] into": lambda: ops.aggregate(STATE, EDGES, PAIR, PAIR, maps=torch.sum),
    "is complex .*but maps are real": lambda: ops.aggregate(
        STATE, EDGES, PAIR, PAIR, maps=lambda raw: raw * 1j
    ),
    r"a must have shape \[3, 4, 4\], not": lambda: ops.aggregate_maps(STATE, EDGES, STATE, STATE),
    r"degree must have shape \[N, 4, 4\]": lambda: ops.inverse_root(STATE),
    "a must be a pair .*not NoneType": lambda: ops.aggregate(STATE, EDGES),
    "width 0, not 4": lambda: ops.aggregate(STATE, EDGES, PAIR, PAIR, maps="identity"),
    "only orthogonal maps can be gated": lambda: ops.degree(
        EDGES, PAIR, 3, maps=ops.Maps("diagonal", gated=True)
    ),
    "limit must be at least 0, not nan": lambda: ops.degree(
        EDGES, PAIR, 3, maps=ops.Maps("cayley", torch.nan)
    ),
    "maps must be one of .*not 'given'": lambda: ops.degree(EDGES, PAIR, 4, maps="given"),
    r"edge_weight must have shape \[3\]": lambda: ops.weighted_degree(EDGES, 3, edge_weight=X[0]),
    "but with 2 nodes": lambda: ops.weighted_degree(EDGES, 2),
    "fixed_stalks must be 1 or -1": lambda: ops.SheafLaplacian(EDGES, PAIR, 4, fixed_stalks=[2]),
    "chance must be a number from 0 to 1, not 2": lambda: ops.dropout(STATE, 2),
    "x must be a tensor, not list": lambda: ops.dropout([1.0], 0.5),
    r"u must have shape \[3, context\]": lambda: nsd_layer(u=torch.ones(2, 5)),
    r"weight must have shape \[(4|width), 10\]": lambda: nsd_layer(weight=torch.ones(4, 9)),
    r"alpha must have shape \[4\], not \[2\]": lambda: nsd_layer(alpha=torch.ones(2)),
    r"eps must have shape \[4\]": lambda: nsd_layer(eps=torch.ones(3)),
    "d=3 need raw values of width 3, not 4": lambda: nsd_layer(add_lp=True),
    "clamp needs .* d x d family": lambda: nsd_layer(clamp=True),
    "clamp needs": lambda: ops.SheafLaplacian(EDGES, PAIR, 4, clamp=True),
    r"shape \[3, 4, f\], not \[3, 3, 4\]": lambda: ops.SheafLaplacian(EDGES, PAIR, 4)(STATE.mT),
    r"x is torch.float64 but a\[0\]": lambda: ops.SheafLaplacian(EDGES, PAIR, 4)(STATE.double()),
    r"cross must have shape \[3, 4\]": lambda: ops.laplacian_from_products(
        STATE, EDGES, PAIR[0], X
    ),
    r"\(64\) must be divisible by num_stalks \(3\); 4 would": lambda: model("sheaf_general", 64),
    "sheaf_general has no option 'adj'": lambda: model("sheaf_general", adj=True),
    "has variant='general', not 'diagonal'": lambda: model("sheaf_general", variant="diagonal"),
    "x must be a tensor, not int": lambda: ops.edge_ends(EDGES, 3),
    "eps must be a tensor, not float": lambda: ops.dnsd_layer(
        STATE, EDGES, *[torch.nn.Linear(24, 4)] * 2, torch.eye(4), torch.eye(3), 0.0
    ),
    "x's f must be at least 1": lambda: ops.aggregate(STATE[:, :, :0], EDGES, PAIR, PAIR),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_call(message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        BAD_CALLS[message]()


def test_a_parameter_of_the_wrong_shape_never_reaches_a_kernel():
    layer = make("dnsd")
    layer.conv.W2 = torch.nn.Parameter(torch.zeros(2, 2))
    with pytest.raises(ValueError, match=r"w2 must have shape \[4, 4\], not \[2, 2\]"):
        layer(X, EDGES)
    layer.conv.W2 = None
    with pytest.raises(TypeError, match="w2 must be a tensor, not NoneType"):
        layer(X, EDGES)
    layer = make("dnsd")
    layer.norm.to("meta")
    with pytest.raises(ValueError, match="norm_weight is on meta"):
        layer(X, EDGES)
    nsd = dnsd.GeneralNSDConv(4, 3, 8)
    nsd.map_generator[0] = torch.nn.Linear(24, 5, bias=False)
    with pytest.raises(ValueError, match="width 16, not 5"):
        nsd(X, STATE, EDGES)


def test_a_size_that_cannot_be_allocated():
    x = torch.zeros(1, 1, 1).expand(3, 4, 2**44)
    with pytest.raises((RuntimeError, MemoryError), match="alloc"):
        ops.aggregate(x, EDGES, PAIR, PAIR)


def test_past_tritons_limit():
    device = device_for("triton")
    with dnsd.use_backend("triton"), pytest.raises(ValueError, match="d up to 64, not 65"):
        ops.inverse_root(torch.zeros(1, 65, 65, device=device))
