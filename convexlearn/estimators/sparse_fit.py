"""A linear fit on wide sparse data, which drops the empty columns and stores its weights sparse."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.estimators.data import TrainingData
from convexlearn.estimators.solution import Solution
from convexlearn.kernels.sparse_columns import SparseWeights, find_used_columns, select_columns


class ColumnSelection(NamedTuple):
    """The columns of X that a fit solves for. If `columns` is None, every method returns its argument."""

    columns: Indices | None
    column_count: int = 0

    @classmethod
    def from_data(cls, estimator: Any, data: TrainingData) -> ColumnSelection:
        """Select columns if the dense weights of all problems would be larger than X."""
        vector_count = max(len(data.pairs), len(getattr(estimator, "classes_", ())))
        if data.kernel.name != "linear" or (columns := find_used_columns(data.X, vector_count)) is None:
            return cls(None)
        # A subclass, a function of the user's or error_bars may refer to a column by its index.
        indexes_columns = (
            not type(estimator).__module__.startswith("convexlearn.")
            or getattr(estimator, "_has_user_functions", False)
            or getattr(estimator, "error_bars", None) is not None
        )
        return cls(np.arange(data.X.shape[1]) if indexes_columns else columns, data.X.shape[1])

    def select_data(self, data: TrainingData) -> TrainingData:
        """Return the data with only the selected columns."""
        if self.columns is None or len(self.columns) == self.column_count:
            return data
        return replace(data, X=select_columns(data.X, self.columns))

    def select_start(self, start: Solution | None) -> Solution | None:
        """Return a warm start with weights for only the selected columns."""
        if start is None or (columns := self.columns) is None:
            return start

        def select_weights(weights: Any) -> Any:
            if not isinstance(weights, SparseWeights):
                weights = SparseWeights.from_dense(weights, np.arange(len(weights)), len(weights))
            return weights.take(columns)

        return start.map_weights(select_weights)

    def restore_solution(self, solution: Solution) -> Solution:
        """Return the solution with sparse weights, indexed by the columns of the original X."""
        if (columns := self.columns) is None:
            return solution
        return solution.map_weights(
            lambda values: SparseWeights.from_dense(values, columns, self.column_count)
        )
