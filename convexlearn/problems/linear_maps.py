"""Lazy linear maps on flattened arrays: sparse selections and scalings around a data matrix."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats, Indices
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.problems.constants import Features
from convexlearn.problems.terms.base import Entries, UnsupportedProblemError, is_uniform, multiply_entries

#: The most entries to which a product with a data matrix is expanded.
MAX_EXPANDED_ENTRIES = 1e8


@dataclass(slots=True)
class SparseMap:
    """A sparse matrix in coordinate form, in which a diagonal, a row or a column needs no index arrays.

    Entry k is `values[k]` at (`rows[k]`, `columns[k]`). An index of None stands for 0, 1, 2, …, and a
    single number stands for itself repeated.
    """

    shape: tuple[int, int]
    values: Entries = 1.0
    rows: Any = None
    columns: Any = None

    @classmethod
    def from_scipy(cls, matrix: Any) -> SparseMap:
        """Return the map of a SciPy matrix, as a selection if no row has two entries."""
        matrix = sp.csr_array(matrix)
        counts = np.diff(matrix.indptr)
        rows = np.repeat(np.arange(len(counts)), counts)
        if counts.max(initial=0) > 1:
            return cls(matrix.shape, matrix.data, rows, matrix.indices)
        is_diagonal = matrix.shape[0] == matrix.shape[1] > 1 and np.array_equal(rows, matrix.indices)
        values, columns = np.zeros(len(counts)), np.zeros(len(counts), np.intp)
        values[rows], columns[rows] = matrix.data, matrix.indices
        return cls(matrix.shape, values, None, None if is_diagonal else columns)

    @property
    def is_selection(self) -> bool:
        """Whether each output is a multiple of one input."""
        return self.rows is None

    @property
    def is_diagonal(self) -> bool:
        return self.rows is None and self.columns is None

    def get_triplets(self) -> tuple[Floats, Indices, Indices]:
        """Return the values, rows and columns as arrays."""
        indices = [
            np.arange(size) if index is None else index
            for index, size in zip((self.rows, self.columns), self.shape, strict=True)
        ]
        return tuple(np.broadcast_arrays(np.atleast_1d(self.values), *indices))  # type: ignore[return-value]

    def to_scipy(self) -> Any:
        values, rows, columns = self.get_triplets()
        return sp.csr_array((values, (rows, columns)), shape=self.shape)

    def apply(self, vector: Entries) -> Entries:
        """Return the product with a vector."""
        gathered = vector if self.columns is None or is_uniform(vector) else vector[self.columns]
        products = multiply_entries(self.values, gathered)
        if self.rows is None:
            return products
        rows = self.get_triplets()[1]
        return np.bincount(rows, np.broadcast_to(products, rows.shape), self.shape[0])

    def transpose(self) -> SparseMap:
        return SparseMap(self.shape[::-1], self.values, self.columns, self.rows)

    def scale_rows(self, factors: Entries) -> SparseMap:
        factors = factors if self.rows is None or is_uniform(factors) else factors[self.rows]
        return SparseMap(self.shape, multiply_entries(self.values, factors), self.rows, self.columns)

    def __matmul__(self, inner: SparseMap) -> SparseMap:
        shape = self.shape[0], inner.shape[1]
        if self.is_diagonal:
            return inner.scale_rows(self.values)
        if inner.is_selection:
            columns = self.columns if inner.columns is None else _gather(inner.columns, self.columns)
            if isinstance(self.rows, Integral) and isinstance(columns, Integral):
                return SparseMap(shape, self.apply(inner.values)[self.rows], np.full(1, self.rows), columns)
            return SparseMap(
                shape, multiply_entries(self.values, _gather(inner.values, self.columns)), self.rows, columns
            )
        left, right = self.to_scipy(), inner.to_scipy()
        _require_expandable(np.diff(right.indptr)[left.indices].sum(), shape)
        return SparseMap.from_scipy(left @ right)

    def __add__(self, other: SparseMap) -> SparseMap:
        if _is_same_index(self.rows, other.rows) and _is_same_index(self.columns, other.columns):
            return SparseMap(self.shape, self.values + other.values, self.rows, self.columns)
        return SparseMap.from_scipy(self.to_scipy() + other.to_scipy())


def _gather(entries: Entries, indices: Any) -> Entries:
    return entries if indices is None or is_uniform(entries) else entries[indices]


def _is_same_index(first: Any, second: Any) -> bool:
    return first is second or (is_uniform(first) and is_uniform(second) and first == second)


def _require_expandable(product_count: float, shape: tuple[int, int]) -> None:
    if min(product_count, shape[0] * shape[1]) > MAX_EXPANDED_ENTRIES:
        raise UnsupportedProblemError(
            f"a product of matrices has more than {MAX_EXPANDED_ENTRIES:.0e} entries"
        )


@dataclass(frozen=True, eq=False)
class DataMatrix:
    """Lazy features or an array, perhaps transposed, applied to each of `output_count` columns."""

    source: Any
    is_transposed: bool = False
    output_count: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        """The shape before it is repeated for each output."""
        return self.source.shape[::-1] if self.is_transposed else self.source.shape

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.source, Features)

    @property
    def is_implicit(self) -> bool:
        """Whether it is a factor of a Gram matrix, which is expensive to form."""
        return self.is_lazy and self.source.is_implicit

    def is_same_as(self, other: DataMatrix | None) -> bool:
        if other is None or (self.is_transposed, self.output_count) != (
            other.is_transposed,
            other.output_count,
        ):
            return False
        return self.source is other.source

    def transpose(self) -> DataMatrix:
        return DataMatrix(self.source, not self.is_transposed, self.output_count)

    def get_features(self) -> FeatureMatrix:
        """Return the entries, in the layout that solvers read."""
        if self.is_lazy and not self.is_transposed:
            return self.source.matrix
        values = self.source.matrix.values if self.is_lazy else self.source
        values = values.T if self.is_transposed else values
        return FeatureMatrix(
            sp.csr_array(values).sorted_indices() if sp.issparse(values) else np.ascontiguousarray(values)
        )


@dataclass(slots=True)
class LinearMap:
    """`outer`, or `outer` · `matrix` · `inner` if there is a data matrix."""

    outer: SparseMap
    matrix: DataMatrix | None = None
    inner: Any = None

    @property
    def is_diagonal(self) -> bool:
        return self.matrix is None and self.outer.is_diagonal

    def transpose(self) -> LinearMap:
        if self.matrix is None:
            return LinearMap(self.outer.transpose())
        return LinearMap(self.inner.transpose(), self.matrix.transpose(), self.outer.transpose())

    def premultiply(self, outer: SparseMap) -> LinearMap:
        return replace(self, outer=outer @ self.outer)

    def to_scipy(self, features: FeatureMatrix | None = None) -> Any:
        """Return the map as a CSR array. `features` replace the entries of the data matrix."""
        if self.matrix is None:
            return self.outer.to_scipy()
        values, count = (features or self.matrix.get_features()).values, self.matrix.output_count
        outer = self.outer.to_scipy()
        row_density = (values.nnz if sp.issparse(values) else values.size) / max(values.shape[0], 1)
        _require_expandable(outer.nnz * row_density, (outer.shape[0], values.shape[1] * count))
        expanded = outer @ (sp.kron(values, sp.eye_array(count), "csr") if count > 1 else values)
        return sp.csr_array(expanded) @ self.inner.to_scipy()
