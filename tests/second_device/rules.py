"""What a GPU would make of an op: whether it refuses the op, waits in it, or sums in any order."""

import torch

from .memory import tensors_in

# Beside those that torch tags. Each reads a status or a size back, or goes to a library that may.
WAITING = (
    "_linalg_check_errors _linalg_eigh _linalg_slogdet _linalg_solve_ex _linalg_svd linalg_eig "
    "linalg_inv_ex linalg_lstsq linalg_lu_factor_ex linalg_matrix_exp histc segment_reduce"
)
WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
ATOMIC = ("index_add", "index_reduce", "scatter_add", "scatter_reduce")


class Rules:
    """Those for one op. Each method takes a call's positional and keyword arguments."""

    def __init__(self, op):
        self.op = op
        self._name = op.overloadpacket.__name__
        self.touches_no_values = op.is_view or self._name == "set_"
        self.draws = torch.Tag.nondeterministic_seeded in op.tags
        self._always_waits = self._name in WAITING.split() or bool(WAITING_TAGS & set(op.tags))
        arguments = list(enumerate(op._schema.arguments))
        self._tensor_positions = [k for k, each in arguments if str(each.type) == "Tensor"]
        self._written = [
            (k, each.name)
            for k, each in arguments
            # The schema of batch norm does not say that it updates its statistics.
            if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_")
        ]

    def written(self, given, named):
        """The tensors that the op writes into."""
        return tensors_in([given[k] if k < len(given) else named.get(n) for k, n in self._written])

    def function_for(self, given):
        """The op; or all its overloads, where the dispatcher has unwrapped a tensor's number."""
        tensors = [given[k] for k in self._tensor_positions if k < len(given)]
        return self.op if all(map(torch.is_tensor, tensors)) else self.op.overloadpacket

    def check_devices(self, given, named):
        """A CPU tensor may be read as a single number, or as an index."""
        read = [given[0], *given[2:]] if self._name in INDEXING else given
        is_mixed = any(each.is_cpu and each.dim() for each in tensors_in([*read, *named.values()]))
        if is_mixed or any(each.is_cpu for each in self.written(given, named)):
            raise RuntimeError(f"{self.op} expected tensors on one device, but got card and cpu")

    def waits(self, given, named):
        """Whether the host must wait for the card, or the card read the host's memory."""
        if self._name in INDEXING:
            return any(index.dtype == torch.bool or index.is_cpu for index in tensors_in(given[1]))
        if self._name == "repeat_interleave":
            return named.get("output_size") is None
        return self._always_waits

    def sums_in_any_order(self, given, named):
        """Whether a GPU's result would change from run to run. It takes the host's aliases."""
        name = self._name.rstrip("_")
        if name == "cumsum":
            return _rounds(given[0])
        if name == "embedding_dense_backward":  # so it is with few rows and many indices
            return _rounds(given[0])
        if name not in ATOMIC:
            return False
        target, dim, index, values, *reduction = given
        if reduction in (["amax"], ["amin"]) or not _rounds(values):
            return False
        if name.startswith("index"):
            return len(index.unique()) < len(index)
        hits = torch.zeros_like(target, dtype=torch.int64)
        return bool((hits.scatter_add(dim, index, torch.ones_like(index)) > 1).any())


def _rounds(values):
    """Whether a sum of these depends on its order. One of whole numbers does not."""
    return values.is_floating_point() and bool(values.frac().any())
