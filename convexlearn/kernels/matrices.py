"""Lazy kernel matrices, which are accessed through blocks and products and need not be stored."""

import copy
import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import EPS, Floats, Indices, Rows
from convexlearn.kernels.compensated import multiply_compensated
from convexlearn.kernels.duplicate_rows import label_equal_rows
from convexlearn.kernels.feature_maps import FeatureMap
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.stored import combine_rows, gather_block
from convexlearn.kernels.tiled import PANEL_WIDTH, Points, Tiling, estimate_entry_cost
from convexlearn.runtime.memory import require_memory

#: Up to this many features, solving for w is both cheaper and more accurate than using the kernel.
MAX_EXPLICIT_FEATURES = 300
FLOAT32_EPS = float(np.finfo(np.float32).eps)
#: A product with a larger relative error is recomputed with compensated sums, up to this many entries.
_MAX_RELATIVE_ERROR, _MAX_COMPENSATED_ENTRIES = 1e-9, 1e7


class _CachedProduct(NamedTuple):
    beta: Floats
    result: Floats
    error: float
    accumulated_norm: float


class Definiteness(NamedTuple):
    """The result of `ensure_semidefinite` on a matrix that is not semidefinite by construction."""

    #: The smallest eigenvalue found before the shift, or 0 if none was negative.
    eigenvalue: float
    #: The value that was added to the diagonal.
    shift: float
    #: No eigenvalue of the shifted matrix is below minus this. Infinite if the matrix was not factorized.
    uncertainty: float
    #: The relative error of an entry that is attributed to rounding.
    entry_tolerance: float


