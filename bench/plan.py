"""Which workload runs on which graph, and the targets that the results are held to."""

from typing import NamedTuple

from . import families, messages, typed
from .prices import BOUNDS, DROPOUT_MODELS, NSD_LAYERS, STACK_BOUNDS, name_of
from .workloads import FAMILIES
from .zoo import MODELS as ZOO


class Group(NamedTuple):
    """Contenders that take turns, so that a change in the machine's speed hits all alike."""

    workload: str
    graph: str
    contenders: tuple[str, ...]
    all_cores: bool = False
    turns: int = 3


OURS, SLOW, PLAIN = "dnsd", "edge by edge", "plain torch, compiled"
TWO, BUILD, CSR = "dnsd, two threads", "building a Graph", "CSR product"
GCN, TWO_PASSES, DROPOUT = "tight GCN", "dnsd, two passes", "dnsd, dropout"
QR, HOUSEHOLDER = "dnsd, qr", "dnsd, householder"
# The most GCNConv layers that each should cost on the ring.
HOST = {"dnsd, DNSD on a Graph": 1, "dnsd, DNSD on an edge_index": 1.5}
HOST |= {f"dnsd, {layer}": 1.5 for layer in NSD_LAYERS}
FEATURES = ("dnsd, 8 edge features", "dnsd, and their gradient")
PYG = ("GCNConv", "GATv2Conv")
PRODUCT = ("matrix product", "matrix product, two threads")
DIAGONAL = (CSR, "diagonal forward", "diagonal both")
OTHERS = (
    "identity forward",
    "identity both",
    "full forward",
    "full both",
    "degree both",
    "inverse root both",
    "update forward",
    "update both",
)
REAL = ("minesweeper", "tolokers")
LARGE = ("tolokers", "penn94")
SIZES = ("minesweeper", "tolokers", "cornell5", "penn94")

SPEED = [
    *(Group(name_of(*layer), graph, (OURS, GCN), turns=5) for layer in BOUNDS for graph in REAL),
    *(
        Group(f"{name_of(*layer)} stack", graph, (OURS, GCN), turns=5)
        for layer, (graph, _) in STACK_BOUNDS.items()
    ),
    Group("host work", "ring", ("GCNConv", *HOST), turns=20),
    *(Group("orthogonal maps", graph, (QR, HOUSEHOLDER), turns=5) for graph in REAL),
    *(
        Group(f"{name} epoch", graph, (OURS, TWO_PASSES, DROPOUT), turns=5)
        for name in DROPOUT_MODELS
        for graph in REAL
    ),
    Group(
        "4 layers", "minesweeper", (OURS, SLOW, PLAIN, f"{SLOW}, compiled", "reference"), turns=7
    ),
    Group("4 layers", "tolokers", (OURS, SLOW, PLAIN), turns=2),
    Group("4 layers", "minesweeper", (OURS, SLOW, PLAIN), all_cores=True),
    Group("4 layers", "tolokers", (OURS, SLOW, PLAIN), all_cores=True, turns=1),
    Group("operators", "tolokers", DIAGONAL + OTHERS),
    *(
        Group("operators", graph, DIAGONAL)
        for graph in ("synthetic", "minesweeper", "cornell5", "penn94", "star", "10x-penn94")
    ),
    *(Group("layer", graph, (OURS, GCN, BUILD, *PYG), turns=2) for graph in SIZES),
    *(Group("threads", graph, (OURS, TWO, *PRODUCT), turns=12) for graph in (*LARGE, "star")),
    Group("full-map layer", "tolokers", (OURS, SLOW), turns=2),
    Group("epoch", "synthetic", (OURS, SLOW)),
    Group("one-hot step", "penn94", (OURS, "input layer")),
    *(Group(f"{name} layer", "tolokers", (OURS, SLOW), turns=1) for name in FAMILIES),
    *(Group("edge features", graph, (OURS, *FEATURES), turns=8) for graph in REAL),
    *(Group(name, "tolokers", (OURS, SLOW), turns=1) for name in ZOO),
    *(
        Group(messages.name_of(name, *shape), graph, (OURS, GCN), turns=5)
        for name in messages.MODELS
        for shape in messages.SHAPES
        for graph in REAL
    ),
    Group("own function", "tolokers", (OURS, SLOW)),
    *(
        Group(families.name_of(name), "minesweeper", (OURS, GCN), turns=5)
        for name in families.MODELS
    ),
    *(
        Group(typed.workload_of(*layer), graph, (typed.TYPED, OURS), turns=5)
        for layer in typed.LAYERS
        for graph in REAL
    ),
    Group("typed epoch", "acm", (OURS, typed.SAGE, typed.SPARSE_SAGE), turns=5),
]
MEMORY = [
    *(Group("1-layer step", graph, (OURS, SLOW)) for graph in SIZES),
    *(
        Group(name, "penn94", (OURS,))
        for name in ("8-layer step", "8-layer full-map step", "one-hot step")
    ),
    Group("8-layer step", "10x-penn94", (OURS,)),
    *(Group(f"{name} step", "tolokers", (OURS,)) for name in FAMILIES),
    *(
        Group(name_of(layer, 4, 16), "penn94", (OURS,))
        for layer in ("DNSD diagonal", "DNSD full", *NSD_LAYERS)
    ),
    *(Group(f"{name} step", "penn94", (OURS,)) for name in (*ZOO, "dopri5")),
    *(Group(f"{families.name_of(name)} step", "penn94", (OURS,)) for name in families.MODELS),
]


