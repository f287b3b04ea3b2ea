"""Caching of the rows of a kernel matrix whose entries are slower to compute than to read."""

import numpy as np

from convexlearn.arrays import Floats, Indices
from convexlearn.kernels.matrices import KernelMatrix, StoredMatrix
from convexlearn.kernels.stored import combine_rows, gather_block
from convexlearn.kernels.tiled import PANEL_WIDTH
from convexlearn.runtime.jit import jit_vectorized
from convexlearn.runtime.memory import get_usable_memory
from convexlearn.runtime.threads import map_in_threads, split_range

#: The time per entry, in nanoseconds, above which caching is faster than recomputing.
_MIN_CACHED_ENTRY_COST = 1.5
_STRIP_WIDTH = 128


def limit_cache_bytes(cache_bytes: float) -> float:
    """`cache_bytes`, limited to a quarter of the usable memory."""
    return cache_bytes if cache_bytes < 2**26 else min(cache_bytes, get_usable_memory() / 4)


def add_row_cache(matrix: KernelMatrix, size: float) -> KernelMatrix:
    """The matrix with a row cache of at most `size` bytes, if its entries are expensive."""
    row_count = matrix.shape[0]
    if matrix.entry_cost < _MIN_CACHED_ENTRY_COST or size < 8 * row_count:
        return matrix
    return RowCache(
        matrix, max(int(limit_cache_bytes(min(size, 8.0 * row_count * row_count)) / (8 * row_count)), 1)
    )


def should_cache(matrix: KernelMatrix, required_bytes: float, cache_bytes: float) -> bool:
    """Whether the entries are expensive, and `required_bytes` of them fit in `cache_bytes`."""
    return (
        matrix.entry_cost >= _MIN_CACHED_ENTRY_COST
        and not matrix.has_few_features
        and required_bytes <= limit_cache_bytes(cache_bytes)
    )


def compute_symmetric_block(matrix: KernelMatrix, rows: Indices) -> Floats:
    """`matrix.compute_block(rows)`, computing about half of its entries."""
    block = np.empty((len(rows), len(rows)))
    for start in range(0, len(rows), _STRIP_WIDTH):
        stop = start + _STRIP_WIDTH
        block[start:, start:stop] = strip = matrix.compute_block(rows[start:], rows[start:stop])
        block[start:stop, stop:] = strip[_STRIP_WIDTH:].T
    return block


def precompute_if_expensive(matrix: KernelMatrix, cache_bytes: float) -> KernelMatrix:
    """The matrix of a full data set as a `StoredMatrix`, if its entries are expensive and fit in `cache_bytes`."""
    row_count = matrix.shape[0]
    if not should_cache(matrix, 8.0 * row_count * row_count, cache_bytes):
        return matrix
    stored = StoredMatrix(compute_symmetric_block(matrix, np.arange(row_count)), matrix.rounding)
    stored.copy_metadata(matrix)
    return stored


class RowCache(KernelMatrix):
    """Caches the first `capacity` rows that products use. By symmetry, no entry is computed twice.

    There is no eviction, because a solver's cyclic access pattern would evict each row before its reuse.
    """

    def __init__(self, source: KernelMatrix, capacity: int) -> None:
        super().__init__(source.diagonal)
        self.source, row_count = source, source.shape[0]
        self.rounding, self.definiteness = source.rounding, source.definiteness
        self.float32_entry_error = source.rounding if capacity == row_count else source.float32_entry_error
        self.values = np.empty((capacity, row_count))
        self._slots, self._cached_rows = np.full(row_count, -1), np.empty(0, np.intp)

    def with_higher_precision(self) -> KernelMatrix | None:
        return self.source.take(self.index).with_higher_precision()

    def cache_rows(self, rows: Indices) -> None:
        """Cache as many of `rows` as the remaining capacity allows."""
        new_rows = np.unique(rows[self._slots[rows] < 0])[: len(self.values) - len(self._cached_rows)]
        for start in range(0, len(new_rows), PANEL_WIDTH):
            self._append_rows(new_rows[start : start + PANEL_WIDTH])

    def _append_rows(self, new_rows: Indices) -> None:
        cached_count, uncached_rows = len(self._cached_rows), np.flatnonzero(self._slots < 0)
        target, cached_values = (
            self.values[cached_count : cached_count + len(new_rows)],
            self.values[:cached_count],
        )
        new_values, new_indices = self.source.compute_block(uncached_rows, new_rows), np.arange(len(new_rows))

        def copy_span(span: slice) -> None:
            _transpose_into(new_values, new_indices[span], uncached_rows, target[span])
            _transpose_into(cached_values, new_rows[span], self._cached_rows, target[span])

        map_in_threads(copy_span, split_range(len(new_rows), target.size))
        self._slots[new_rows], self._cached_rows = (
            cached_count + new_indices,
            np.concatenate([self._cached_rows, new_rows]),
        )

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        slots = self._slots[rows]
        missing = np.flatnonzero(slots < 0)
        if 2 * len(missing) > len(rows):
            return self.source.compute_block(rows, columns)
        block = gather_block(self.values, np.maximum(slots, 0), columns)
        if len(missing):
            block[missing] = self.source.compute_block(rows[missing], columns)
        return block

    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats:
        self.cache_rows(columns)
        slots = self._slots[columns]
        is_cached = slots >= 0
        result = combine_rows(self.values, slots[is_cached], coefficients[is_cached], rows)
        if not is_cached.all():
            result += self.source.multiply_block(
                rows, columns[~is_cached], coefficients[~is_cached], use_float32
            )
        return result


@jit_vectorized
def _transpose_into(source: Floats, columns: Indices, target_columns: Indices, target: Floats) -> None:
    """target[:, target_columns] = source[:, columns]ᵀ, a few cache lines at a time."""
    for start in range(0, len(target_columns), 32):
        stop = min(start + 32, len(target_columns))
        for k in range(len(columns)):
            row, column = target[k], np.uint64(columns[k])
            for i in range(np.uint64(start), np.uint64(stop)):
                row[np.uint64(target_columns[i])] = source[i, column]
