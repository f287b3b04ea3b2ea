"""A low-rank factor of a kernel matrix: randomly pivoted Cholesky, in blocks (Chen et al., 2022)."""

import numpy as np
from scipy.linalg import lapack

from convexlearn.arrays import Floats
from convexlearn.kernels.matrices import KernelMatrix
from convexlearn.runtime.threads import map_in_threads, split_range

#: A residual diagonal entry below this fraction of the largest diagonal entry is rounding error.
_PIVOT_TOLERANCE = 1e-11


def compute_sampled_factor(matrix: KernelMatrix, rank: int, block_count: int = 4) -> Floats:
    """U with UUᵀ ≈ K and at most `rank` columns. Pivots are sampled in proportion to the residual diagonal.

    A larger `block_count` selects fewer redundant pivots.
    """
    row_count, generator = matrix.shape[0], np.random.default_rng(0)
    factor, residual_diagonal, width = np.zeros((row_count, rank)), matrix.diagonal.copy(), 0
    min_pivot = _PIVOT_TOLERANCE * residual_diagonal.max()
    for _ in range(block_count):
        if residual_diagonal.max() <= min_pivot:
            break
        weights = np.maximum(residual_diagonal, 0)
        pivots = np.unique(generator.choice(row_count, rank // block_count, p=weights / weights.sum()))
        pivot_rows = factor[pivots, :width]
        triangle, order, block_rank, _ = lapack.dpstrf(
            matrix.compute_block(pivots) - pivot_rows @ pivot_rows.T, tol=min_pivot
        )
        accepted = order[:block_rank] - 1
        inverse = np.linalg.inv(np.triu(triangle[:block_rank, :block_rank]))
        _append_columns(
            factor,
            width,
            matrix.compute_block(np.arange(row_count), pivots[accepted]),
            pivot_rows[accepted],
            inverse,
        )
        residual_diagonal -= np.square(factor[:, width : width + block_rank]).sum(axis=1)
        width += block_rank
    return factor[:, : max(width, 1)]


def _append_columns(factor: Floats, width: int, columns: Floats, pivot_rows: Floats, inverse: Floats) -> None:
    def fill_rows(span: slice) -> None:
        factor[span, width : width + len(inverse)] = (
            columns[span] - factor[span, :width] @ pivot_rows.T
        ) @ inverse

    map_in_threads(fill_rows, split_range(len(factor), 0.02 * columns.size * (width + len(inverse))))