def quick(groups: list[Group]) -> list[Group]:
    """Most workloads once, on a tiny graph and without the compiler: a smoke test."""
    neighbours = [messages.name_of(m, *s) for m in messages.MODELS for s in messages.SHAPES[1:]]
    neighbours += [families.name_of(name) for name in families.MODELS if name not in families.QUICK]
    neighbours += [typed.workload_of(*layer) for layer in typed.LAYERS[1:-1]]
    first = {g.workload: g for g in reversed(groups) if g.workload not in neighbours}
    return [
        Group(name, "tiny", tuple(c for c in group.contenders if "compiled" not in c), turns=1)
        for name, group in reversed(first.items())
    ]


class Target(NamedTuple):
    """`top` over `bottom` is at least (or, with `most`, at most) `bound`."""

    workload: str
    graph: str
    top: str
    bottom: str
    bound: float
    most: bool = False


TARGETS = [
    *(
        Target(name_of(*layer), graph, OURS, GCN, bound, most=True)
        for layer, bound in BOUNDS.items()
        for graph in REAL
    ),
    *(
        Target(f"{name_of(*layer)} stack", graph, OURS, GCN, bound, most=True)
        for layer, (graph, bound) in STACK_BOUNDS.items()
    ),
    *(Target("host work", "ring", name, "GCNConv", HOST[name], most=True) for name in HOST),
    *(Target("orthogonal maps", graph, QR, HOUSEHOLDER, 1.5, most=True) for graph in REAL),
    *(
        Target(f"{name} epoch", graph, DROPOUT, bottom, 1.15, most=True)
        for name in DROPOUT_MODELS
        for graph in REAL
        for bottom in (OURS, TWO_PASSES)
    ),
    Target("4 layers", "minesweeper", SLOW, OURS, 30),
    Target("4 layers", "tolokers", SLOW, OURS, 60),
    Target("4 layers", "minesweeper", PLAIN, OURS, 3),
    Target("4 layers", "tolokers", PLAIN, OURS, 4),
    *(Target("operators", graph, "diagonal forward", CSR, 1.3, most=True) for graph in LARGE),
    *(Target("operators", graph, "diagonal both", CSR, 4.5, most=True) for graph in LARGE),
    Target("operators", "tolokers", "identity forward", CSR, 1, most=True),
    Target("full-map layer", "tolokers", SLOW, OURS, 15),
    *(Target("layer", graph, "GCNConv", OURS, 1) for graph in LARGE),
    *(Target("layer", graph, "GATv2Conv", OURS, 5) for graph in LARGE),
    *(Target("threads", graph, OURS, TWO, 1.7) for graph in (*LARGE, "star")),
    *(Target("layer", graph, BUILD, OURS, 1, most=True) for graph in LARGE),
    Target("epoch", "synthetic", SLOW, OURS, 35),
    Target("one-hot step", "penn94", "input layer", OURS, 0.2, most=True),
    *(
        Target(
            f"{name} layer",
            "tolokers",
            SLOW,
            OURS,
            1 if name == "mlp" else 30 if name == "diagonal" else 10,
        )
        for name in FAMILIES
    ),
    *(Target("edge features", g, name, OURS, 1.6, most=True) for g in REAL for name in FEATURES),
    *(Target(name, "tolokers", SLOW, OURS, 20 if "Diag" in name else 10) for name in ZOO),
    *(
        Target(messages.name_of(name, *shape), graph, OURS, GCN, factor * bound, most=True)
        for name, (_, bound) in messages.MODELS.items()
        for shape in messages.SHAPES
        for graph, factor in (("minesweeper", 1), ("tolokers", 1.5))
        if factor == 1 or name != "edge MLP"
    ),
    Target("own function", "tolokers", SLOW, OURS, 5),
    *(
        Target(families.name_of(name), "minesweeper", OURS, GCN, entry.bound, most=True)
        for name, entry in families.MODELS.items()
        if entry.bound is not None
    ),
    *(
        Target(typed.workload_of(*layer), graph, typed.TYPED, OURS, 1.3, most=True)
        for layer in typed.LAYERS
        for graph in REAL
    ),
    *(
        Target("typed epoch", "acm", OURS, name, 0.5, most=True)
        for name in (typed.SAGE, typed.SPARSE_SAGE)
    ),
]
