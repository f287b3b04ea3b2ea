"""Verification that a kernel matrix is symmetric positive semidefinite, and correction of rounding errors.

`ensure_semidefinite` runs before a solve, and `check_support_convexity` after it.
"""

import math

import numpy as np
from scipy.linalg import lapack

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.errors import NotConvexError
from convexlearn.kernels.eigenvalues import (
    Eigenpair,
    estimate_eigenvalue_resolution,
    estimate_smallest_eigenpair,
    find_negative_eigenpair,
)
from convexlearn.kernels.matrices import FLOAT32_EPS, Definiteness, KernelMatrix, ShiftedMatrix, StoredMatrix
from convexlearn.runtime.jit import jit_vectorized
from convexlearn.runtime.threads import map_in_threads

#: The largest relative change of the objective that a diagonal shift may cause.
MAX_OBJECTIVE_CHANGE = 1e-4
#: A factorization takes cubic time, so a larger matrix is tested by Lanczos iterations.
_MAX_FACTORIZED_ROWS = 3000
#: A larger set of support vectors is factorized in several diagonal blocks.
_MAX_SUPPORT_BLOCK_ROWS = 6000
_SAMPLE_ROWS, _PIVOT_COUNT, _TILE_SIZE = 1024, 256, 256
#: The ratio of the shift to the measured eigenvalue, whose magnitude is an underestimate.
_FACTORIZED_MARGIN, _LANCZOS_MARGIN = 1.25, 3.0
#: A smaller relative asymmetry does not affect a solver, and does not justify a copy of the matrix.
NEGLIGIBLE_ASYMMETRY = 64 * EPS
_CLIPPING_REMEDY = "Pass kernel=cl.Clipped(...) to fit on its positive semidefinite part."


