"""A feature matrix on Dask's workers. Each operation applies the in-memory one to every block."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from convexlearn.arrays import EPS, Floats, Indices, Rows
from convexlearn.errors import TooLargeError
from convexlearn.kernels.blocks import GATHER_LIMIT_KEY, RowBlocks, convert_block, get_gather_limit
from convexlearn.kernels.centering import subtract_center
from convexlearn.kernels.features import FeatureMatrix, compute_upper_factor
from convexlearn.kernels.matrices import MAX_EXPLICIT_FEATURES, KernelMatrix
from convexlearn.kernels.validation import check_rows, convert_rows
from convexlearn.runtime.memory import require_memory

_SAMPLE_ROWS = 256


def check_gather_limit(shape: tuple[int, int], operation: str, remedy: str) -> None:
    """Raise TooLargeError if `operation` would transfer more of X to this process than the gather limit."""
    if (byte_count := 8 * shape[0] * shape[1]) > get_gather_limit():
        raise TooLargeError(
            f"{operation} would gather {shape[0]:,} rows of a Dask array ({byte_count / 1e6:,.1f} MB). The limit is "
            f'{get_gather_limit() / 1e6:,.1f} MB. {remedy} Dask\'s setting "{GATHER_LIMIT_KEY}" raises the limit.'
        )


class RemoteFeatures(FeatureMatrix):
    """The rows `index` of `blocks`, with `center` subtracted from each."""

    in_memory = False

    def __init__(self, blocks: RowBlocks, index: Indices, center: Floats | None = None) -> None:
        self.blocks, self.index, self.center = blocks, index, center
        self.shape, self.errors, self.is_sparse = (len(index), blocks.array.shape[1]), 0.0, False
        self._cached_products: dict[str, tuple[Floats, Floats]] = {}

    @classmethod
    def from_array(cls, X: Any) -> RemoteFeatures:
        """The matrix of a Dask array with one column chunk, validated on the workers."""
        blocks = RowBlocks(X)
        features = cls(blocks, np.arange(blocks.starts[-1]))
        if 0 in features.shape:
            raise ValueError(f"X needs at least one row and one column, but has shape {features.shape}.")
        functions = {
            block_index: partial(_validate_block, (len(rows_in_block), X.shape[1]))
            for block_index, rows_in_block, _ in features._partitions
        }
        features.squared_row_norms = np.concatenate(blocks.apply_functions(functions, 0))
        return features

    @cached_property
    def _partitions(self) -> list[tuple[int, Indices, Any]]:
        return list(self._partition_rows(np.argsort(self.index, kind="stable")))

    def _partition_rows(self, sorted_rows: Indices) -> Iterator[tuple[int, Indices, Any]]:
        """Yield the index of each block that holds some of `sorted_rows`, those rows, and their indices in it."""
        starts, source_rows = self.blocks.starts, self.index[sorted_rows]
        boundaries = source_rows.searchsorted(starts)
        for block_index in np.flatnonzero(np.diff(boundaries)).tolist():
            span, count = (
                slice(boundaries[block_index], boundaries[block_index + 1]),
                int(starts[block_index + 1] - starts[block_index]),
            )
            local_rows = (source_rows[span] - starts[block_index]).astype(np.min_scalar_type(count))
            is_full_block = len(local_rows) == count and (np.diff(local_rows) == 1).all()
            yield block_index, sorted_rows[span], slice(None) if is_full_block else local_rows

    def map_blocks(
        self,
        function: Callable[..., Any],
        *vectors: Floats,
        combine: Callable[[list[Any]], Any] | None = None,
    ) -> list[Any]:
        functions = {
            block_index: partial(
                _apply_to_block,
                function,
                local_rows,
                self.center,
                [vector[rows_in_block] for vector in vectors],
            )
            for block_index, rows_in_block, local_rows in self._partitions
        }
        byte_count = 4 * self.shape[0] + sum(vector.nbytes for vector in vectors)
        return self.blocks.apply_functions(functions, byte_count, combine)

    def _collect_row_results(self, function: Callable[[FeatureMatrix], Floats]) -> Floats:
        parts = self.map_blocks(function)
        result = np.empty((self.shape[0], *parts[0].shape[1:]))
        for (_, rows_in_block, _), part in zip(self._partitions, parts, strict=True):
            result[rows_in_block] = part
        return result

    def _get_cached_product(
        self, name: str, factor: Floats, length: int, compute_product: Callable[[], Floats]
    ) -> Floats:
        """Cache the last product, because solvers and certificates often repeat one."""
        if not factor.any():
            return np.zeros((length, *factor.shape[1:]))
        cached = self._cached_products.get(name)
        if cached is None or not np.array_equal(cached[0], factor):
            cached = self._cached_products[name] = factor.copy(), compute_product()
        return cached[1].copy()

    def dot(self, w: Floats) -> Floats:
        return self._get_cached_product(
            "dot", w, self.shape[0], lambda: self._collect_row_results(methodcaller("dot", w))
        )

    def multiply_transpose(self, beta: Floats) -> Floats:
        def compute_product() -> Floats:
            return _sum_results(self.map_blocks(FeatureMatrix.multiply_transpose, beta, combine=_sum_results))

        return self._get_cached_product("transpose_dot", beta, self.shape[1], compute_product)

    def select(self, rows: Indices) -> RemoteFeatures:
        if len(rows) == self.shape[0] and (np.diff(rows) == 1).all():
            return self
        part = RemoteFeatures(self.blocks, self.index[rows], self.center)
        if "squared_row_norms" in vars(self):
            part.squared_row_norms = self.squared_row_norms[rows]
        return part

    def take(self, rows: Indices) -> Floats:
        check_gather_limit(
            (len(rows), self.shape[1]),
            "The exact solve near the margin",
            "Many rows are on the margin if rows are duplicated, w = 0 is optimal, the fit is exact, or hard "
            "constraints conflict. Use stronger regularization, or a smooth loss as in LSSVC or LSSVR.",
        )
        return (
            self.select(rows)._collect_row_results(_convert_to_dense)
            if len(rows)
            else np.empty((0, self.shape[1]))
        )

    def fetch_rows(self, rows: Indices) -> FeatureMatrix:
        is_within_limit = 8 * len(rows) * self.shape[1] <= get_gather_limit()
        return FeatureMatrix(self.take(rows)) if is_within_limit else self.select(rows)

    @cached_property
    def values(self) -> Floats:
        """All rows in local memory, for the solvers that need the entries."""
        check_gather_limit(
            self.shape,
            "Forming the matrices of this problem",
            'Use fewer rows, or an estimator that needs only products with X, such as SVC(kernel="linear").',
        )
        return self._collect_row_results(_convert_to_dense)

    def compute_moments(self, rows: Indices, weights: Floats, others: Floats) -> tuple[Floats, Floats]:
        column_count = self.shape[1]
        require_memory(
            300.0 * column_count**2, f"A Newton step on {column_count:,} columns", "Use fewer columns."
        )
        total = np.zeros((column_count, column_count + others.shape[1]))
        if len(rows):
            total = _sum_results(
                self.select(rows).map_blocks(_compute_moments, weights, others, combine=_sum_results)
            )
        return total[:, :column_count], total[:, column_count:]

    def compute_qr_factor(
        self, rows: Indices, weights: Floats, others: Floats, checkpoint: Callable[[], object] = bool
    ) -> Floats:
        return _merge_upper_factors(
            self.select(rows).map_blocks(_compute_upper_factor, weights, others, combine=_merge_upper_factors)
        )

    def center_columns(self) -> tuple[FeatureMatrix, Floats | None]:
        return self._centered or (self, None)

    @cached_property
    def _centered(self) -> tuple[FeatureMatrix, Floats] | None:
        sample = self.select(np.arange(0, self.shape[0], max(self.shape[0] // _SAMPLE_ROWS, 1)))
        center = FeatureMatrix(sample._collect_row_results(_convert_to_dense)).center_columns()[1]
        return None if center is None else (self.subtract_center(center), center)

    def subtract_center(self, centre: Floats) -> RemoteFeatures:
        return RemoteFeatures(
            self.blocks, self.index, centre if self.center is None else self.center + centre
        )

    @cached_property
    def squared_row_norms(self) -> Floats:
        return self._collect_row_results(attrgetter("squared_row_norms"))

    @cached_property
    def column_magnitudes(self) -> Floats:
        return np.max(self.map_blocks(attrgetter("column_magnitudes")), axis=0)

    def __getitem__(self, rows: Indices) -> Any:
        """The given rows as a Dask array, with one chunk per source block and ascending run of `rows`."""
        runs = np.split(rows, np.flatnonzero(np.diff(self.index[rows]) < 0) + 1)
        return self.blocks.build_array(
            [
                (
                    block_index,
                    len(rows_in_block),
                    partial(_apply_to_block, _convert_to_dense, local_rows, self.center, []),
                )
                for run in runs
                for block_index, rows_in_block, local_rows in self._partition_rows(run)
            ]
        )

    def copy(self) -> RemoteFeatures:
        """Return self, because Dask's blocks are immutable."""
        return self


