"""Operations on wide sparse data whose memory use does not depend on the column count."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats, Indices, Rows


def find_used_columns(X: Rows, vector_count: int = 1) -> Indices | None:
    """Return the columns with stored entries, if X is sparse and smaller than `vector_count` dense rows.

    Column 0 is always included, so the result is never empty.
    """
    return np.union1d(X.indices, [0]) if sp.issparse(X) and vector_count * X.shape[1] > X.nnz else None


def select_columns(X: Rows, columns: Indices, append_norm: bool = False) -> Rows:
    """Return X[:, columns] as a CSR array, for nonempty ascending `columns`.

    `append_norm` adds a column with the norm of the other entries. That preserves the inner products and
    distances to rows that are zero outside `columns`.
    """
    X = X if sp.issparse(X) else sp.csr_array(X)
    indices = np.minimum(columns.searchsorted(X.indices), len(columns) - 1)
    is_kept = columns[indices] == X.indices
    indptr = np.concatenate([[0], np.cumsum(is_kept)])[X.indptr]
    selected = sp.csr_array((X.data[is_kept], indices[is_kept], indptr), shape=(X.shape[0], len(columns)))
    if not append_norm:
        return selected
    rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))[~is_kept]
    norms = np.sqrt(np.bincount(rows, X.data[~is_kept] ** 2, X.shape[0]))
    return sp.hstack([selected, sp.csr_array(norms[:, None])], format="csr")


@dataclass(frozen=True, eq=False)
class SparseWeights:
    """An array with a row for each column of X, which is `values` at the ascending `indices` and otherwise zero."""

    indices: Indices
    values: Floats
    column_count: int

    @classmethod
    def from_dense(cls, values: Floats, columns: Indices, column_count: int) -> SparseWeights:
        """Store the nonzero rows of `values`, which has a row for each of `columns`."""
        nonzero = np.flatnonzero(values.reshape(len(values), -1).any(axis=1))
        return cls(columns[nonzero], values[nonzero], column_count)

    def take(self, columns: Indices) -> Floats:
        """Return the rows at the ascending `columns`, as a dense array."""
        result, is_kept = np.zeros((len(columns), *self.values.shape[1:])), np.isin(self.indices, columns)
        result[columns.searchsorted(self.indices[is_kept])] = self.values[is_kept]
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        result = np.zeros((self.column_count, *self.values.shape[1:]), dtype)
        result[self.indices] = self.values
        result.flags.writeable = bool(copy)
        return result
