"""A matrix of explicit features, with the products that the solvers need."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.kernels.centering import compute_squared_norms, find_offset_center, subtract_center
from convexlearn.kernels.stored import combine_rows
from convexlearn.runtime.jit import jit_vectorized
from convexlearn.runtime.threads import map_in_threads, split_range

#: Centering copies the matrix, so it applies only to columns whose offset is this many times their spread.
_MIN_OFFSET_RATIO = 4.0


class FeatureMatrix:
    """Φ, with one row per training row. `values` is a float64 array or a CSR array.

    Solvers access the data only through these methods, so a subclass may store it remotely.
    """

    #: Whether all rows are in the memory of this process.
    in_memory = True
    _cached_dot: tuple[Floats, Floats] | None = None

    def __init__(self, values: Rows, errors: Floats | float = 0.0) -> None:
        self.values = values
        #: The rounding error in each column, if the features were computed from the data.
        self.errors = errors
        self.shape: tuple[int, int] = values.shape
        self.is_sparse = sp.issparse(values)

    def _split_rows(self) -> list[slice]:
        # Slicing a sparse matrix copies it, which costs more than a second core saves.
        return split_range(self.shape[0], 0 if self.is_sparse else 0.2 * self.values.size)

    def _slice_rows(self, span: slice) -> Rows:
        return self.values if self.is_sparse else self.values[span]

    def map_blocks(self, function: Callable[..., Any], *vectors: Floats) -> list[Any]:
        """function(block, *the entries of `vectors` for its rows) for each row block, run where it is stored."""
        return [function(self, *vectors)]

    def dot(self, w: Floats) -> Floats:
        """Φw."""
        # A solver, the certificate and the extraction request the same product in succession.
        cached = self._cached_dot
        if cached is None or not np.array_equal(cached[0], w):
            parts = map_in_threads(lambda span: self._slice_rows(span) @ w, self._split_rows())
            cached = self._cached_dot = w.copy(), np.concatenate(parts)
        return cached[1].copy()

    def multiply_transpose(self, beta: Floats) -> Floats:
        """Φᵀβ."""
        if beta.ndim == 1 and not self.is_sparse and self.shape[1] >= 16 and self.shape[0] > 2000:
            support = (beta != 0).nonzero()[0]
            if 2 * len(support) < len(beta):
                return combine_rows(self.values, support, beta[support], np.arange(self.shape[1]))
        return np.sum(
            map_in_threads(lambda span: self._slice_rows(span).T @ beta[span], self._split_rows()), axis=0
        )

    def take(self, rows: Indices) -> Floats:
        """The given rows, as a new dense array."""
        return self.values[rows].toarray() if self.is_sparse else self.values.take(rows, axis=0)

    def fetch_rows(self, rows: Indices) -> FeatureMatrix:
        """The matrix of the given rows."""
        return FeatureMatrix(self.values[rows] if self.is_sparse else self.take(rows), self.errors)

    def select(self, rows: Indices) -> FeatureMatrix:
        """The matrix of the given rows. Unlike `subset`, it never transfers remote rows to this process."""
        return self.fetch_rows(rows)

    def compute_moments(self, rows: Indices, weights: Floats, others: Floats) -> tuple[Floats, Floats]:
        """Σ weights_i φ_i φ_iᵀ and Σ φ_i others_iᵀ over the given rows, for nonnegative weights."""
        column_count = self.shape[1]
        if self.is_sparse:
            part = self.values[rows]
            part.sort_indices()
            gram = _compute_sparse_gram(
                part.data, part.indices, part.indptr, part.tocsc().indices, weights, column_count
            )
            return gram, part.T @ others
        step = max(2**16 // column_count, 512)

        def compute_partial_moments(span: slice) -> Floats:
            second_moment, cross_moment = (
                np.zeros((column_count, column_count)),
                np.zeros((others.shape[1], column_count)),
            )
            selected, sqrt_weights, extra_columns = (
                rows[span],
                np.sqrt(weights[span]),
                np.ascontiguousarray(others[span]),
            )
            for start in range(0, len(selected), step):
                part = slice(start, start + step)
                block = _gather_scaled_rows(
                    self.values, selected[part], sqrt_weights[part], extra_columns[part], cross_moment
                )
                second_moment += block.T @ block
            return np.hstack([second_moment, cross_moment.T])

        cost = len(rows) * column_count * (0.5 + 0.015 * column_count)
        total = np.sum(
            map_in_threads(
                compute_partial_moments, split_range(len(rows), cost, grain=1e5 + 10 * column_count**2)
            ),
            axis=0,
        )
        return total[:, :column_count], total[:, column_count:]

    def compute_qr_factor(
        self, rows: Indices, weights: Floats, others: Floats, checkpoint: Callable[[], object] = bool
    ) -> Floats:
        """An R with RᵀR = Σ weights_i m_i m_iᵀ over the given rows, where m = (others, φ).

        This tall-skinny QR factorization does not square the condition number, as `moments` does.
        `checkpoint` is called before each block.
        """
        column_count = others.shape[1] + self.shape[1]
        step = max(2**16 // column_count, 4 * column_count)

        def factorize_span(span: slice) -> Floats:
            triangle, indices = np.empty((0, column_count)), np.arange(len(rows))[span]
            for selected in np.split(indices, range(step, len(indices), step)):
                checkpoint()
                block = np.hstack([others[selected], self.take(rows[selected])]) * np.sqrt(
                    weights[selected, None]
                )
                triangle = compute_upper_factor(np.vstack([triangle, block]))
            return triangle

        return np.vstack(map_in_threads(factorize_span, split_range(len(rows), len(rows), grain=4 * step)))

    def center_columns(self) -> tuple[FeatureMatrix, Floats | None]:
        """This matrix with the columns that have a large offset centered, and the center, or None."""
        centre = find_offset_center(self.values, _MIN_OFFSET_RATIO)
        return self if centre is None else self.subtract_center(centre), centre

    def subtract_center(self, centre: Floats) -> FeatureMatrix:
        """This matrix with `centre` subtracted from each row."""
        return FeatureMatrix(subtract_center(self.values, centre), self.errors)

    @cached_property
    def squared_row_norms(self) -> Floats:
        """‖φ_i‖² for each row."""
        return compute_squared_norms(self.values)

    @cached_property
    def squares(self) -> Rows:
        """The square of each entry."""
        return self.values**2

    @cached_property
    def column_magnitudes(self) -> Floats:
        """The largest magnitude in each column."""
        if not self.is_sparse:
            return np.max(
                map_in_threads(lambda span: _compute_column_maxima(self.values[span]), self._split_rows()),
                axis=0,
            )
        sizes = np.zeros(self.shape[1])
        np.maximum.at(sizes, self.values.indices, np.abs(self.values.data))
        return sizes


def compute_upper_factor(matrix: Floats) -> Floats:
    """The R of a QR factorization."""
    return qr(matrix, mode="raw", check_finite=False)[1]


@jit_vectorized
def _gather_scaled_rows(
    values: Floats, rows: Indices, factors: Floats, extra_columns: Floats, cross_moment: Floats
) -> Floats:
    """values[rows], each times its factor. In the same pass, add extra_columnsᵀ values[rows] to `cross_moment`."""
    scaled = np.empty((len(rows), values.shape[1]))
    for i in range(len(rows)):
        row, factor = np.uint64(rows[i]), factors[i]
        for k in range(values.shape[1]):
            scaled[i, k] = factor * values[row, k]
        for j in range(len(cross_moment)):
            extra_value = extra_columns[i, j]
            for k in range(values.shape[1]):
                cross_moment[j, k] += extra_value * values[row, k]
    return scaled


@jit_vectorized
def _compute_column_maxima(values: Floats) -> Floats:
    sizes = np.zeros(values.shape[1])
    for i in range(values.shape[0]):
        for k in range(values.shape[1]):
            sizes[k] = max(sizes[k], abs(values[i, k]))
    return sizes


@jit_vectorized
def _compute_sparse_gram(
    data: Floats, indices: Indices, indptr: Indices, rows: Indices, weights: Floats, column_count: int
) -> Floats:
    """The weighted Gram matrix of the columns of a CSR array with sorted indices.

    `rows` holds the row indices in CSC order, so that the result is written one row at a time.
    """
    gram, next_entry = np.zeros((column_count, column_count)), indptr[:-1].copy()
    for i in rows:
        first = next_entry[i]
        next_entry[i] += 1
        target, factor = gram[indices[first]], weights[i] * data[first]
        for k in range(np.uint64(first), np.uint64(indptr[i + 1])):
            target[np.uint64(indices[k])] += factor * data[k]
    for j in range(column_count):
        gram[j + 1 :, j] = gram[j, j + 1 :]
    return gram
