"""Construction of the kernel matrix of a training set."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import EPS, Floats, Rows
from convexlearn.errors import TooLargeError
from convexlearn.kernels.callables import CallableMatrix, check_batch_independence, evaluate_full_matrix
from convexlearn.kernels.definiteness import (
    NEGLIGIBLE_ASYMMETRY,
    check_symmetry,
    ensure_semidefinite,
    estimate_entry_tolerance,
    sample_row_indices,
)
from convexlearn.kernels.feature_maps import FeatureMap
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.functions import Kernel
from convexlearn.kernels.matrices import KernelMatrix, LinearMatrix, StoredMatrix, TiledMatrix
from convexlearn.kernels.row_cache import limit_cache_bytes
from convexlearn.kernels.validation import check_rows
from convexlearn.runtime.cancellation import run_interruptibly
from convexlearn.runtime.memory import require_memory

#: Clipping computes a dense eigendecomposition, which takes cubic time.
MAX_CLIPPED_ROWS = 6000
_OVERFLOW_MESSAGE = "The kernel values overflow float64. Decrease degree or gamma."


class ClippedMatrix(StoredMatrix):
    """The positive semidefinite part of the matrix `values`, in which row i is repeated `weight[i]` times."""

    def __init__(self, values: Floats, weight: Floats) -> None:
        self._sqrt_weight = np.sqrt(weight)[:, None]
        eigenvalues, eigenvectors = run_interruptibly(
            lambda: np.linalg.eigh((values + values.T) / 2 * self._sqrt_weight * self._sqrt_weight.T)
        )
        error = EPS * np.abs(eigenvalues).max()
        is_positive = eigenvalues > max(len(eigenvalues), 16) * error
        self._eigenvectors = eigenvectors[:, is_positive]
        features = self._eigenvectors * np.sqrt(eigenvalues[is_positive]) / self._sqrt_weight
        # The error of the eigenvectors is relative to the whole spectrum, including its negative part.
        super().__init__(features @ features.T, error / (max(eigenvalues.max(), 0) or 1.0))

    def project(self, beta: Floats) -> Floats:
        """The coefficients c on the unclipped kernel with Kc = K₊β, with one column for each column of β."""
        return self._sqrt_weight * (self._eigenvectors @ (self._eigenvectors.T @ (beta / self._sqrt_weight)))


def build_training_matrix(
    kernel: Kernel, X: Rows, weight: Floats | None = None, cache_bytes: float = 2**30
) -> KernelMatrix:
    """The positive semidefinite matrix of `kernel` on the validated rows X.

    The definiteness test reads every value of a callable kernel, so they are stored if they fit in `cache_bytes`.
    """
    if kernel.name == "linear":
        return LinearMatrix(FeatureMatrix(X))
    row_count = X.shape[0]
    if kernel.clipped:
        _check_clipping_size(kernel, row_count)
        weight = np.ones(row_count) if weight is None else weight
        matrix: KernelMatrix = ClippedMatrix(compute_unclipped_matrix(kernel, X), weight)
    elif kernel.is_tiled:
        matrix = _build_tiled_matrix(kernel, X)
    elif kernel.name == "precomputed" or 8 * row_count**2 <= limit_cache_bytes(cache_bytes):
        matrix = _build_stored_matrix(compute_unclipped_matrix(kernel, X), in_place=kernel.name == "callable")
    else:
        matrix = _build_callable_matrix(kernel, X)
    matrix.data, matrix.strictly_definite = X, kernel.name == "rbf" and kernel.gamma > 0
    return matrix


def build_precomputed_matrix(values: Any) -> KernelMatrix:
    """The `KernelMatrix` of a NumPy or SciPy matrix, with the checks of kernel="precomputed".

    The result is dense, and may share memory with `values`, which is never modified.
    """
    return build_training_matrix(Kernel("precomputed"), check_rows(values))


def compute_unclipped_matrix(kernel: Kernel, X: Rows) -> Floats:
    """k(X, X) as a dense array, without any test of definiteness."""
    if kernel.name == "precomputed":
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel matrix must be square, got shape {X.shape}.")
        if not sp.issparse(X):
            return X
        require_memory(8.0 * X.shape[0] ** 2, f"A dense kernel matrix of shape {X.shape}", "Use fewer rows.")
        return X.toarray()
    if kernel.name == "callable":
        check_batch_independence(kernel, X)
        return evaluate_full_matrix(kernel, X)
    with np.errstate(over="ignore"):
        values = kernel(X, X)
    if not np.isfinite(values).all():
        raise ValueError(_OVERFLOW_MESSAGE)
    return values


def _build_stored_matrix(values: Floats, in_place: bool) -> KernelMatrix:
    values, tolerance = np.require(values, np.float64, ["C", "W"]), estimate_entry_tolerance(values)
    if check_symmetry(values, tolerance) > NEGLIGIBLE_ASYMMETRY:
        values = values if in_place else values.copy()
        for start in range(0, len(values), 128):
            span = slice(start, start + 128)
            strip = (values[start:, span] + values[span, start:].T) / 2
            values[start:, span], values[span, start:] = strip, strip.T
    return ensure_semidefinite(StoredMatrix(values), tolerance)


def _build_callable_matrix(kernel: Kernel, X: Rows) -> KernelMatrix:
    sample = compute_unclipped_matrix(kernel, X[sample_row_indices(X.shape[0])])
    tolerance = estimate_entry_tolerance(sample)
    symmetrize = check_symmetry(sample, tolerance) > NEGLIGIBLE_ASYMMETRY
    return ensure_semidefinite(CallableMatrix(kernel, X, symmetrize), tolerance)


def _build_tiled_matrix(kernel: Kernel, X: Rows) -> KernelMatrix:
    with np.errstate(over="ignore"):
        matrix = TiledMatrix(kernel.prepare_points(X))
    if not np.abs(matrix.diagonal).max() < 1e300:
        raise ValueError(_OVERFLOW_MESSAGE)
    if kernel.coef0 < 0:
        return ensure_semidefinite(matrix, 4096 * matrix.rounding)
    if kernel.name != "rbf":
        matrix.explicit = FeatureMap(X.shape[1], kernel.degree, kernel.gamma, kernel.coef0), X
    return matrix


def _check_clipping_size(kernel: Kernel, row_count: int) -> None:
    operation = f"Clipping the spectrum of the {kernel.name} kernel on {row_count:,} rows"
    remedy = 'Use kernel="rbf", which needs no clipping, or fewer rows.'
    byte_count = 48.0 * row_count**2
    if row_count > MAX_CLIPPED_ROWS:
        raise TooLargeError(
            f"{operation} needs about {byte_count / 1e9:,.1f} GB, and the limit is {MAX_CLIPPED_ROWS:,} rows. "
            f"{remedy}"
        )
    require_memory(byte_count, operation, remedy)
