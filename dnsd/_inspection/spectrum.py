"""The low end of a layer's spectrum."""

import warnings

import numpy as np
from scipy.sparse.linalg import lobpcg

from .._progress import progress_bar
from .._sheaves.laplacian import laplacian_operator
from .._sheaves.layer import LayerSheaf

MOST_DENSE = 1000  # rows of a Laplacian that is written out
SPARE_VECTORS = 4  # beyond those that are wanted, whose last ones then converge sooner
ITERATIONS = 200
TOLERANCE = 1e-5  # of a residual; the eigenvalues lie from 0 to 2


def lowest_eigenvalues(sheaf: LayerSheaf, count: int) -> tuple[np.ndarray, np.ndarray]:
    """That many of the normalised Laplacian's in rising order, and ‖L v - λ v‖ for each.

    Nodes without edges are left out, since each would only add zeros. LOBPCG finds every copy of a
    repeated eigenvalue, which Lanczos' method may not, and builds the maps once for all vectors.
    """
    operator = laplacian_operator(sheaf, normalize=True)
    is_kept = np.repeat(sheaf.has_edges().cpu().numpy(), sheaf.num_stalks)
    size = int(is_kept.sum())
    if not size:
        return np.zeros(0), np.zeros(0)

    with progress_bar(True, total=ITERATIONS, desc="spectrum", delay=2, leave=False) as bar:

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
                values, vectors = lobpcg(
                    multiply, start, tol=TOLERANCE, maxiter=ITERATIONS, largest=False
                )
        lowest = values.argsort()[:count]
        values, vectors = values[lowest], vectors[:, lowest]
        return values, np.linalg.norm(multiply(vectors) - values * vectors, axis=0)
