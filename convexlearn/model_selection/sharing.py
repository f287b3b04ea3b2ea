"""A kernel matrix that is computed once and shared by the fits and the scoring of all folds."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.estimators.kernel_machine import KernelMachine
from convexlearn.estimators.predictor import Predictor
from convexlearn.kernels.matrices import KernelMatrix, StoredMatrix
from convexlearn.kernels.row_cache import precompute_if_expensive
from convexlearn.kernels.training import build_training_matrix
from convexlearn.kernels.validation import are_equal, check_rows, is_lazy


@dataclass(frozen=True)
class SharedKernel:
    """The kernel matrix of all rows of X. Each fold uses a submatrix."""

    X: Rows
    matrix: KernelMatrix

    @classmethod
    def build_if_reusable(cls, model: Any, X: Any) -> SharedKernel | None:
        """Return None unless the matrix is expensive, fits in `cache_size`, and is independent of the fold."""
        if not isinstance(model, KernelMachine) or is_lazy(X):
            return None
        try:
            X = check_rows(X, kernel=model.kernel)
            kernel = model.build_kernel(X, np.ones(X.shape[0]))
            depends_on_fold = kernel.is_tiled and isinstance(model.gamma, str) and model.gamma == "scale"
            if depends_on_fold or kernel.clipped or kernel.name in ("linear", "precomputed"):
                return None
            matrix = build_training_matrix(kernel, X, cache_bytes=model.build_budget().cache_bytes)
            stored = precompute_if_expensive(matrix, model.build_budget().cache_bytes)
            return None if stored is matrix and not isinstance(matrix, StoredMatrix) else cls(X, stored)
        except Exception:
            return None  # The affected folds raise the error again, where `error_score` applies.

    def cache_test_scores(self, model: Any, train: Indices, test: Indices) -> Any:
        """Return `model`, fitted on the rows `train`, with its decision values on the rows `test` cached."""
        solutions = model.solutions_.values()
        if any(solution.stored_w is not None for solution in solutions):
            return model
        columns = [
            self.matrix.multiply_block(test, train[s.support], s.dual_coef) + s.intercept for s in solutions
        ]
        state = {field.name: getattr(model.predictor_, field.name) for field in fields(Predictor)}
        return model.with_predictor(
            CachedPredictor(**state, cached_rows=self.X[test], cached_values=np.column_stack(columns))
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class CachedPredictor(Predictor):
    """A predictor that returns `cached_values` for the batch `cached_rows`."""

    cached_rows: Rows
    cached_values: Floats

    def __call__(self, X: Rows) -> Floats:
        comparable = X.shape == self.cached_rows.shape and sp.issparse(X) == sp.issparse(self.cached_rows)
        is_cache_hit = comparable and are_equal(self.cached_rows, X)
        return self.cached_values.copy() if is_cache_hit else super().__call__(X)