def estimate_entry_tolerance(values: Floats) -> float:
    """The largest relative error in an entry of a user's matrix that is attributed to rounding.

    The dtype does not bound it: a float64 array may hold float32 results, or the result of a cancellation.
    """
    sample = values[:: max(len(values) // 16, 1)]
    with np.errstate(over="ignore"):
        is_float16 = np.array_equal(sample, sample.astype(np.float16))
    # Integers and other short binary fractions are exact.
    if is_float16 and (np.frexp(sample)[0] * 2**10 % 1).any():
        return 2 * float(np.finfo(np.float16).eps)
    return 256 * FLOAT32_EPS


def _compute_row_scales(diagonal: Floats) -> Floats:
    """s such that the rounding error of K_ij is proportional to sqrt(s_i s_j).

    A small diagonal entry may result from cancellation, so the lower quartile is added to each.
    """
    magnitudes = np.abs(diagonal)
    return magnitudes + (
        np.quantile(magnitudes[magnitudes > 0], 0.25, method="lower") if diagonal.any() else 1
    )


def check_symmetry(values: Floats, tolerance: float) -> float:
    """Return the largest relative difference of K_ij and K_ji. Raise NotConvexError if it exceeds `tolerance`."""
    weights = _compute_row_scales(values.diagonal()) ** -0.5
    asymmetry = max(
        map_in_threads(
            lambda start: _measure_strip_asymmetry(values, weights, start), range(0, len(values), _TILE_SIZE)
        )
    )
    if asymmetry > tolerance:
        raise NotConvexError(
            f"The kernel matrix is not symmetric: k(x, z) and k(z, x) differ by up to {asymmetry:.3g} relative "
            "to the diagonal. Use a symmetric kernel, such as (k(x, z) + k(z, x)) / 2, with the same rows as "
            "both arguments."
        )
    return asymmetry


@jit_vectorized
def _measure_strip_asymmetry(values: Floats, weights: Floats, start: int) -> float:
    """max |K_ij - K_ji| weights_i weights_j on one strip of rows. Each transposed tile stays in the CPU cache."""
    stop = min(start + _TILE_SIZE, len(values))
    transposed, maxima = np.empty((_TILE_SIZE, _TILE_SIZE + 8)), np.zeros(_TILE_SIZE)
    for left in range(start, len(values), _TILE_SIZE):
        column_weights = weights[left : left + _TILE_SIZE]
        for j in range(len(column_weights)):
            source = values[left + j, start:stop]
            for i in range(len(source)):
                transposed[i, j] = source[i]
        for i in range(start, stop):
            row, column, weight = values[i, left : left + _TILE_SIZE], transposed[i - start], weights[i]
            for j in range(len(row)):
                maxima[j] = max(maxima[j], abs(row[j] - column[j]) * weight * column_weights[j])
    return maxima.max()


def sample_row_indices(row_count: int, sample_size: int = _SAMPLE_ROWS) -> Indices:
    """At most `sample_size` distinct indices in random order, the same on every call."""
    return np.random.default_rng(0).choice(row_count, min(sample_size, row_count), replace=False)


def ensure_semidefinite(matrix: KernelMatrix, entry_tolerance: float) -> KernelMatrix:
    """Return a symmetric `matrix` plus the multiple of the identity that makes it positive semidefinite.

    Raises NotConvexError if relative errors of `entry_tolerance` do not explain the negative eigenvalue.
    """
    row_count = matrix.shape[0]
    resolution = estimate_eigenvalue_resolution(matrix.diagonal)
    is_factorized = row_count <= _MAX_FACTORIZED_ROWS
    rows = np.arange(row_count) if is_factorized else sample_row_indices(row_count)
    block = (
        matrix.values if is_factorized and isinstance(matrix, StoredMatrix) else matrix.compute_block(rows)
    )
    eigenvalue = _check_eigenpair(matrix, rows, find_negative_eigenpair(block, resolution), entry_tolerance)
    if not is_factorized:
        ridge = 4 * max(-eigenvalue, resolution) or 1.0
        eigenpair = estimate_smallest_eigenpair(matrix, rows[:_PIVOT_COUNT], ridge)
        if eigenpair.value < min(eigenvalue, -resolution):
            eigenvalue = _check_eigenpair(matrix, np.arange(row_count), eigenpair, entry_tolerance)
    margin, uncertainty = (_FACTORIZED_MARGIN, resolution) if is_factorized else (_LANCZOS_MARGIN, math.inf)
    if shift := margin * abs(eigenvalue):
        matrix = ShiftedMatrix(matrix, shift)
    matrix.definiteness = Definiteness(eigenvalue, shift, uncertainty, entry_tolerance)
    return matrix


def _check_eigenpair(
    matrix: KernelMatrix, rows: Indices, eigenpair: Eigenpair | None, entry_tolerance: float
) -> float:
    """Return the negative eigenvalue of the block of `rows`, or 0. Raise unless rounding explains it."""
    if eigenpair is None or eigenpair.value >= 0:
        return 0.0
    # Independent errors in the entries of an n x n matrix have a spectral norm of about sqrt(n) times their size.
    scale = eigenpair.vector**2 @ _compute_row_scales(matrix.diagonal)[rows] * math.sqrt(len(rows))
    if matrix.diagonal.any() and -eigenpair.value <= entry_tolerance * scale:
        return eigenpair.value
    sample = matrix.compute_block(sample_row_indices(matrix.shape[0]))
    remedy = _CLIPPING_REMEDY
    if np.abs(sample.diagonal()).max() < 1e-3 * sample.max() and sample.min() >= -1e-3 * sample.max():
        remedy = (
            "Its diagonal is zero and its other entries are nonnegative, as in a distance matrix. A kernel "
            "measures similarity: convert the distances D, for example to exp(-gamma * D**2)."
        )
    raise NotConvexError(
        f"The kernel matrix is indefinite: its smallest eigenvalue is {eigenpair.value:.3g} or less, so the "
        f"problem is not convex. {remedy}"
    )


def check_support_convexity(matrix: KernelMatrix | None, beta: Floats, objective: float) -> float:
    """Verify the convexity of a solved problem on its support vectors, and return the diagonal shift.

    Parameters
    ----------
    matrix : KernelMatrix or None
        K. There is nothing to verify for None, or for a kernel that is semidefinite by construction.
    beta : ndarray of shape (n,) or (n, outputs)
        The coefficients at the solution, scaled so that the objective has the term βᵀKβ / 2.
    objective : float
        The objective value at the solution.

    Returns
    -------
    float
        The multiple of the identity that makes the user's matrix semidefinite. It is `matrix.diagonal_shift`,
        unless the support vectors' block has an eigenvalue that the Lanczos iterations did not resolve.

    Raises
    ------
    NotConvexError
        If the block is indefinite, or the shift changes the objective by more than `MAX_OBJECTIVE_CHANGE`.
    """
    if matrix is None or matrix.definiteness is None:
        return 0.0
    eigenvalue, shift, uncertainty, entry_tolerance = matrix.definiteness
    squares = np.square(beta).reshape(len(beta), -1).sum(axis=1)
    support, sensitivity = np.flatnonzero(squares), float(squares.sum()) / 2
    if not 0 < sensitivity < math.inf or not math.isfinite(objective):
        return shift
    max_shift = MAX_OBJECTIVE_CHANGE * abs(objective) / sensitivity
    resolution = estimate_eigenvalue_resolution(matrix.diagonal[support])
    if abs(objective) <= resolution * sensitivity:
        max_shift = resolution  # The objective is zero up to rounding, so a relative change is undefined.
    if shift <= max_shift < shift + uncertainty:
        tolerance = min(resolution, max_shift - shift)
        for rows in np.array_split(support, math.ceil(len(support) / _MAX_SUPPORT_BLOCK_ROWS)):
            block = matrix.compute_block(rows)
            check_symmetry(block, entry_tolerance)
            if residual := _check_eigenpair(
                matrix, rows, find_negative_eigenpair(block, tolerance), entry_tolerance
            ):
                eigenvalue = min(eigenvalue, residual - matrix.diagonal_shift)
        shift = max(shift, -eigenvalue)
    if shift > max_shift:
        raise NotConvexError(
            f"The kernel matrix is indefinite: it has an eigenvalue of {eigenvalue:.3g}, which rounding errors in "
            f"its entries can explain. Adding {shift:.3g} to its diagonal makes the problem convex, but changes "
            f"the objective {objective:.6g} by {shift * sensitivity:.3g}, and the relative limit is "
            f"{MAX_OBJECTIVE_CHANGE:g}. Compute the kernel in float64 from standardized features, or use "
            "stronger regularization. Infeasible hard constraints, or an optimum with w = 0, also cause this. "
            f"{_CLIPPING_REMEDY}"
        )
    return shift


def factorize(matrix: KernelMatrix, tolerance: float = 8 * EPS) -> Floats:
    """A pivoted Cholesky factor Φ with ΦΦᵀ = K to the relative `tolerance`, of the lowest rank for that."""
    values = matrix.to_dense()
    factor, order, rank, _ = lapack.dpstrf(values, tol=tolerance * matrix.diagonal.max(), lower=True)
    features = np.zeros((len(values), max(rank, 1)))
    features[order - 1, :rank] = np.tril(factor[:, :rank])
    return features
