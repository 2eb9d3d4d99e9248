"""Which rank owns which node."""

import numpy as np
import torch
from torch import Tensor

WELL_ORDERED = 0.05  # of the edges cross between ranks


def partition(receivers: Tensor, senders: Tensor, nodes: int, ranks: int) -> Tensor:
    """Each node's rank. The ranks get runs of nodes with about equal numbers of edges, in their
    own order or in reverse Cuthill-McKee's, whichever leaves fewer edges between ranks."""
    # A node counts as one edge, so that those without edges are spread too.
    work = torch.bincount(receivers, minlength=nodes) + 1

    def cut(order: Tensor) -> tuple[Tensor, int]:
        """Each node's rank if that order is cut into runs, and how many edges then cross."""
        ordered = work[order]
        twice_middle = 2 * ordered.cumsum(0) - ordered
        owners = torch.empty(nodes, dtype=torch.int32)
        owners[order] = (twice_middle * ranks // max(2 * int(work.sum()), 1)).int()
        return owners, int((owners[receivers] != owners[senders]).sum())

    owners, crossing = cut(torch.arange(nodes))
    is_too_large_for_scipy = len(receivers) >= 2**30  # its indices are 32-bit
    if crossing <= WELL_ORDERED * len(receivers) or is_too_large_for_scipy:
        return owners
    banded_owners, banded_crossing = cut(_banded_order(receivers, senders, nodes))
    return banded_owners if banded_crossing < crossing else owners


def _banded_order(receivers: Tensor, senders: Tensor, nodes: int) -> Tensor:
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    ones = np.ones(len(receivers), dtype=bool)
    matrix = sparse.csr_matrix((ones, (receivers.numpy(), senders.numpy())), (nodes, nodes))
    return torch.from_numpy(reverse_cuthill_mckee(matrix).astype(np.int64))
