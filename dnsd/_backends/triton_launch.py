"""Launch settings for the Triton kernels.

They follow from d, f and the family alone, so a new graph never causes a new compile, and nothing
is tuned on first call. A program has one warp wherever its tiles fit: sums across warps go through
shared memory, which on an NVIDIA H200 made such a walk several times slower.
"""

import dataclasses
import functools
import importlib
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .interface import NORM_EPSILON, Terms, UpdateForm
from .maps import Maps

if TYPE_CHECKING:
    from triton import JITFunction

SEGMENT = 256  # edges in one piece of a long row
UPDATE_PROGRAMS = 2048  # each sums its own share of the weights' gradients
WARP_TILE = 2048  # the most numbers of a tile that one warp holds
# The most numbers in one edge's or node's largest tile. Beyond it, features are taken in slices,
# and the update's two matrix products go to torch.
WIDEST_TILE = 2**13
MOST_STALKS = 64  # for d x d maps
MOST_CHANNELS = 2**17
MOST_THREADS = 2**32 - 1  # in one launch: HIP refuses more
WAVEFRONT = 64


@dataclasses.dataclass(frozen=True)
class Launch:
    """A kernel with its compile-time constants, and what has been compiled of it so far."""

    kernel: str  # its module in dnsd.kernels has the same name
    constants: dict[str, Any]  # in the order of the kernel's parameters
    warps: int
    wavefronts: int | None = None  # replaces `warps` on AMD's cards, whose warps are twice as wide
    compiled: dict[Any, Any] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def most_programs(self) -> int:
        return MOST_THREADS // (WAVEFRONT * self.warps)

    def programs_for(self, nodes: int) -> int:
        """How many programs a kernel needs whose programs loop over batches of nodes."""
        return int(min(ceiling(nodes, self.constants["BATCH"]), self.most_programs))

    def options(self, nvidia: bool) -> dict[str, Any]:
        """The options for Triton's compiler."""
        # Unless it is told the limit, ptxas spills a little to fit more warps on a multiprocessor.
        limit = {"maxnreg": min(255, 2**16 // (32 * self.warps))} if nvidia else {}
        warps = self.wavefronts if self.wavefronts and not nvidia else self.warps
        return {"num_warps": warps, "enable_fp_fusion": True, **limit}


def ceiling(count: int, size: int) -> int:
    """How many parts of that size hold `count` things."""
    return -(-count // size)


def padded(size: int) -> int:
    """The size of a tile that holds that many: the next power of two."""
    return 1 << max(size - 1, 0).bit_length()


def fill(numbers: int, wanted_batch: int) -> tuple[int, int]:
    """The batch and the warps, where one edge's or node's largest tile has that many numbers."""
    batch = max(min(wanted_batch, WARP_TILE // numbers), 1)
    return batch, min(max(numbers // WARP_TILE, 1), 16)


def batch_beside_weights(numbers: int) -> int:
    """The batch to ask of `fill` for a backward pass through W1 and W2. Its nodes get half of a
    warp's tile, since the weights, their transposes and their gradients stay in registers too."""
    return min(max(WARP_TILE // (2 * numbers), 1), 8)


def is_diagonal(maps: Maps, d: int, width: int) -> bool:
    return maps.family in ("diagonal", "identity") or (maps.family == "given" and width == d)


def columns_of(maps: Maps, d: int, width: int) -> int:
    """The number of columns in the tile of a map's raw values."""
    if is_diagonal(maps, d, width):
        return 1
    return 2 * padded(width // (2 * d)) if maps.family == "low_rank" else padded(d)


@functools.cache
def aggregate(
    walk: str, maps: Maps, terms: Terms, d: int, f: int, width: int, edge_dim: int
) -> tuple[Launch, Launch]:
    """The launch of one walk, and the one that adds up the pieces of its long rows."""
    dp, fp = padded(d), padded(f)
    forward = walk == "forward"
    columns = columns_of(maps, d, width)
    # The quickest batches have about one entry of a map for each thread.
    if is_diagonal(maps, d, width):
        numbers, wanted = 4 * dp * fp, min(32 // dp, 16)
    else:
        numbers = 2 * dp * dp * max(fp, columns)
        wanted = min((64 if forward else 32) // (dp * dp), 8)
    if edge_dim:  # both maps' edge_linear and their gradients stay in registers
        numbers += 6 * dp * columns * padded(edge_dim)
    batch, warps = fill(numbers, wanted)
    batch = 1 << (batch.bit_length() - 1)  # the power of two below
    warps = padded(warps)
    adding = adding_pieces(walk, d * f, width)
    summing = {
        "WALK": walk,
        "FAMILY": maps.family,
        "LIMIT": maps.limit,
        "GATED": maps.gated,
        "OWN": terms.own,
        "CROSS": terms.cross,
        "D": d,
        "F": f,
        "WIDTH": width,
        "DP": dp,
        "FP": fp,
        "CP": columns,
        "PART": adding.constants["PART"],
        "BATCH": batch,
        "SEGMENT": SEGMENT,
        "K": edge_dim,
        "KP": padded(edge_dim),
        # With K rows each, the programs' sums for edge_linear take as much memory as Q's gradient.
        "TURNS": max(edge_dim, 1) if walk == "senders" else 1,
    }
    return Launch("aggregate", summing, warps), adding


def adding_pieces(walk: str, channels: int, width: int) -> Launch:
    """The launch that adds up the pieces of that walk's long rows."""
    part = channels + (0 if walk == "forward" else 2 * width)
    constants = {
        "CHANNELS": channels,
        "PART": part,
        "NEAR": 2 * width if walk == "senders" else 0,
        "SEGMENT": SEGMENT,
        "BATCH": 8,
        "SPAN": min(padded(part), 128),
    }
    return Launch("add_pieces", constants, 1)


def update_fits(d: int, f: int) -> bool:
    """Whether the products with W1 and W2 fit a program's registers."""
    return padded(d) * padded(f) * padded(max(d, f)) <= WIDEST_TILE


@functools.cache
def update(form: UpdateForm, d: int, f: int, sums: int) -> Launch:
    """The launch of DNSD's node update, whose weights are `sums` numbers."""
    dp, fp = padded(d), padded(f)
    if update_fits(d, f):
        numbers = 2 * dp * fp * max(dp, fp)
        batch, warps = fill(numbers, batch_beside_weights(numbers))
    else:
        batch, warps = fill(4 * dp * fp, 8)
    constants = {
        "ODD": form.odd,
        "AS_PRINTED": form.as_printed,
        "NORM": form.norm,
        "EPSILON": NORM_EPSILON,
        "D": d,
        "F": f,
        "DP": dp,
        "FP": fp,
        "SUMS": sums,
        "BATCH": batch,
    }
    return Launch("update", constants, warps)


@functools.cache
def nsd_nodes(stage: str, dropout: float, d: int, f: int) -> Launch:
    """The launch of one of an NSD layer's passes over the nodes."""
    dp, fp = padded(d), padded(f)
    numbers = 2 * dp * fp * max(dp, fp)
    batch, warps = fill(numbers, batch_beside_weights(numbers) if stage == "mix_backward" else 8)
    keeps_any = dropout < 1
    constants = {
        "STAGE": stage,
        "LEAST": int(dropout * 2**32) if keeps_any else 0,  # the hash from which an entry is kept
        "SCALE": 1 / (1 - dropout) if keeps_any else 0.0,
        "D": d,
        "F": f,
        "DP": dp,
        "FP": fp,
        "BATCH": batch,
    }
    return Launch("nsd_nodes", constants, warps)


@functools.cache
def inverse_root(d: int) -> Launch:
    batch, warps = fill(4 * padded(d) ** 2 * min(padded(d), 16), 16)
    return Launch("inverse_root", {"D": d, "DP": padded(d), "BATCH": batch}, warps)


@functools.cache
def kernel(name: str) -> "JITFunction":
    """The kernel of that name, whose module, and with it Triton, is imported the first time."""
    return getattr(importlib.import_module(f"dnsd.kernels.{name}"), name)


def specialisation(
    arrays: tuple[Tensor | None, ...], amd: bool
) -> list[tuple[torch.dtype, bool, bool] | None]:
    """All that Triton compiles into a kernel about its arrays. On AMD cards it uses 32-bit offsets
    into storage of under 2 GiB."""

    def of_array(array: Tensor) -> tuple[torch.dtype, bool, bool]:
        is_aligned = array.data_ptr() % 16 == 0
        has_short_offsets = amd and array.untyped_storage().size() < 2**31
        return array.dtype, is_aligned, has_short_offsets

    return [None if array is None else of_array(array) for array in arrays]


def run(
    launch: Launch,
    programs: int,
    device: torch.device,
    arrays: tuple[Tensor | None, ...],
    sizes: tuple[int, ...] = (),
) -> None:
    """Launches that many programs on the current stream of `device`.

    Triton's own dispatch takes longer than most of these kernels run, so after the first launch
    the compiled kernel is called directly.
    """
    if programs == 0:
        return
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            return run(launch, programs, device, arrays, sizes)
    amd = torch.version.hip is not None
    key = (device, *specialisation(arrays, amd))
    compiled = launch.compiled.get(key)
    if compiled is not None:
        addresses = [None if array is None else array.data_ptr() for array in arrays]
        compiled[programs, 1, 1](*addresses, *sizes, *launch.constants.values())
        return
    options = launch.options(nvidia=not amd)
    compiled = kernel(launch.kernel)[(programs,)](*arrays, *sizes, **launch.constants, **options)
    if device.type == "cuda":
        launch.compiled[key] = compiled