class KernelMatrix(ABC):
    """The symmetric matrix K_ij = k(x_i, x_j) of some rows of a data set.

    Subclasses compute with row indices of the full data set. `index` maps the rows of this matrix to those.
    """

    #: The approximate time to compute one entry, in nanoseconds.
    entry_cost = 0.3
    #: The error of an entry, relative to the diagonal, in float64 and in a float32 product.
    rounding = float32_entry_error = 0.0
    #: The kernel's finite feature map and the rows that it applies to, or None.
    explicit: tuple[FeatureMap, Rows] | None = None
    #: The data set, for finding duplicate rows.
    data: Rows = None
    #: Whether the matrix is singular only if it has duplicate rows.
    strictly_definite = False
    #: None if the kernel is positive semidefinite by construction.
    definiteness: Definiteness | None = None
    _cached_product: _CachedProduct | None = None

    def __init__(self, diagonal: Floats) -> None:
        self.diagonal = diagonal
        self.index: Indices = np.arange(len(diagonal))

    @abstractmethod
    def _compute_block(self, rows: Indices, columns: Indices) -> Floats: ...

    @abstractmethod
    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats: ...

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), len(self.index)

    @property
    def diagonal_shift(self) -> float:
        """The value that was added to the diagonal to make the matrix positive semidefinite."""
        return 0.0 if self.definiteness is None else self.definiteness.shift

    @cached_property
    def _sqrt_diagonal(self) -> Floats:
        return np.sqrt(np.abs(self.diagonal))

    def take(self, rows: Indices) -> KernelMatrix:
        """The matrix of the given rows, which shares this one's data."""
        submatrix = copy.copy(self)
        submatrix.index, submatrix.diagonal, submatrix._cached_product = (
            self.index[rows],
            self.diagonal[rows],
            None,
        )
        vars(submatrix).pop("_sqrt_diagonal", None)
        return submatrix

    @property
    def has_few_features(self) -> bool:
        """Whether `get_explicit_features()` returns a matrix."""
        return self.explicit is not None and (
            self.explicit[0].is_identity or self.explicit[0].size <= MAX_EXPLICIT_FEATURES
        )

    def get_explicit_features(self, largest: float = MAX_EXPLICIT_FEATURES) -> FeatureMatrix | None:
        """Φ with ΦΦᵀ = K, if the kernel is linear or has an exact map of at most `largest` features."""
        if self.explicit is None:
            return None
        feature_map, X = self.explicit
        if not feature_map.is_identity and feature_map.size > largest:
            return None
        features = FeatureMatrix(feature_map(X if self._selects_all_rows(X.shape[0]) else X[self.index]))
        if not feature_map.is_identity:
            features.errors = EPS * features.column_magnitudes
        return features

    def _selects_all_rows(self, row_count: int) -> bool:
        return len(self.index) == row_count and bool((self.index[1:] > self.index[:-1]).all())

    def with_higher_precision(self) -> KernelMatrix | None:
        """The same matrix with more accurate but slower entries, or None if there is no such method."""
        return None

    def copy_metadata(self, other: KernelMatrix) -> None:
        """Copy the kernel metadata from another matrix of the same kernel and rows."""
        self.explicit, self.data, self.strictly_definite = other.explicit, other.data, other.strictly_definite
        self.definiteness = other.definiteness

    def label_distinct_rows(self) -> Indices | None:
        """An integer label for each row, shared by duplicates. None if the data are unavailable."""
        return None if self.data is None else label_equal_rows(self.data[self.index])

    def compute_block(self, rows: Indices, columns: Indices | None = None) -> Floats:
        """K[rows][:, columns] as a new array. The columns default to the rows."""
        rows = self.index[rows]
        return self._compute_block(rows, rows if columns is None else self.index[columns])

    def multiply_block(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool = False
    ) -> Floats:
        """K[rows][:, columns] @ coefficients. `use_float32` permits float32 arithmetic."""
        return self._compute_product(self.index[rows], self.index[columns], coefficients, use_float32)

    def to_dense(self) -> Floats:
        """The full matrix as a new, exactly symmetric array."""
        row_count = self.shape[0]
        require_memory(
            16.0 * row_count * row_count,
            f"The whole Gram matrix of {row_count:,} rows",
            'Use solver="auto" or cl.solve, which never form it, or fewer rows.',
        )
        result = self._compute_block(self.index, self.index)
        result += result.T
        result /= 2
        return result

    def dot(self, beta: Floats) -> Floats:
        """Kβ in float64. The last product is cached and updated, which is fast if few entries of β changed."""
        return self._update_cached_product(beta).result.copy()

    def estimate_dot_error(self, beta: Floats) -> Floats:
        """An estimate of the rounding error in each entry of `dot(beta)`."""
        cached = self._update_cached_product(beta)
        return cached.error * self._sqrt_diagonal + EPS * np.abs(cached.result)

    def _update_cached_product(self, beta: Floats) -> _CachedProduct:
        cached = self._cached_product
        difference = beta if cached is None else beta - cached.beta
        changed = difference.nonzero()[0]
        if cached is not None and not len(changed):
            return cached
        norm = math.sqrt(np.square(beta * self._sqrt_diagonal).sum())
        # An incremental update accumulates the rounding errors of all previous updates.
        accumulated_norm = (
            math.inf
            if cached is None
            else cached.accumulated_norm + np.linalg.norm(difference * self._sqrt_diagonal)
        )
        support = beta.nonzero()[0]
        if cached is not None and accumulated_norm <= 4 * norm and len(changed) < len(support):
            result = cached.result + self._compute_product(
                self.index, self.index[changed], difference[changed], False
            )
        elif len(support):
            result, accumulated_norm = (
                self._compute_product(self.index, self.index[support], beta[support], False),
                norm,
            )
        else:
            result, accumulated_norm = np.zeros(len(beta)), 0.0
        error = (self.rounding + 2 * EPS) * norm
        has_cancellation = error * self._sqrt_diagonal.max() > _MAX_RELATIVE_ERROR * np.abs(result).max()
        if has_cancellation and len(support) * len(beta) <= _MAX_COMPENSATED_ENTRIES:
            result = multiply_compensated(beta[support], self._compute_block(self.index[support], self.index))
            error, accumulated_norm = self.rounding * norm, math.inf
        self._cached_product = _CachedProduct(beta.copy(), result, error, accumulated_norm)
        return self._cached_product


