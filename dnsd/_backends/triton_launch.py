"""Launch settings for the Triton kernels. They follow from d, f and the family alone, so a new
graph never causes a new compile, and nothing is tuned on first call."""

import functools
import importlib
from typing import Any, NamedTuple

import torch

from .interface import Maps, Terms

SEGMENT = 256  # edges in one piece of a long row
UPDATE_PROGRAMS = 2048  # each sums its own share of the weights' gradients
# The most numbers in one edge's or node's largest tile. Beyond it, features are taken in slices,
# and the update's two matrix products go to torch.
WIDEST_TILE = 2**13
MOST_STALKS = 64  # for d x d maps
MOST_CHANNELS = 2**17


class Launch(NamedTuple):
    kernel: str  # its module in dnsd.kernels has the same name
    constants: dict[str, Any]
    warps: int

    def options(self, nvidia: bool) -> dict[str, Any]:
        # Unless it is told the limit, ptxas spills a little to fit more warps on a multiprocessor.
        limit = {"maxnreg": min(255, 2**16 // (32 * self.warps))} if nvidia else {}
        return {"num_warps": self.warps, "enable_fp_fusion": True, **limit}


def padded(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def _fill(numbers: int, per_warp: int, most_batch: int) -> tuple[int, int]:
    """The batch and the warps with which each warp holds about `per_warp` of a tile's numbers."""
    return min(max(per_warp // numbers, 1), most_batch), min(max(numbers // per_warp, 1), 16)


def is_diagonal(maps: Maps, d: int, width: int) -> bool:
    return maps.family == "diagonal" or (maps.family == "given" and width == d)


@functools.cache
def aggregate(
    sweep: str, parts: bool, maps: Maps, terms: Terms, d: int, f: int, width: int, double: bool
) -> Launch:
    dp, fp = padded(d), padded(f)
    if is_diagonal(maps, d, width):
        columns, numbers = 1, dp * fp
        per_warp = TUNING["diagonal", sweep == "forward"]
    else:
        columns = 2 * padded(width // (2 * d)) if maps.family == "low_rank" else dp
        numbers = dp * dp * max(fp, columns)
        per_warp = TUNING["matrix", sweep == "forward"]
    batch, warps = _fill(numbers, per_warp // (2 if double else 1), 32)
    constants = {
        "SWEEP": sweep,
        "PARTS": parts,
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
        "PART": d * f + (0 if sweep == "forward" else 2 * width),
        "BATCH": batch,
        "SEGMENT": SEGMENT,
    }
    return Launch("aggregate", constants, warps)


# Numbers of the largest tile per warp, by kernel and by whether it is the forward pass.
TUNING = {
    ("diagonal", True): 1024,
    ("diagonal", False): 512,
    ("matrix", True): 2048,
    ("matrix", False): 1024,
    ("update", True): 1024,
    ("update", False): 512,
    ("inverse_root", True): 1024,
    ("inverse_root", False): 512,
}


def update_fits(d: int, f: int) -> bool:
    return padded(d) * padded(f) * padded(max(d, f)) <= WIDEST_TILE


@functools.cache
def update(forward: bool, form: tuple[Any, ...], d: int, f: int, sums: int) -> Launch:
    dp, fp = padded(d), padded(f)
    numbers = dp * fp * (max(dp, fp) if update_fits(d, f) else 4)
    batch, warps = _fill(numbers, TUNING["update", forward], 32)
    names = ("ODD", "AS_PRINTED", "NORM", "EPSILON", "D", "F", "DP", "FP", "SUMS", "BATCH")
    return Launch(
        "update", dict(zip(names, (*form, d, f, dp, fp, sums, batch), strict=True)), warps
    )


@functools.cache
def inverse_root(forward: bool, d: int) -> Launch:
    batch, warps = _fill(padded(d) ** 3, TUNING["inverse_root", forward], 32)
    return Launch("inverse_root", {"D": d, "DP": padded(d), "BATCH": batch}, warps)


@functools.cache
def kernel(name: str) -> Any:
    return getattr(importlib.import_module(f"dnsd.kernels.{name}"), name)


def run(launch: Launch, programs: int, device: torch.device, *arguments: Any) -> None:
    """On the current stream of `device`."""
    if programs == 0:
        return
    options = launch.options(nvidia=torch.version.hip is None)
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        kernel(launch.kernel)[(programs,)](*arguments, **launch.constants, **options)
