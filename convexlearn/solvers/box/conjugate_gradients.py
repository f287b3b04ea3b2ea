"""Conjugate gradients with a Nyström preconditioner, for large kernel problems without bounds.

The preconditioner solves the same problem with K replaced by a low-rank approximation from sampled rows
(Frangella, Tropp and Udell, 2023). It includes the equality constraints, so every iterate satisfies them.
"""

import math
from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.low_rank import compute_sampled_factor
from convexlearn.linalg.newton_system import factorize_with_jitter, solve_cholesky
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.solvers.budget import Budget

#: The target gap relative to `tol`. The gap is quadratic in the residual, so accurate decision values need less.
_GAP_FACTOR = 1e-3
#: The rank of the first preconditioner, relative to the square root of the number of variables.
_INITIAL_RANK_FACTOR = 5.0
_MAX_STEPS_PER_RANK = 60


def run_conjugate_gradients(problem: BoxQP, budget: Budget, start: Floats | None = None) -> Iterator[Point]:
    """Yield solutions from preconditioners of increasing rank, until a direct factorization would be cheaper."""
    z = np.zeros(problem.size) if start is None else start
    rank = min(int(_INITIAL_RANK_FACTOR * problem.size**0.5), 2**25 // problem.size)
    max_rank = min(problem.size // 4, int(budget.cache_bytes / (32 * problem.size)))
    while True:
        point, converged = _run_iterations(
            problem, _Preconditioner(problem, max(min(rank, max_rank), 8)), z, budget
        )
        if converged or budget.exhausted or rank >= max_rank:
            yield point
        if budget.exhausted or rank >= max_rank:
            return
        z, rank = point.z, 3 * rank


class _Preconditioner:
    """Solves the system with Q ≈ UUᵀ by the Woodbury identity. Projections use the weights 1 / curvature."""

    def __init__(self, problem: BoxQP, rank: int) -> None:
        assert problem.gram is not None
        factor = compute_sampled_factor(problem.gram, rank)[problem.rows]
        factor *= problem.scale[:, None]
        self._features, self._rank = FeatureMatrix(factor), factor.shape[1]
        self._equalities, self._weights = problem.equalities, 1 / problem.curvature
        weighted_equalities = problem.equalities * self._weights[:, None]
        equality_gram = problem.equalities.T @ weighted_equalities
        gram, cross = self._features.compute_moments(
            np.arange(problem.size), self._weights, weighted_equalities
        )
        normal_matrix = np.block([[gram, cross], [cross.T, equality_gram]])
        self._normal_factor = factorize_with_jitter(normal_matrix, np.arange(len(normal_matrix)) < self._rank)
        self._equality_inverse = np.linalg.pinv(equality_gram)

    def compute_direction(self, slopes: Floats) -> Floats:
        """Return a descent direction in the null space of the equalities."""
        weighted = slopes * self._weights
        moments = np.concatenate([self._features.multiply_transpose(weighted), weighted @ self._equalities])
        coefficients = solve_cholesky(self._normal_factor, moments)[: self._rank]
        return -self.project_gradient(slopes - self._features.dot(coefficients))[0] * self._weights

    def project_gradient(self, gradient: Floats) -> tuple[Floats, Floats]:
        """Return the slopes of least norm over all equality multipliers, and those multipliers."""
        theta = -self._equality_inverse @ ((gradient * self._weights) @ self._equalities)
        return gradient + np.dot(self._equalities, theta), theta

    def project_point(self, z: Floats, totals: Floats) -> Floats:
        """Return the projection of `z` onto equalitiesᵀz = totals."""
        multipliers = self._equality_inverse @ (totals - z @ self._equalities)
        return z + self._weights * np.dot(self._equalities, multipliers)


def _run_iterations(
    problem: BoxQP, preconditioner: _Preconditioner, z: Floats, budget: Budget
) -> tuple[Point, bool]:
    """Iterate with float32 products, and restart from a float64 gradient when their error becomes significant."""
    gram, zero_theta = problem.gram, np.zeros(len(problem.ridge))
    assert gram is not None
    z = preconditioner.project_point(z, problem.offset)
    gradient, gradient_error = problem.compute_slopes(Point(z, zero_theta)), 0.0
    direction, squared_norm, use_float32, steps_since_restart = np.zeros(problem.size), 1.0, True, 0
    entry_error = gram.float32_entry_error * gram.diagonal.max() * np.abs(problem.scale).max() ** 2
    all_rows = np.arange(gram.shape[0])
    for _ in range(_MAX_STEPS_PER_RANK):
        slopes, theta = preconditioner.project_gradient(gradient)
        gap = slopes @ (slopes / problem.curvature) / 2
        dual = problem.constant - z @ (gradient + problem.linear) / 2
        budget.report_objectives(float(dual + gap), float(dual))
        converged = gap <= _GAP_FACTOR * budget.tol * abs(dual)
        if gradient_error and (converged or np.square(slopes).mean() < gradient_error**2 / 10):
            use_float32 = steps_since_restart > 3
            gradient, gradient_error, steps_since_restart = (
                problem.compute_slopes(Point(z, zero_theta)),
                0.0,
                0,
            )
            direction[:] = 0
            continue
        if converged or budget.exhausted:
            return Point(z, theta), converged
        budget.iterations += 1
        steps_since_restart += 1
        descent = preconditioner.compute_direction(slopes)
        previous_squared_norm, squared_norm = squared_norm, -float(descent @ slopes)
        direction = descent + squared_norm / previous_squared_norm * direction
        product = gram.multiply_block(
            problem.rows, all_rows, problem.compute_coefficients(direction), use_float32
        )
        hessian_product = problem.scale * product + problem.curvature * direction
        length = -(direction @ slopes) / (direction @ hessian_product)
        z, gradient = z + length * direction, gradient + length * hessian_product
        gradient_error = math.hypot(
            gradient_error, use_float32 * entry_error * length * np.linalg.norm(direction)
        )
    return Point(z, preconditioner.project_gradient(gradient)[1]), False
