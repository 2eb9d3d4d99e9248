"""Which rank owns which node."""

import numpy as np
import torch
from torch import Tensor

WELL_ORDERED = 0.05  # of the edges cross between ranks


def partition(receivers: Tensor, senders: Tensor, nodes: int, ranks: int) -> Tensor:
    """Runs of nodes with about equal numbers of edges, in their own order or in reverse
    Cuthill-McKee's, whichever leaves fewer edges between ranks."""
    # A node counts as one edge, so that those without edges are spread too.
    work = torch.bincount(receivers, minlength=nodes) + 1

    def owners(order: Tensor) -> tuple[int, Tensor]:
        ordered = work[order]
        twice_middle = 2 * ordered.cumsum(0) - ordered
        owner = torch.empty(nodes, dtype=torch.int32)
        owner[order] = (twice_middle * ranks // max(2 * int(work.sum()), 1)).int()
        return int((owner[receivers] != owner[senders]).sum()), owner

    crossing, owner = owners(torch.arange(nodes))
    if crossing <= WELL_ORDERED * len(receivers) or len(receivers) >= 2**30:  # SciPy's is 32-bit
        return owner
    fewer, other = owners(_banded_order(receivers, senders, nodes))
    return other if fewer < crossing else owner


def _banded_order(receivers: Tensor, senders: Tensor, nodes: int) -> Tensor:
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    ones = np.ones(len(receivers), dtype=bool)
    matrix = sparse.csr_matrix((ones, (receivers.numpy(), senders.numpy())), (nodes, nodes))
    return torch.from_numpy(reverse_cuthill_mckee(matrix).astype(np.int64))
