"""*Polynomial Neural Sheaf Diffusion* (Borgi, Silvestri and Liò, 2025)."""

import dataclasses
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from .._checks import check_choice, check_tensor
from .._tensors import constants
from ._discrete import DiscreteSheafDiffusion
from ._model import mix
from ._sheaf import SheafOptions

# P_1 as (A, B). The later ones are all 2 x P_k - P_{k-1}.
CHEBYSHEV = {
    "ChebyshevType1": (1, 0),
    "ChebyshevType2": (2, 0),
    "ChebyshevType3": (2, -1),
    "ChebyshevType4": (2, 1),
    "Chebyshev": (1, 0),
    "ChebyshevInterpolation": (1, 0),
}


@dataclasses.dataclass(frozen=True)
class PolynomialOptions(SheafOptions):
    polynomial_type: str = "ChebyshevType1"
    poly_layers_K: int = 3
    gegenbauer_lambda: float = 1.0
    jacobi_alpha: float = 0.0
    jacobi_beta: float = 0.0
    lambda_max_choice: str = "analytic"
    use_embedding: bool = True
    use_epsilons: bool = True
    task: str = "classification"
    detach_norm: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        kinds = (*CHEBYSHEV, "Gegenbauer", "Legendre", "Jacobi")
        check_choice("polynomial_type", self.polynomial_type, kinds)
        check_choice("lambda_max_choice", self.lambda_max_choice, ["analytic"])
        check_choice("task", self.task, ("classification", "regression"))
        self.check_above(-1, "jacobi_alpha", "jacobi_beta")

    def recurrence(self, k: int) -> tuple[float, float, float]:
        """A, B and C in P_{k+1} = (A x + B) P_k - C P_{k-1}, where P_0 = 1 and P_{-1} = 0."""
        if self.polynomial_type in CHEBYSHEV:
            return (2, 0, 1) if k else (*CHEBYSHEV[self.polynomial_type], 0)
        if self.polynomial_type != "Jacobi":
            g = 0.5 if self.polynomial_type == "Legendre" else self.gegenbauer_lambda
            return 2 * (k + g) / (k + 1), 0, (k + 2 * g - 1) / (k + 1) if k else 0
        # As published, which is not the textbook's.
        a, b = self.jacobi_alpha, self.jacobi_beta
        if k == 0:
            return (a + b + 2) / 2, (a - b) / (a + b + 2), 0
        m = 2 * k + a + b
        return (
            2 * (k + 1) * (k + a + b + 1) / ((m + 1) * (m + 2) + 1e-8),
            (b * b - a * a) / (m * (m + 2) + 1e-8),
            2 * (k + a) * (k + b) / (m * (m + 1) + 1e-8),
        )


class PolynomialSheafDiffusion(DiscreteSheafDiffusion):
    """With Z = W1 dropout(X) W2ᵀ, and λ a bound on the eigenvalues of L::

    Y = Σ_k θ_k P_k(2 L / λ - I) Z + hp_alpha (X - L Z / λ)      X' = (1 + tanh eps) X - ELU(Y)
    """

    _Options = PolynomialOptions
    _keeps_unused_weights = True

    def __init__(self, *, input_dim: int, output_dim: int, **options: Any) -> None:
        super().__init__(input_dim=input_dim, output_dim=output_dim, **options)
        settings = self.options
        unused = []
        if settings.polynomial_type != "Gegenbauer":
            unused.append("gegenbauer_lambda")
        if settings.polynomial_type != "Jacobi":
            unused += ["jacobi_alpha", "jacobi_beta"]
        if self._kind != "general":
            unused.append("detach_norm")
        if not settings.use_embedding:
            unused.append("input_dropout")
        self._warn_if_set(unused)
        self.poly_logits = nn.Parameter(torch.zeros(settings.poly_layers_K + 1))
        self.hp_alpha = nn.Parameter(torch.zeros(()))
        self.epsilons.requires_grad_(bool(settings.use_epsilons))

    def reset_parameters(self) -> None:
        """Gives all weights new start values."""
        super().reset_parameters()
        nn.init.zeros_(self.poly_logits)
        nn.init.zeros_(self.hp_alpha)

    def _embed(self, x: Tensor) -> Tensor:
        if self.options.use_embedding:
            return super()._embed(x)
        check_tensor("with use_embedding=False, x", x, "N", self.channels, sparse=True)
        return x.to_dense()

    def _read_out(self, logits: Tensor) -> Tensor:
        return logits if self.options.task == "regression" else super()._read_out(logits)

    def _is_nsd_layer(self) -> bool:
        return False

    def _detaches_roots(self) -> bool:
        return self._kind == "general" and self.options.normalised and self.options.detach_norm

    def _filter(
        self, x: Tensor, laplacian: ops.SheafLaplacian, graph: ops.Graph, layer: int
    ) -> Tensor:
        # As published, the diagonal model uses neither W1 nor W2, and drops out last.
        z = x if self._kind == "diag" else mix(self.drop(x), *self._mixers(layer))
        bound = self._eigenvalue_bound(graph)
        theta = self._theta()
        theta = theta.to(torch.promote_types(theta.dtype, torch.float32))
        rows = [self.options.recurrence(k) for k in range(self.options.poly_layers_K)]
        a, b, c = constants([v for row in rows for v in row], theta).view(-1, 3).unbind(1)
        steps = torch.stack([2 * a / bound, b - a, c], dim=1)
        if rows and rows[0][0] >= 0.5:  # L Z / λ is then safely had from the first two terms
            low_pass = torch.stack([a[0] - b[0], torch.ones_like(a[0])]) / (2 * a[0])
            theta = theta - self.hp_alpha * F.pad(low_pass, (0, len(rows) - 1))
        else:
            x = x - laplacian(z) / bound
        y = laplacian.polynomial(z, theta, steps).addcmul_(self.hp_alpha, x)
        return self.drop(y) if self._kind == "diag" else y

    def _eigenvalue_bound(self, graph: ops.Graph) -> Tensor | int:
        """λ, which no eigenvalue of L is above."""
        if self.options.normalised or graph.num_edges == 0:
            return 2
        return 2 * ops.weighted_degree(graph, graph.num_nodes).max().to(self.hp_alpha.dtype)

    def _theta(self) -> Tensor:
        """The polynomials' coefficients."""
        logits = self.poly_logits
        if self.options.polynomial_type != "ChebyshevInterpolation":
            return logits.softmax(0)
        k = torch.arange(len(logits), dtype=logits.dtype, device=logits.device)
        return 2 / len(k) * torch.cos(k.outer(k + 0.5) * (math.pi / len(k))) @ logits


class DiscreteDiagSheafDiffusionPolynomial(PolynomialSheafDiffusion):
    """Polynomial sheaf diffusion with diagonal maps."""

    _kind = "diag"


class DiscreteBundleSheafDiffusionPolynomial(PolynomialSheafDiffusion):
    """Polynomial sheaf diffusion with orthogonal maps."""

    _kind = "bundle"


class DiscreteGeneralSheafDiffusionPolynomial(PolynomialSheafDiffusion):
    """Polynomial sheaf diffusion with d x d maps."""

    _kind = "general"
