"""Centering of the data, which avoids cancellation in expanded products."""

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.runtime.jit import jit_vectorized

_SAMPLE_ROWS = 256


def find_offset_center(X: Rows, min_ratio: float) -> Floats | None:
    """The median of each column for which it exceeds `min_ratio` times the spread, else 0. None if all are 0.

    Each entry occurs in X, so the subtraction is exact for nearby rows. A column with a large offset has few
    zeros, so a sparse matrix stays sparse when centered.
    """
    sample = X[:: max(X.shape[0] // _SAMPLE_ROWS, 1)]
    center = np.zeros(X.shape[1])
    columns = np.arange(X.shape[1])
    if sp.issparse(sample):
        columns = np.flatnonzero(np.bincount(sample.indices, minlength=X.shape[1]) > sample.shape[0] / 2)
        if not len(columns):
            return None
        sample = sample[:, columns].toarray()
    sorted_sample = np.sort(sample, axis=0)
    sample_size = len(sorted_sample)
    median, spread = (
        sorted_sample[sample_size // 2],
        sorted_sample[-1 - sample_size // 10] - sorted_sample[sample_size // 10],
    )
    spread = np.where(spread > 0, spread, sorted_sample[-1] - sorted_sample[0])
    center[columns] = np.where(np.abs(median) > min_ratio * spread, median, 0.0)
    return center if center.any() else None


def subtract_center(X: Rows, center: Floats | None) -> Rows:
    """X minus `center` in each row."""
    if center is None:
        return X
    if sp.issparse(X):
        return X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(center[None])
    return X - center


def compute_squared_norms(X: Rows) -> Floats:
    """‖x‖² for each row."""
    if not sp.issparse(X):
        return np.einsum("ij,ij->i", X, X)
    return _sum_sparse_squares(X.data, X.indptr)


@jit_vectorized
def _sum_sparse_squares(data: Floats, indptr: Indices) -> Floats:
    sums = np.zeros(len(indptr) - 1)
    for i in range(len(sums)):
        for value in data[indptr[i] : indptr[i + 1]]:
            sums[i] += value * value
    return sums
