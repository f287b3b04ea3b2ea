"""Newton steps by conjugate gradients, for a `SmoothProblem` with too many weights to factorize.

The preconditioner centers each column, which decouples w from b. With a ridge it also scales them (Hsia, Chiang
and Lin, 2018). Without one it must not, so that each step stays in the row space and ‖w‖ is minimal.
"""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.problems.smooth import Iterate

_MAX_ITERATIONS = 5000
#: Least squares is solved in one run, because a restart would discard the progress on the small eigenvalues.
MAX_LEAST_SQUARES_ITERATIONS = 20_000
#: Once only rounding error remains, the residual of a singular system diverges. This growth of its square stops it.
_MAX_RESIDUAL_GROWTH = 1e12


def compute_truncated_step(
    point: Iterate, gradient: Floats, rtol: float, should_stop: Callable[[], bool] = lambda: False
) -> Floats:
    """Return −H⁺ gradient to the relative residual `rtol`, or the best step within the iteration limit."""
    problem, precondition = point.problem, _build_preconditioner(point)
    step, residual = np.zeros(gradient.shape), -gradient
    direction = precondition(residual)
    squared_norm = float(np.vdot(residual, direction))
    target_norm, best_norm, best_step = rtol**2 * squared_norm, np.inf, step
    max_iterations = (
        MAX_LEAST_SQUARES_ITERATIONS if problem.loss.is_quadratic and not problem.ridge else _MAX_ITERATIONS
    )
    for _ in range(max_iterations if squared_norm > 0 else 0):
        product = problem.ridges * direction + problem.multiply_transpose(
            point.apply_loss_hessian(problem.compute_scores(direction))
        )
        curvature = float(np.vdot(direction, product))
        if not curvature > 0:
            break
        length = squared_norm / curvature
        step, residual = step + length * direction, residual - length * product
        preconditioned = precondition(residual)
        squared_norm, previous_norm = float(np.vdot(residual, preconditioned)), squared_norm
        if squared_norm < best_norm:
            best_norm, best_step = squared_norm, step
        if squared_norm <= target_norm or squared_norm > _MAX_RESIDUAL_GROWTH * best_norm or should_stop():
            break
        direction = preconditioned + squared_norm / previous_norm * direction
    return best_step


def _build_preconditioner(point: Iterate) -> Callable[[Floats], Floats]:
    problem, loss = point.problem, point.problem.loss
    row_count, output_count = point.scores.shape
    p = point.expansion.state
    curvature = (
        point.apply_loss_hessian(np.ones((row_count, 1)))
        if output_count == 1
        else loss.weight[:, None] * p * (1 - p)
    )
    sums = problem.multiply_transpose(curvature)
    totals = np.maximum(sums[:1], 1e-100 * loss.weight.sum())
    means, diagonal = sums[1:] / totals, totals
    if problem.ridge:
        second_moments = compute_column_squares(problem.features, curvature)
        variances = np.maximum(second_moments - totals * means**2, 1e-3 * second_moments)
        # On sparse data the ridge dominates most directions and is best left uniform, so the variances are damped.
        diagonal = problem.ridge + (0.01 if problem.features.is_sparse else 1.0) * variances
    else:
        diagonal = totals.mean() * float(np.median(problem.column_magnitudes)) ** 2 / row_count
    centering = loss.basis @ loss.basis.T

    def precondition(residual: Floats) -> Floats:
        residual = residual @ centering if output_count > 1 else residual
        w = (residual[1:] - means * residual[0]) / diagonal
        preconditioned = np.vstack([residual[:1] / totals - np.einsum("jk,jk->k", means, w), w])
        return preconditioned @ centering if output_count > 1 else preconditioned

    return precondition


def compute_column_squares(features: FeatureMatrix, weights: Floats) -> Floats:
    """Return Σ_i weights_i Φ_ij² for each column j."""
    return np.sum(features.map_blocks(_sum_weighted_squares, weights), axis=0)


def _sum_weighted_squares(features: FeatureMatrix, weights: Floats) -> Floats:
    return features.squares.T @ weights
