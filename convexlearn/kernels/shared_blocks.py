"""A cache of kernel values for problems that each use two groups of rows, as one-vs-one classifiers do."""

import numpy as np

from convexlearn.arrays import Floats, Indices
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.matrices import MAX_EXPLICIT_FEATURES, KernelMatrix, StoredMatrix
from convexlearn.kernels.row_cache import compute_symmetric_block, should_cache
from convexlearn.runtime.threads import get_thread_count, map_in_threads


def with_shared_blocks(matrix: KernelMatrix, groups: Indices, cache_bytes: float) -> KernelMatrix:
    """The matrix with each group's diagonal block cached, if entries are expensive and fit in `cache_bytes`."""
    counts = np.sort(np.bincount(groups)).astype(float)
    required_bytes = 8 * (counts @ counts + get_thread_count() * counts[-2:].sum() ** 2)
    return _GroupBlockCache(matrix, groups) if should_cache(matrix, required_bytes, cache_bytes) else matrix


class _GroupBlockCache(KernelMatrix):
    """Caches only diagonal blocks, because the block between two groups is used by one problem."""

    def __init__(self, source: KernelMatrix, groups: Indices) -> None:
        super().__init__(source.diagonal)
        self._source, self._groups = source, groups
        self._group_rows = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
        self._diagonal_blocks = map_in_threads(
            lambda rows: compute_symmetric_block(source, rows), self._group_rows
        )

    def _compute_block(self, rows: Indices, columns: Indices) -> Floats:
        return self._source.compute_block(rows, columns)

    def _compute_product(
        self, rows: Indices, columns: Indices, coefficients: Floats, use_float32: bool
    ) -> Floats:
        return self._source.multiply_block(rows, columns, coefficients, use_float32)

    def take(self, rows: Indices) -> KernelMatrix:
        """The stored matrix of `rows`, which must be all the rows of two groups in ascending order."""
        first, second = np.unique(self._groups[rows])
        cross_block = self._source.compute_block(self._group_rows[first], self._group_rows[second])
        order = np.concatenate([self._group_rows[first], self._group_rows[second]])
        values = np.block(
            [[self._diagonal_blocks[first], cross_block], [cross_block.T, self._diagonal_blocks[second]]]
        )
        return _GroupPairMatrix(values, self._source.take(order)).take(np.argsort(order))


class _GroupPairMatrix(StoredMatrix):
    """Stored values that delegate the kernel metadata to the `source` matrix."""

    def __init__(self, values: Floats, source: KernelMatrix) -> None:
        super().__init__(values, source.rounding)
        self._source, self.strictly_definite = source, source.strictly_definite
        self.definiteness = source.definiteness

    def get_explicit_features(self, largest: float = MAX_EXPLICIT_FEATURES) -> FeatureMatrix | None:
        return self._source.take(self.index).get_explicit_features(largest)

    def with_higher_precision(self) -> KernelMatrix | None:
        return self._source.take(self.index).with_higher_precision()

    def label_distinct_rows(self) -> Indices | None:
        return self._source.take(self.index).label_distinct_rows()
