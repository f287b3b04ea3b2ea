"""The factorized Hessian of a `SmoothProblem`, which gives the Newton steps of minimum ‖w‖.

The normal equations are used if they are well conditioned. Otherwise a blockwise QR factorization reduces the
weighted rows to a triangular factor, and a pivoted QR factorization of its scaled columns finds the rank (Golub and
Van Loan, Matrix Computations, sections 5.4 and 5.5). Every decision is invariant to the scale of a column.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, qr

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.kernels.features import FeatureMatrix, compute_upper_factor
from convexlearn.linalg.newton_system import solve_triangle
from convexlearn.problems.smooth import Iterate, SmoothProblem
from convexlearn.runtime.memory import require_memory

#: Columns within this relative distance count as dependent. Distinguishing them takes weights so large that their
#: rounding errors dominate the fit.
DEPENDENCE_TOLERANCE = 2e-13
#: The largest condition number at which the scaled normal equations are used.
_MAX_CONDITION_NUMBER = 1e10
#: The smallest pivot that a rank-revealing Cholesky factorization of the scaled normal equations accepts.
_MIN_CHOLESKY_PIVOT = 1e-6
#: Columns count as uncorrelated below this excess variance of the correlation matrix's eigenvalues.
_MAX_EXCESS_VARIANCE = 0.05
#: The limits of `can_factorize`.
_MAX_FACTORIZED_SIZE, _MAX_OUTPUTS = 3000, 60
_MAX_SPARSE_LEAST_SQUARES_SIZE, _MAX_QR_FLOPS = 2000, 2e10


class ColumnStatistics(NamedTuple):
    """Each column's mean and variance."""

    means: Floats
    variances: Floats


