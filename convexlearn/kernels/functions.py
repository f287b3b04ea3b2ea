"""Kernel functions, and their selection by the `kernel`, `gamma`, `degree` and `coef0` parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_scalar

from convexlearn.arrays import Floats, Rows
from convexlearn.kernels.centering import compute_squared_norms
from convexlearn.kernels.tiled import Points, Tiling

KERNEL_NAMES = ("linear", "poly", "rbf", "sigmoid", "precomputed")


class RowList(np.ndarray):
    """A list of arbitrary rows as a 1-D object array, which supports array indexing. A callable gets a list."""


@dataclass(frozen=True)
class Clipped:
    """The positive semidefinite part of an indefinite kernel.

    With K = VΛVᵀ on the training rows, the fit uses K₊ = V max(Λ, 0) Vᵀ, and a new row's kernel values
    are projected on the same eigenvectors. The sigmoid kernel is always clipped.

    Parameters
    ----------
    kernel : str or callable
        Anything that an estimator's `kernel` accepts.
    """

    kernel: Any


@dataclass(frozen=True)
class Kernel:
    """A kernel with numeric values for all parameters. `function` is set if `name` is "callable"."""

    name: str
    gamma: float = 1.0
    degree: int = 1
    coef0: float = 0.0
    function: Callable[[Rows, Rows], Any] | None = None
    clipped: bool = False

    @property
    def is_tiled(self) -> bool:
        """Whether the compiled tiles evaluate it."""
        return self.name in ("linear", "poly", "rbf")

    def prepare_points(self, X: Rows) -> Points:
        """X in the layout of the compiled tiles. For the sigmoid kernel, the tiles compute the argument of tanh."""
        if self.name == "rbf":
            return Tiling.prepare_gaussian(X, self.gamma)
        return Tiling.prepare_polynomial(X, self.gamma, self.degree, self.coef0)

    def __call__(self, X: Rows, Z: Rows) -> Floats:
        """The matrix of k(x, z), before any clipping."""
        if self.function is not None:
            return self._call_function(X, Z)
        columns = self.prepare_points(Z)
        rows = columns.tiling.prepare_points(X)
        values = rows.compute_block(np.arange(X.shape[0]), columns.build_panel(np.arange(Z.shape[0])))
        return np.tanh(values, out=values) if self.name == "sigmoid" else values

    def _call_function(self, X: Rows, Z: Rows) -> Floats:
        assert self.function is not None
        values = self.function(*(rows.tolist() if isinstance(rows, RowList) else rows for rows in (X, Z)))
        values = np.array(values.toarray() if sp.issparse(values) else values, dtype=np.float64, order="C")
        if values.shape != (X.shape[0], Z.shape[0]):
            raise ValueError(
                "A callable kernel must return one value for each pair of rows of its two arguments: "
                f"expected shape {(X.shape[0], Z.shape[0])}, got {values.shape}."
            )
        if not np.isfinite(values).all():
            raise ValueError(
                f"The callable kernel returned NaN or infinity for batches of {X.shape[0]} and {Z.shape[0]} rows. "
                "Each value must be finite, and depend only on its own two rows."
            )
        return values


def unwrap_kernel(kernel: Any) -> Any:
    """The kernel inside a `Clipped`, or the kernel itself."""
    return kernel.kernel if isinstance(kernel, Clipped) else kernel


def is_callable_kernel(kernel: Any) -> bool:
    """Whether a `kernel` parameter or a resolved `Kernel` is a user's function."""
    return kernel.function is not None if isinstance(kernel, Kernel) else callable(unwrap_kernel(kernel))


def resolve_kernel(
    kernel: Any, gamma: Any, degree: Any, coef0: Any, X: Rows, weight: Floats | None = None
) -> Kernel:
    """Validate the parameters, and compute `gamma="scale"` or `"auto"` from X."""
    check_scalar(degree, "degree", Integral, min_val=0)
    if not math.isfinite(check_scalar(coef0, "coef0", Real)):
        raise ValueError(f"coef0 must be finite, got {coef0}.")
    if not (
        gamma in ("scale", "auto")
        if isinstance(gamma, str)
        else isinstance(gamma, Real) and 0 <= float(gamma) < math.inf
    ):
        raise ValueError(f'gamma must be "scale", "auto" or a finite number of at least 0, got {gamma!r}.')
    clipped, kernel = isinstance(kernel, Clipped), unwrap_kernel(kernel)
    if callable(kernel):
        return Kernel("callable", function=kernel, clipped=clipped)
    if not isinstance(kernel, str) or kernel not in KERNEL_NAMES:
        raise ValueError(f"kernel must be a callable or one of {', '.join(KERNEL_NAMES)}; got {kernel!r}.")
    if kernel in ("linear", "precomputed"):
        return Kernel(kernel, clipped=clipped and kernel != "linear")
    if isinstance(gamma, str):
        variance = _compute_variance(X, weight) if gamma == "scale" else 1.0
        if 0 < variance < 1e-200:
            raise ValueError(
                f'The variance of X, {variance:.3g}, is too small for gamma="scale" in float64. Rescale X.'
            )
        gamma = 1 / (X.shape[1] * variance) if variance else 1.0
    if kernel == "rbf":
        return Kernel(kernel, float(gamma))
    degree = int(degree) if kernel == "poly" else 1
    return Kernel(kernel, float(gamma), degree, float(coef0), clipped=clipped or kernel == "sigmoid")


def _compute_variance(X: Rows, weight: Floats | None) -> float:
    """The variance of all entries, with each row repeated by its weight. Exactly 0 for constant data."""
    row_count, column_count = X.shape
    entry_weight = (
        np.full(row_count, 1 / (row_count * column_count))
        if weight is None
        else weight / (weight.sum() * column_count)
    )
    if sp.issparse(X) and X.nnz < row_count * column_count / 2:
        # With at least half zeros, the mean is at most the standard deviation, so there is no cancellation.
        return float(entry_weight @ compute_squared_norms(X) - (entry_weight @ X.sum(axis=1)) ** 2)
    total = total_squares = 0.0
    step = max(2**16 // column_count, 1)
    reference = X[int(entry_weight.argmax()), 0]
    for start in range(0, row_count, step):
        chunk = X[start : start + step]
        chunk = (chunk.toarray() if sp.issparse(chunk) else chunk) - reference
        total += (entry_weight[start : start + step] @ chunk).sum()
        total_squares += float(entry_weight[start : start + step] @ compute_squared_norms(chunk))
    return max(float(total_squares - total**2), 0.0)
