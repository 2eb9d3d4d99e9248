"""Launch settings for the Triton kernels of `StageKernels`. Each is None where the call's tiles
would not fit a program, or where the kernel lacks one of its stages."""

import functools

from .interface import Terms
from .maps import Maps
from .stages import Message, Stages
from .triton_launch import (
    SEGMENT,
    WIDEST_TILE,
    Launch,
    adding_pieces,
    columns_of,
    fill,
    is_diagonal,
    padded,
)

WIDEST_NETWORK = 64  # a batch's messages and their gradients stay in registers
DOT_SIDE = 16  # the least that `tl.dot` takes
MOST_HEADS = 256
MOST_ROTATED = 16  # the largest d of a root without I


def message(walk: str, call: Message) -> tuple[Launch, Launch] | None:
    """The launch of one walk, and the one that adds up the pieces of its long rows."""
    stages, (_, d, f) = call.stages, call.x.shape
    if call.maps.gated or stages.root is not None or stages.draw_seed is not None:
        return None
    form = Stages(**{name: getattr(stages, name) for name in _FORM})
    edge_dim = 0 if call.features is None else call.features.edge_attr.shape[1]
    sizes = d, f, call.width(), call.raw.shape[2], edge_dim
    return _message(walk, call.maps, call.terms, form, stages.hidden_weight is not None, *sizes)


# The fields of `Stages` that are compiled in.
_FORM = ("tanh", "ends", "function", "layers", "inner", "activation", "slope", "activates_last")


@functools.cache
def _message(
    walk: str,
    maps: Maps,
    terms: Terms,
    form: Stages,
    has_hidden: bool,
    d: int,
    f: int,
    width: int,
    table: int,
    edge_dim: int,
) -> tuple[Launch, Launch] | None:
    dp, fp, columns = padded(d), padded(f), columns_of(maps, d, width)
    hp = padded(table) if has_hidden else 0
    if form.layers:
        fp = max(fp, max(padded(form.inner), DOT_SIDE) // dp)
    side = 1 if is_diagonal(maps, d, width) else dp
    of_features = (hp or dp * columns) * padded(edge_dim)
    tile = max(dp * side * max(fp, columns), dp * columns * hp, of_features)
    if tile > WIDEST_TILE:
        return None
    if form.layers:
        if dp * fp > WIDEST_NETWORK or DOT_SIDE * tile > WIDEST_TILE:
            return None
        batch, warps = DOT_SIDE, 4 if tile <= 32 else 8
    else:
        batch, warps = fill(8 * tile, 8)
    adding = adding_pieces(walk, d * f, table)
    constants = {
        "WALK": walk,
        "FAMILY": maps.family,
        "LIMIT": maps.limit,
        "TANH": form.tanh,
        "ENDS": form.ends,
        "OWN": terms.own,
        "CROSS": terms.cross,
        "FUNCTION": form.function,
        "LAYERS": form.layers,
        "INNER": form.inner,
        "ACTIVATION": form.activation,
        "SLOPE": form.slope,
        "LAST": form.activates_last,
        "NETWORK": form.network_size(d * f),
        "D": d,
        "F": f,
        "WIDTH": width,
        "TABLE": table,
        "K": edge_dim,
        "DP": dp,
        "FP": fp,
        "CP": columns,
        "HP": hp,
        "KP": padded(edge_dim),
        "PART": adding.constants["PART"],
        "BATCH": batch,
        "SEGMENT": SEGMENT,
    }
    wavefronts = 4 if form.layers else None
    return Launch("message", constants, warps, wavefronts), adding


@functools.cache
def node_maps(
    maps: Maps, tanh: bool, transposes: bool, d: int, f: int, width: int
) -> Launch | None:
    dp, fp, columns = padded(d), padded(f), columns_of(maps, d, width)
    tile = dp * (1 if is_diagonal(maps, d, width) else dp) * max(fp, columns)
    if tile > WIDEST_TILE:
        return None
    batch, warps = fill(4 * tile, 16)
    constants = {
        "FAMILY": maps.family,
        "LIMIT": maps.limit,
        "TANH": tanh,
        "TRANSPOSES": transposes,
        "D": d,
        "F": f,
        "WIDTH": width,
        "DP": dp,
        "FP": fp,
        "CP": columns,
        "BATCH": batch,
    }
    return Launch("node_maps", constants, warps)


@functools.cache
def softmax(walk: str, slope: float, heads: int) -> Launch | None:
    if heads > MOST_HEADS:
        return None
    hp = padded(heads)
    batch = min(MOST_HEADS // hp, 64)
    constants = {"WALK": walk, "SLOPE": slope, "HEADS": heads, "HP": hp, "BATCH": batch}
    return Launch("softmax", constants, 1)


@functools.cache
def bare_root(cut: float, floor: float, d: int) -> Launch | None:
    if d > MOST_ROTATED:
        return None
    batch, warps = fill(8 * padded(d) ** 3, 16)
    rounds = 5 + d.bit_length() if d > 2 else 1  # convergence is quadratic
    constants = {"CUT": cut, "FLOOR": floor, "ROUNDS": rounds, "D": d, "DP": padded(d)}
    return Launch("bare_root", constants | {"BATCH": batch}, warps)


@functools.cache
def next_term(sign: int, degree_size: int, root_size: int, d: int, f: int) -> Launch | None:
    dp, fp = padded(d), padded(f)
    tile = dp * fp * (dp if max(degree_size, root_size) > d else 1)
    if tile > WIDEST_TILE:
        return None
    batch, warps = fill(4 * tile, 8)
    sizes = {"DEGREE": degree_size, "ROOT": root_size, "D": d, "F": f, "DP": dp, "FP": fp}
    return Launch("next_term", {"SIGN": sign, **sizes, "BATCH": batch}, warps)
