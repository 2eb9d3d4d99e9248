"""The low end of a layer's spectrum."""

import functools
import warnings
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lobpcg

from .._progress import progress_bar
from .._sheaves.laplacian import laplacian_operator
from .._sheaves.layer import LayerSheaf

MOST_DENSE = 1000  # rows of a Laplacian that is written out
SPARE_VECTORS = 4  # beyond those that are wanted, whose last ones then converge sooner
ITERATIONS = 40
TOLERANCE = 3e-5  # of a residual; the eigenvalues lie from 0 to 2
# The preconditioner's steps are the inverses of Chebyshev's nodes from 0.06 to 2. LOBPCG's own work
# takes longer than a product does, so fewer iterations with several products each are quicker.
STEPS = 1 / (1.03 + 0.97 * np.polynomial.chebyshev.chebpts1(6))


def _roughly_solved(multiply: Callable[[np.ndarray], np.ndarray], right: np.ndarray) -> np.ndarray:
    """An approximation of L⁻¹ right, by a few steps of Richardson's iteration."""
    first, *others = STEPS
    solution = first * right
    for step in others:
        solution += step * (right - multiply(solution))
    return solution


def largest_component(sheaf: LayerSheaf) -> np.ndarray:
    """A mask of its nodes. The zeros of many small components would hide the rest of a spectrum."""
    ends = sheaf.joined_ends.cpu().numpy()
    size = max(sheaf.num_nodes, int(ends.max(initial=0)) + 1)
    adjacency = sparse.coo_matrix((np.ones(ends.shape[1], dtype=bool), tuple(ends)), (size, size))
    components = connected_components(adjacency, directed=False)[1][: sheaf.num_nodes]
    return np.asarray(components == np.bincount(components).argmax())


def lowest_eigenvalues(
    sheaf: LayerSheaf, component: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """That many of the normalised Laplacian's on those nodes, rising; and ‖L v - λ v‖ for each.

    LOBPCG finds every copy of a repeated eigenvalue, which Lanczos' method may not, and builds the
    maps once for all its vectors.
    """
    operator = laplacian_operator(sheaf, normalize=True)
    is_kept = np.repeat(component, sheaf.num_stalks)
    size = int(is_kept.sum())

    with progress_bar(
        True, total=ITERATIONS * len(STEPS), desc="spectrum", delay=2, leave=False
    ) as bar:

        def multiply(vectors: np.ndarray) -> np.ndarray:
            bar.update()
            if size == len(is_kept):
                return np.asarray(operator @ vectors)
            padded = np.zeros((len(is_kept), vectors.shape[1]))
            padded[is_kept] = vectors
            return np.asarray(operator @ padded)[is_kept]

        block = count + SPARE_VECTORS
        if size <= max(MOST_DENSE, 5 * block):  # LOBPCG needs five rows for each vector
            units = np.array_split(np.eye(size), size // 64 + 1, axis=1)
            values, vectors = np.linalg.eigh(np.hstack([multiply(each) for each in units]))
        else:
            start = np.random.default_rng(0).standard_normal((size, block))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # the residuals say how far it came
                inverse = functools.partial(_roughly_solved, multiply)
                values, vectors = lobpcg(
                    multiply, start, M=inverse, tol=TOLERANCE, maxiter=ITERATIONS, largest=False
                )
        lowest = values.argsort()[:count]
        values, vectors = values[lowest], vectors[:, lowest]
        return values, np.linalg.norm(multiply(vectors) - values * vectors, axis=0)