def estimate_uncorrelated_statistics(problem: SmoothProblem) -> ColumnStatistics | None:
    """Return a subsample's statistics if its columns are uncorrelated, in which case a diagonal Hessian is best."""
    row_count, width = problem.features.shape
    is_dense_in_memory = problem.features.in_memory and not problem.features.is_sparse
    if not problem.ridge or len(problem.loss.basis) > 1 or not is_dense_in_memory:
        return None
    sample = problem.features.take(np.arange(0, row_count, max(row_count // max(4 * width, 400), 1)))
    means = sample.mean(axis=0)
    sample -= means
    covariance = sample.T @ sample / len(sample)
    variances = covariance.diagonal()
    if not variances.all():
        return None
    # The variance of the correlation matrix's eigenvalues, minus the part that sampling noise explains.
    deviations = np.sqrt(variances)
    correlations = covariance / deviations / deviations[:, None]
    if not np.square(correlations).sum() / width - 1 - width / len(sample) < _MAX_EXCESS_VARIANCE:
        return None
    # Columns of similar variance get the same scale, so that steps stay in the row space, as the optimum does.
    median_variance = np.median(variances)
    is_similar = (variances < 4 * median_variance) & (median_variance < 4 * variances)
    return ColumnStatistics(means, np.where(is_similar, median_variance, variances))


class Hessian:
    """H = RᵀR on the coordinates `independent`, on which the others depend linearly. R is `triangle`.

    θ is flattened in the loss's basis, so that the intercepts come first.
    """

    def __init__(self, basis: Floats, triangle: Floats, independent: Indices) -> None:
        self._basis, self._factor, self._independent = basis, np.asfortranarray(triangle), independent
        self._minimize_norm: Callable[[Floats], Floats] = lambda flat: flat
        self.is_well_conditioned = True

    @classmethod
    def from_iterate(cls, point: Iterate, checkpoint: Callable[[], object] = lambda: None) -> Hessian:
        """Return the exact Hessian. `checkpoint` is called periodically during a long factorization."""
        problem = point.problem
        if "hessian" in problem.cache:
            return problem.cache["hessian"]
        row_count, size = problem.features.shape[0], problem.size
        rank = size if problem.ridge else min(size, row_count * problem.loss.basis.shape[1])
        require_memory(
            64.0 * size * rank, f"Factorizing the Hessian of {size:,} weights", "Use fewer columns."
        )
        hessian = (rank == size and cls.from_subsample(point, row_count)) or cls._from_rows(point, checkpoint)
        if problem.loss.is_quadratic:
            problem.cache["hessian"] = hessian
        return hessian

    @classmethod
    def from_subsample(cls, point: Iterate, target_rows: int) -> Hessian | None:
        """Estimate it from about `target_rows` rows, sampled by curvature. Return None if it is ill-conditioned."""
        problem, basis = point.problem, point.problem.loss.basis
        row_count, width = problem.features.shape[0], len(problem.ridges)
        sample_size = target_rows if target_rows >= row_count else max(2 * target_rows // len(basis), 1)
        moments, outer_products = [], []
        for curvature, direction in problem.loss.iterate_hessian_factors(point.expansion):
            moments.append(_compute_second_moments(problem.features, *_sample_rows(curvature, sample_size)))
            outer_products.append(np.outer(direction @ basis, direction @ basis))
        blocks = np.reshape(moments, (len(moments), -1)).T @ np.reshape(
            outer_products, (len(outer_products), -1)
        )
        normal = (
            blocks.reshape(width, width, *outer_products[0].shape).swapaxes(1, 2).reshape(problem.size, -1)
        )
        normal.flat[:: problem.size + 1] += problem.ridges.repeat(basis.shape[1])
        scales = np.sqrt(normal.diagonal())
        scales[scales == 0] = 1
        normal = normal / scales / scales[:, None]
        factor, info = lapack.dpotrf(normal)
        norm = np.abs(normal).sum(axis=0).max()
        if not info and lapack.dpocon(factor, norm)[0] * _MAX_CONDITION_NUMBER > 1:
            return cls(basis, factor * scales, np.arange(problem.size))
        return None if problem.ridge or len(basis) > 1 else cls._from_singular_matrix(point, normal, scales)

    @classmethod
    def from_statistics(cls, point: Iterate, statistics: ColumnStatistics) -> Hessian:
        """Return the Hessian for uncorrelated columns and rows that all have the mean curvature."""
        problem = point.problem
        ((curvature, _),) = problem.loss.iterate_hessian_factors(point.expansion)
        total = curvature.sum() or 1.0
        triangle = np.diag(np.sqrt(np.append(total, total * statistics.variances + problem.ridge)))
        triangle[0, 1:] = triangle[0, 0] * statistics.means
        return cls(problem.loss.basis, triangle, np.arange(problem.size))

    @classmethod
    def _from_singular_matrix(cls, point: Iterate, normal: Floats, scales: Floats) -> Hessian | None:
        """Factorize `normal` by pivoted Cholesky. Return None unless the rows confirm each dependent column."""
        problem, intercept_rows = point.problem, normal[:1]
        factor, order, rank, _ = lapack.dpstrf(
            normal[1:, 1:] - intercept_rows[:, 1:].T @ intercept_rows[:, 1:], tol=_MIN_CHOLESKY_PIVOT
        )
        weight_rows, order = np.triu(factor[:rank]), order - 1
        if not rank or not intercept_rows[0, 0] or weight_rows[0, 0] ** 2 < _MIN_CHOLESKY_PIVOT:
            return None
        null_basis = np.zeros((len(order), len(order) - rank))
        null_basis[order] = np.vstack(
            [-solve_triangle(weight_rows[:, :rank], weight_rows[:, rank:]), np.eye(len(order) - rank)]
        )
        null_basis = np.vstack([-intercept_rows[:, 1:] @ null_basis, null_basis]) / scales[:, None]
        ((curvature, _),) = problem.loss.iterate_hessian_factors(point.expansion)
        for start in range(0, null_basis.shape[1], 32):
            null_scores = problem.compute_scores(null_basis[:, start : start + 32])
            if (curvature @ null_scores**2).max() > DEPENDENCE_TOLERANCE**2:
                return None
        return cls._from_pivoted_factor(
            problem.loss.basis, intercept_rows * scales, weight_rows, order, scales, is_from_cholesky=True
        )

    @classmethod
    def _from_pivoted_factor(
        cls,
        basis: Floats,
        intercept_rows: Floats,
        weight_rows: Floats,
        order: Indices,
        scales: Floats,
        is_from_cholesky: bool,
    ) -> Hessian:
        """Assemble it from the rows of R. The columns of `weight_rows` are scaled and permuted by `order`."""
        intercept_count, rank = len(intercept_rows), len(weight_rows)
        independent = np.concatenate([np.arange(intercept_count), intercept_count + order[:rank]])
        lower = np.hstack(
            [np.zeros((rank, intercept_count)), weight_rows[:, :rank] * scales[independent[intercept_count:]]]
        )
        hessian = cls(basis, np.vstack([intercept_rows[:, independent], lower]), independent)
        hessian.is_well_conditioned = is_from_cholesky
        if len(independent) < len(scales):
            means = solve_triangle(intercept_rows[:, :intercept_count], intercept_rows[:, intercept_count:])
            hessian._minimize_norm = _build_minimum_norm_projection(
                weight_rows, order, scales[intercept_count:], means, is_from_cholesky
            )
        return hessian

    @classmethod
    def _from_rows(cls, point: Iterate, checkpoint: Callable[[], object]) -> Hessian:
        """Factorize the weighted rows by QR, which does not square the condition number."""
        problem, basis = point.problem, point.problem.loss.basis
        intercept_count, row_count = basis.shape[1], len(point.scores)
        rows, ones = np.arange(row_count), np.ones((row_count, 1))
        root = (
            np.diag(np.sqrt(problem.ridges.repeat(intercept_count)))
            if problem.ridge
            else np.zeros((intercept_count, problem.size))
        )
        for curvature, direction in problem.loss.iterate_hessian_factors(point.expansion):
            part = np.kron(
                problem.features.compute_qr_factor(rows, curvature, ones, checkpoint), direction @ basis
            )
            root = np.vstack([part, root])
            root = compute_upper_factor(root) if len(root) > 4 * problem.size else root
        root = compute_upper_factor(root)
        scales = np.linalg.norm(root, axis=0)
        scales[scales == 0] = 1
        scaled = root[intercept_count:, intercept_count:] / scales[intercept_count:]
        weight_rows, order = qr(scaled, mode="r", pivoting=True, check_finite=False)
        rank = int(np.count_nonzero(np.abs(weight_rows.diagonal()) > DEPENDENCE_TOLERANCE))
        return cls._from_pivoted_factor(
            basis, root[:intercept_count], weight_rows[:rank], order, scales, is_from_cholesky=False
        )

    def compute_step(self, gradient: Floats) -> Floats:
        """Return the Newton step −H⁺ gradient."""
        right_side = (gradient @ self._basis).ravel()
        flat = np.zeros(len(right_side))
        flat[self._independent] = solve_triangle(
            self._factor, solve_triangle(self._factor, right_side[self._independent], True)
        )
        return -self._minimize_norm(flat).reshape(len(gradient), -1) @ self._basis.T

    def project_minimum_norm(self, theta: Floats) -> Floats:
        """Return the θ of minimum ‖w‖ that has the same loss."""
        return self._minimize_norm((theta @ self._basis).ravel()).reshape(len(theta), -1) @ self._basis.T


def _sample_rows(weights: Floats, sample_size: int) -> tuple[Indices, Floats]:
    """Return a systematic sample of rows in proportion to `weights`, and the weights that make it unbiased."""
    if sample_size >= len(weights) or not weights.any():
        return np.arange(len(weights)), weights
    totals = np.cumsum(weights)
    interval = totals[-1] / sample_size
    repeats = np.diff(np.rint(totals / interval), prepend=0)
    rows = (repeats != 0).nonzero()[0]
    return rows, repeats[rows] * interval


def _compute_second_moments(features: FeatureMatrix, rows: Indices, weights: Floats) -> Floats:
    """Return Σ weights_i m_i m_iᵀ, where m = (1, φ)."""
    second, first = features.compute_moments(rows, weights, weights[:, None])
    return np.vstack([np.concatenate([[weights.sum()], first[:, 0]]), np.hstack([first, second])])


def _build_minimum_norm_projection(
    rows: Floats, order: Indices, scales: Floats, means: Floats, is_from_cholesky: bool
) -> Callable[[Floats], Floats]:
    """Return the map to the θ of minimum ‖w‖ with the same `rows` @ (scales × w)[order] and b + `means` @ w."""
    rank, intercept_count = len(rows), len(means)
    if not rank:
        return lambda flat: np.concatenate(
            [flat[:intercept_count] + means @ flat[intercept_count:], np.zeros(len(scales))]
        )
    inverse = lapack.dtrtri(rows[:, :rank])[0]
    dependencies = solve_triangle(rows[:, :rank], rows[:, rank:])
    # Zero the rounding errors, which would let a column of huge scale substitute for one of tiny scale.
    rounding = 32 * EPS * np.outer(np.linalg.norm(inverse, axis=1), 1 + np.linalg.norm(dependencies, axis=0))
    rounding *= np.linalg.norm(inverse) if is_from_cholesky else 1.0
    dependencies[np.abs(dependencies) < np.minimum(rounding, 1e-6)] = 0
    constraints = np.hstack([np.eye(rank), dependencies])[:, np.argsort(order)] * scales
    # Sorting and pivoting make Householder's method accurate for each column, whatever its scale.
    magnitude_order = np.argsort(-np.abs(constraints).max(axis=0), kind="stable")
    span, triangle, pivots = qr(
        constraints.T[magnitude_order], mode="economic", pivoting=True, check_finite=False
    )
    span = span[np.argsort(magnitude_order)]

    def minimize_norm(flat: Floats) -> Floats:
        w = span @ solve_triangle(triangle, (constraints @ flat[intercept_count:])[pivots], transposed=True)
        return np.concatenate([flat[:intercept_count] + means @ (flat[intercept_count:] - w), w])

    return minimize_norm


def can_factorize(problem: SmoothProblem) -> bool:
    """Return whether an exact Hessian takes at most seconds, or little time compared with reading the rows."""
    row_count, size = problem.features.shape[0], problem.size
    if problem.ridge or not problem.loss.is_quadratic:
        return size <= _MAX_FACTORIZED_SIZE and problem.loss.basis.shape[1] < _MAX_OUTPUTS
    if size <= _MAX_SPARSE_LEAST_SQUARES_SIZE or not problem.features.is_sparse:
        return True
    return row_count * size * min(row_count, size) <= _MAX_QR_FLOPS
