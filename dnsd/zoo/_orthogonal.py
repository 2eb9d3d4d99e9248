"""The orthogonal maps of Bodnar et al.: from parameters p [n, width] to matrices [n, d, d]."""

import functools
import math

import torch
from torch import Tensor

from .. import ops
from .._elimination import solve
from .._gpus import is_gpu


def orthogonal_width(orth: str, d: int) -> int:
    """How many parameters that kind of map takes."""
    if orth == "euler" and d not in (2, 3):
        raise ValueError(f"orth='euler' needs d = 2 or 3, not {d}")
    return d * (d + 1) // 2 if orth in ("cayley", "matrix_exp") else d * (d - 1) // 2


def lower_triangle(p: Tensor, d: int, offset: int) -> Tensor:
    """Matrices whose lower triangles hold p, row by row; with offset = -1, below the diagonal."""
    rows, columns = torch.tril_indices(d, d, offset, device=p.device)
    return p.new_zeros(p.shape[0], d * d).index_copy(1, rows * d + columns, p).unflatten(1, (d, d))


def _eye(like: Tensor, d: int) -> Tensor:
    return torch.eye(d, dtype=like.dtype, device=like.device)


def _skew(p: Tensor, d: int) -> Tensor:
    lower = lower_triangle(p, d, 0)
    return lower - lower.mT


def householder(p: Tensor, d: int) -> Tensor:
    """The product of the reflections along the columns of I plus p's strict lower triangle."""
    q = _eye(p, d).expand(p.shape[0], d, d)
    columns = (lower_triangle(p, d, -1) + q).mT
    for v in columns.split(1, dim=1):
        along = (q * v).sum(2, keepdim=True)
        q = q - along * (2 * v / v.square().sum(2, keepdim=True))
    return q


def matrix_exp(p: Tensor, d: int) -> Tensor:
    """The exponential of the skew matrix K that p fills."""
    if is_gpu(p.device):  # where torch's own would wait for the host
        identities = _eye(p, d).expand(p.shape[0], d, d)
        return ops.apply_node_maps(
            identities, lower_triangle(p, d, 0).flatten(1), maps="matrix_exp"
        )
    return torch.linalg.matrix_exp(_skew(p, d).contiguous())


def cayley(p: Tensor, d: int) -> Tensor:
    """(I - K/2)⁻¹ (I + K/2), for the skew matrix K that p fills."""
    half = _skew(p, d) / 2
    return solve(_eye(p, d) - half, _eye(p, d) + half)


def euler(p: Tensor, d: int) -> Tensor:
    """The rotation by 2πp in the plane, or R_z R_y R_x in space."""
    eye = _eye(p, d)
    planes = [(0, 1), (2, 0), (1, 2)][: p.shape[1]]
    turns = []
    for k, axes in enumerate(planes):
        angle = 2 * math.pi * p[:, k, None, None]
        first, second = (eye[axis] for axis in axes)
        onto_plane = (first + second).diag()
        quarter_turn = second.outer(first) - first.outer(second)
        turns.append(eye + (angle.cos() - 1) * onto_plane + angle.sin() * quarter_turn)
    return functools.reduce(torch.matmul, turns)


ORTHOGONAL = {build.__name__: build for build in (householder, matrix_exp, cayley, euler)}
