"""Minimum-norm solutions of sparse linear systems."""

from typing import Any

import numpy as np
import qdldl
from scipy import sparse

from convexlearn.arrays import Floats

#: Added to MMᵀ, whose diagonal is 1, so that dependent equations can be factorized without pivoting.
REGULARIZATION = 1e-12
REFINEMENT_STEPS = 3


def solve_least_norm(matrix: Any, target: Floats) -> Floats:
    """Return the shortest d with `matrix @ d` nearest to `target`, after scaling each row to unit norm."""
    norms = np.sqrt(matrix.multiply(matrix).sum(axis=1))
    rows, column_count = np.flatnonzero(norms > 0), matrix.shape[1]
    solution = np.zeros(column_count)
    if not len(rows):
        return solution
    matrix = sparse.diags_array(1 / norms[rows]) @ sparse.csr_array(matrix)[rows]
    target = target[rows] / norms[rows]
    system = sparse.block_array(
        [[sparse.eye_array(column_count), matrix.T], [None, -REGULARIZATION * sparse.eye_array(len(rows))]],
        format="csc",
    )
    try:
        factorization = qdldl.Solver(system, upper=True)
    except RuntimeError:  # Rounding produced a zero pivot.
        return solution
    for _ in range(REFINEMENT_STEPS):
        right_side = np.r_[np.zeros(column_count), target - matrix @ solution]
        solution += factorization.solve(right_side)[:column_count]
    return solution if np.isfinite(solution).all() else np.zeros(column_count)