class TiledMatrix(KernelMatrix):
    """A linear, polynomial or RBF kernel, computed on demand."""

    def __init__(self, points: Points) -> None:
        super().__init__(points.compute_diagonal())
        self.points = points
        self.entry_cost = points.entry_cost
        self.rounding = EPS * points.error_ulps / 2
        fits_float32 = 1e-15 < points.tiling.scale < 1e15 and self.diagonal.max(initial=0) < 1e15
        self._supports_float32 = fits_float32 and not points.tiling.direct_distances
        self.float32_entry_error = (
            FLOAT32_EPS * points.mean_error_ulps if self._supports_float32 else self.rounding
        )

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        return self.points.compute_block(rows, self.points.build_panel(columns))

    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats:
        points = self.points.as_float32 if use_float32 and self._supports_float32 else self.points
        scale = np.abs(coefficients).max() if points is not self.points else 1.0
        out = np.zeros(len(rows))
        for start in range(0, len(columns), PANEL_WIDTH):
            span = slice(start, start + PANEL_WIDTH)
            points.accumulate_product(
                rows, points.build_panel(columns[span]), coefficients[span] / scale, out
            )
        return out * scale

    def with_higher_precision(self) -> KernelMatrix | None:
        points = None if self.data is None else self.points.with_direct_distances(self.data)
        if points is None:
            return None
        result = TiledMatrix(points)
        result.copy_metadata(self)
        return result.take(self.index)


class LinearMatrix(KernelMatrix):
    """ΦΦᵀ, with large products computed through Φ. The diagonal and the tiles are created on demand."""

    rounding, float32_entry_error = EPS, 2 * FLOAT32_EPS

    def __init__(self, features: FeatureMatrix) -> None:
        self.index = np.arange(features.shape[0])
        self.features, self.explicit = features, (FeatureMap(features.shape[1]), features.values)
        self.entry_cost = estimate_entry_cost(features.values)

    @cached_property
    def diagonal(self) -> Floats:  # type: ignore[override]
        return self.features.squared_row_norms

    @cached_property
    def _tiled(self) -> TiledMatrix:
        return TiledMatrix(Tiling.prepare_polynomial(self.features.values, 1.0, 1, 0.0))

    def get_explicit_features(self, largest: float = MAX_EXPLICIT_FEATURES) -> FeatureMatrix:
        return (
            self.features
            if self._selects_all_rows(self.features.shape[0])
            else self.features.fetch_rows(self.index)
        )

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        return self._tiled._compute_block(rows, columns)

    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats:
        row_count = self.features.shape[0]
        if len(rows) * len(columns) < 8 * row_count:
            return self._tiled._compute_product(rows, columns, coefficients, use_float32)
        return self.features.dot(
            self.features.multiply_transpose(np.bincount(columns, coefficients, row_count))
        )[rows]


class StoredMatrix(KernelMatrix):
    """A matrix that is stored as a dense array."""

    def __init__(self, values: Floats, rounding: float = 0.0) -> None:
        super().__init__(values.diagonal().copy())
        self.values = np.require(values, np.float64, ["C", "W"])
        self.rounding = self.float32_entry_error = rounding

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        return gather_block(self.values, rows, columns)

    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats:
        return combine_rows(self.values, columns, coefficients, rows)


class ShiftedMatrix(KernelMatrix):
    """`source` plus `shift` times the identity."""

    def __init__(self, source: KernelMatrix, shift: float) -> None:
        super().__init__(source.diagonal + shift)
        self._source, self._shift, self.entry_cost = source, shift, source.entry_cost
        self.rounding, self.float32_entry_error = source.rounding, source.float32_entry_error

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        block = self._source.compute_block(rows, columns)
        return np.add(block, self._shift, out=block, where=rows[:, None] == columns)

    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats:
        beta = np.bincount(columns, coefficients, self._source.shape[0])
        return (
            self._source.multiply_block(rows, columns, coefficients, use_float32) + self._shift * beta[rows]
        )
