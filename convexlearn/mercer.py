"""Mercer's condition on given data: cᵀKc ≥ 0 for every c."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigh

from convexlearn.arrays import EPS, Floats
from convexlearn.errors import TooLargeError
from convexlearn.kernels.functions import resolve_kernel
from convexlearn.kernels.matrices import FLOAT32_EPS
from convexlearn.kernels.training import MAX_CLIPPED_ROWS, compute_unclipped_matrix
from convexlearn.kernels.validation import check_rows


@dataclass(frozen=True, eq=False, repr=False)
class MercerReport:
    """True if the kernel matrix is symmetric and positive semidefinite, up to rounding error.

    Attributes
    ----------
    smallest_eigenvalue : float
        The smallest eigenvalue of the symmetric part of the matrix.
    witness : ndarray of shape (n,)
        The unit vector c with cᵀKc = `smallest_eigenvalue`.
    asymmetry : float
        The largest |K_ij − K_ji|.
    rounding : float
        The largest asymmetry or negative eigenvalue that is attributed to rounding error.
    """

    smallest_eigenvalue: float
    witness: Floats
    asymmetry: float
    rounding: float

    @property
    def ok(self) -> bool:
        """Whether the condition holds on these rows."""
        return max(self.asymmetry, -self.smallest_eigenvalue) <= self.rounding

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.asymmetry > self.rounding:
            return f"Mercer's condition fails: k(x, z) and k(z, x) differ by up to {self.asymmetry:.3g}."
        if not self.ok:
            return f"Mercer's condition fails: cᵀKc = {self.smallest_eigenvalue:.3g} for c = witness."
        return (
            f"Mercer's condition holds on these {len(self.witness):,} rows: the smallest eigenvalue is "
            f"{self.smallest_eigenvalue:.3g}, and rounding explains down to {-self.rounding:.1e}."
        )


def mercer_check(
    X: Any, kernel: Any = "rbf", *, gamma: Any = "scale", degree: int = 3, coef0: float = 0.0
) -> MercerReport:
    """Test whether a kernel is an inner product on the rows of X, before any clipping.

    A failure proves that the function is not a kernel. A pass applies only to these rows, at most 6,000.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows, or the matrix itself when `kernel="precomputed"`.
    kernel, gamma, degree, coef0
        As in `SVC`.

    Examples
    --------
    >>> import convexlearn as cl
    >>> cl.mercer_check([[1, 2], [2, 1]], kernel="precomputed")
    Mercer's condition fails: cᵀKc = -1 for c = witness.
    """
    X = check_rows(X, kernel=kernel)
    if X.shape[0] > MAX_CLIPPED_ROWS:
        raise TooLargeError(
            f"mercer_check computes an eigenvalue of the full matrix, so X may have at most {MAX_CLIPPED_ROWS:,} "
            f"rows, got {X.shape[0]:,}. Pass a sample of the rows."
        )
    K = compute_unclipped_matrix(resolve_kernel(kernel, gamma, degree, coef0, X), X)
    values, vectors = eigh((K + K.T) / 2, subset_by_index=(0, 0), overwrite_a=True)
    return MercerReport(
        float(values[0]), vectors[:, 0], float(np.abs(K - K.T).max()), _estimate_eigenvalue_error(K)
    )


def _estimate_eigenvalue_error(K: Floats) -> float:
    """A bound on the rounding error of an eigenvalue, at the precision of the entries."""
    sample = K[:: max(len(K) // 16, 1)]
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(sample, sample.astype(np.float32)) and (sample != sample.round()).any()
    # Libraries expand squared distances, which loses several digits.
    return (8 * FLOAT32_EPS if is_float32 else 4096 * EPS) * float(np.abs(K.diagonal()).sum())
