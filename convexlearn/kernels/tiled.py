"""Multithreaded, tiled evaluation of a kernel between two sets of rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.kernels import tiles
from convexlearn.kernels.centering import compute_squared_norms, find_offset_center, subtract_center
from convexlearn.kernels.sparse_columns import find_used_columns, select_columns
from convexlearn.runtime.threads import map_in_threads, split_range

PANEL_WIDTH = 512
#: Below this density, the sparse loops are faster than BLAS.
_MAX_SPARSE_DENSITY = 0.13
#: A panel of sparse rows is stored dense while it has at most this many columns.
_MAX_DENSE_PANEL_COLUMNS = 1024
#: Expanding ‖x − z‖² has an error of about γ‖x‖² ULPs. Above this, it is summed from differences.
_MAX_EXPANSION_ULPS = 2e3
_MAX_DENSIFIED_ENTRIES = 5e7


@dataclass(frozen=True)
class Tiling:
    """The parameters and data layout for k(x, z) = link(scale ⟨x, z⟩ + shift(x) + shift(z))."""

    scale: float
    degree: int
    constant: float
    sparse: bool
    center: Floats | None = None
    #: Whether squared distances are summed from differences, not expanded.
    direct_distances: bool = False
    #: For wide sparse data, the columns that the layout keeps. One more holds the norm of the others.
    columns: Indices | None = None

    @classmethod
    def prepare_polynomial(cls, X: Rows, gamma: float, degree: int, coef0: float) -> Points:
        """X in the layout for (γ⟨x, z⟩ + c)^q."""
        return cls(gamma, degree, coef0, _is_sparse_enough(X), columns=find_used_columns(X)).prepare_points(X)

    @classmethod
    def prepare_gaussian(cls, X: Rows, gamma: float) -> Points:
        """X in the layout for exp(−γ‖x − z‖²)."""
        scale, entry_count = 2 * gamma / math.log(2), X.shape[0] * X.shape[1]
        if gamma == 0:
            return cls.prepare_polynomial(X, 0.0, 0, 1.0)
        if entry_count <= 2000:
            return cls(scale, tiles.EXPONENTIAL, 0.0, sparse=False, direct_distances=True).prepare_points(X)
        sparse, columns = _is_sparse_enough(X), find_used_columns(X)
        center = find_offset_center(_compact_columns(X, columns), 1.0 if sparse else 0.2)
        expanded = cls(scale, tiles.EXPONENTIAL, 0.0, sparse, center, columns=columns).prepare_points(X)
        return (expanded.error_ulps > _MAX_EXPANSION_ULPS and expanded.with_direct_distances(X)) or expanded

    def prepare_points(self, X: Rows) -> Points:
        """X in the layout that the tiles read."""
        X = _compact_columns(X, self.columns)
        if self.sparse:
            values = subtract_center(X if sp.issparse(X) else _convert_to_csr(X), self.center)
        else:
            values = subtract_center(X.toarray() if sp.issparse(X) else X, self.center)
            # A single memory layout needs a single compilation.
            values = np.require(values, np.float64, ["C", "W"])
        if self.degree == tiles.EXPONENTIAL and not self.direct_distances:
            return Points(self, values, compute_squared_norms(values) * (-self.scale / 2))
        return Points(self, values, np.full(X.shape[0], self.constant / 2))


def estimate_entry_cost(X: Rows) -> float:
    """The approximate time of one kernel value between rows of X, in nanoseconds."""
    if not sp.issparse(X):
        return 0.3 + 0.02 * X.shape[1]
    return 0.3 + (0.06 if X.shape[1] <= _MAX_DENSE_PANEL_COLUMNS else 0.15) * X.nnz / max(X.shape[0], 1)


def _compact_columns(X: Rows, columns: Indices | None) -> Rows:
    return X if columns is None else select_columns(X, columns, append_norm=True)


def _convert_to_csr(X: Floats) -> Rows:
    # Several times faster than SciPy's conversion, which goes through the COO format.
    flat_indices = np.flatnonzero(X != 0)
    indptr = flat_indices.searchsorted(np.arange(len(X) + 1) * X.shape[1])
    return sp.csr_array((X.ravel()[flat_indices], flat_indices % X.shape[1], indptr), shape=X.shape)


def _is_sparse_enough(X: Rows) -> bool:
    if sp.issparse(X):
        return X.nnz < _MAX_SPARSE_DENSITY * X.shape[0] * X.shape[1]
    sample = X[:: max(len(X) // 64, 1)]
    return X.size > 1e5 and np.count_nonzero(sample) < _MAX_SPARSE_DENSITY * sample.size


def _convert_to_operand(values: Rows) -> Any:
    if not sp.issparse(values):
        return values
    index_type = np.int32 if max(values.nnz, *values.shape) < 2**31 else np.int64
    parts = zip((values.data, values.indices, values.indptr), (None, index_type, index_type), strict=True)
    return tuple(np.require(part, dtype, ["C", "W"]) for part, dtype in parts)


@dataclass(frozen=True)
class Points:
    """Rows of data in the layout of a `Tiling`."""

    tiling: Tiling
    values: Rows
    shifts: Floats

    @cached_property
    def entry_cost(self) -> float:
        return estimate_entry_cost(self.values)

    @cached_property
    def error_ulps(self) -> float:
        """The maximum error of a kernel value, in ULPs of the largest value."""
        if self.tiling.degree == tiles.EXPONENTIAL:
            return 1 + 2 * float(np.abs(self.shifts).max(initial=0))
        return 1.0 + self.tiling.degree

    @property
    def mean_error_ulps(self) -> float:
        """The mean of that error over the rows."""
        return 1 + float(np.abs(self.shifts).mean()) * (self.tiling.degree == tiles.EXPONENTIAL)

    @cached_property
    def as_float32(self) -> Points:
        """The rows in float32, which is twice as fast and accurate enough for a solver's search."""
        return Points(self.tiling, self.values.astype(np.float32), self.shifts.astype(np.float32))

    @cached_property
    def _operand(self) -> Any:
        return _convert_to_operand(self.values)

    def with_direct_distances(self, X: Rows) -> Points | None:
        """The source rows X with distances summed from differences, or None if that gains no accuracy."""
        tiling = self.tiling
        is_too_large = sp.issparse(X) and X.shape[0] * self.values.shape[1] > _MAX_DENSIFIED_ENTRIES
        if tiling.degree != tiles.EXPONENTIAL or tiling.direct_distances or is_too_large:
            return None
        return replace(tiling, sparse=False, center=None, direct_distances=True).prepare_points(X)

    def compute_diagonal(self) -> Floats:
        """k(x, x) for each row."""
        if self.tiling.degree == tiles.EXPONENTIAL:
            return np.ones(len(self.shifts))
        return (
            self.tiling.scale * compute_squared_norms(self.values) + self.tiling.constant
        ) ** self.tiling.degree

    def build_panel(self, columns: Indices) -> tuple[Any, ...]:
        """The given rows as the right-hand side of `compute_block` or `accumulate_product`."""
        tiling, scale = self.tiling, self.shifts.dtype.type(self.tiling.scale)
        if not tiling.sparse:
            values = np.ascontiguousarray(self.values.take(columns, axis=0).T)
        elif self.values.shape[1] <= _MAX_DENSE_PANEL_COLUMNS:
            values = tiles.densify_transposed(self._operand, columns, self.values.shape[1])
        else:
            values = self.values[columns].T.tocsr()
        if not tiling.direct_distances:
            values *= scale
        distance_scale = -tiling.scale / 2 if tiling.direct_distances else 0.0
        is_wide = not tiling.sparse and self.values.shape[1] > 64
        return _convert_to_operand(values), self.shifts[columns], tiling.degree, distance_scale, is_wide

    def compute_block(self, rows: Indices, panel: tuple[Any, ...]) -> Floats:
        """The kernel between `rows` and a panel."""
        out = np.empty((len(rows), len(panel[1])), self.shifts.dtype)
        map_in_threads(
            lambda span: tiles.fill_block(self._operand, self.shifts, rows[span], *panel, out[span]),
            split_range(len(rows), out.size * self.entry_cost),
        )
        return out

    def accumulate_product(
        self,
        rows: Indices,
        panel: tuple[Any, ...],
        coefficients: Floats,
        out: Floats,
        outputs: Indices | None = None,
    ) -> None:
        """Add the kernel between `rows` and a panel, times `coefficients`ᵀ, to `out` or to its columns `outputs`."""
        if outputs is not None and out.shape[1] == 1:
            coefficients, out, outputs = coefficients[0], out[:, 0], None
        weights = np.require(coefficients.T, self.shifts.dtype, ["C", "W"])
        map_in_threads(
            lambda span: tiles.accumulate_product(
                self._operand, self.shifts, rows[span], *panel, weights, out[span], outputs
            ),
            split_range(len(rows), len(rows) * len(panel[1]) * self.entry_cost),
        )
