"""The elimination that a GPU uses in place of torch's solver."""

import pytest
import torch

from dnsd._elimination import gauss_jordan


@pytest.mark.parametrize("size", [0.1, 1, 1000])
@pytest.mark.parametrize("d", [1, 2, 5, 16])
def test_it_equals_torchs_solver_with_gradients(d, size):
    raw = (size * torch.randn(20, d, d, dtype=torch.float64)).requires_grad_()
    a, b = torch.eye(d) + raw - raw.mT, torch.randn(20, d, 3, dtype=torch.float64)

    def with_gradient(solution, log_determinant):
        loss = solution.sin().sum() + log_determinant.sum()
        return solution, log_determinant, *torch.autograd.grad(loss, raw, retain_graph=True)

    solution, pivots = gauss_jordan(a, b)
    found = with_gradient(solution, pivots.log().sum(1))
    expected = with_gradient(torch.linalg.solve(a, b), a.logdet())
    torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-7)