class RemoteMatrix(KernelMatrix):
    """The linear kernel's ΦΦᵀ, which is solved through Φ."""

    has_few_features = True

    def __init__(self, features: RemoteFeatures) -> None:
        super().__init__(features.squared_row_norms)
        self.features, self.rounding = features, EPS

    def take(self, rows: Indices) -> KernelMatrix:
        return RemoteMatrix(self.features.select(rows))

    def get_explicit_features(self, largest: float = MAX_EXPLICIT_FEATURES) -> FeatureMatrix:
        return self.features

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        return self.features.values[rows] @ self.features.values[columns].T

    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats:
        beta = np.bincount(columns, coefficients, self.shape[0])
        return self.features.dot(self.features.multiply_transpose(beta))[rows]


def _validate_block(shape: tuple[int, int], block: Rows) -> Floats:
    if block.shape != shape:
        raise ValueError(f"A block of X has shape {block.shape}, but X.chunks specifies {shape}.")
    return FeatureMatrix(check_rows(convert_block(block))).squared_row_norms


def _apply_to_block(
    function: Callable[..., Any], local_rows: Any, center: Floats | None, vectors: list[Floats], block: Rows
) -> Any:
    return function(
        FeatureMatrix(subtract_center(convert_rows(convert_block(block)[local_rows]), center)), *vectors
    )


def _convert_to_dense(part: FeatureMatrix) -> Floats:
    return part.take(np.arange(part.shape[0]))


def _compute_moments(part: FeatureMatrix, weights: Floats, others: Floats) -> Floats:
    return np.hstack(part.compute_moments(np.arange(len(weights)), weights, others))


def _compute_upper_factor(part: FeatureMatrix, weights: Floats, others: Floats) -> Floats:
    return part.compute_qr_factor(np.arange(len(weights)), weights, others)


def _sum_results(parts: list[Floats]) -> Floats:
    return np.sum(parts, axis=0)


def _merge_upper_factors(factors: list[Floats]) -> Floats:
    return compute_upper_factor(np.vstack(factors))
