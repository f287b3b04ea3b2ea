"""Newton's method on a `SmoothProblem` plus λ‖w‖₁ (Lee, Sun and Saunders, 2014).

Each step minimizes the ℓ₁ term plus a quadratic model of the loss over a working set: the nonzero weights, and the
zero weights with the largest KKT violation. Coordinate descent finds that lasso's signs, and Cholesky its values.
"""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve

from convexlearn.arrays import Floats, Indices
from convexlearn.errors import TooLargeError
from convexlearn.linalg.newton_system import factorize_with_jitter
from convexlearn.problems.smooth import Iterate, SmoothProblem
from convexlearn.runtime.jit import jit
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.smooth.line_search import search_composite_line

_MAX_STEPS, _MAX_LASSO_ROUNDS, _SWEEPS_PER_ROUND = 200, 20, 10
#: The Hessian on the working set is dense.
_MAX_WORKING_SET_SIZE = 4000
#: The decrement, relative to the objective, at which a step counts as converged. The second such step is the last.
_CONVERGED_DECREMENT = 1e-13
#: Added to a Hessian with a unit diagonal, which is singular along duplicate columns and a shift of all classes.
_DAMPING = 1e-11


def run_proximal_newton(problem: SmoothProblem, budget: Budget) -> Floats:
    """Return the last θ, which has exact zeros. Raises `TooLargeError` if the working set becomes too large."""
    point, converged_count = problem.fit_constant_model(), 0
    columns = sp.csc_array(problem.features.values) if problem.features.is_sparse else problem.features.values
    l1_weights = np.full(point.theta.shape, problem.lasso)
    l1_weights[0] = 0

    def compute_objective(iterate: Iterate) -> float:
        return iterate.value + np.vdot(l1_weights, np.abs(iterate.theta))

    for _ in range(_MAX_STEPS):
        if budget.exhausted or converged_count == 2:
            break
        active = _select_working_set(point, l1_weights)
        if len(active[0]) > _MAX_WORKING_SET_SIZE:
            raise TooLargeError(
                f"The l1 penalty leaves {len(active[0]):,} active coefficients, which exceeds the limit of "
                f"{_MAX_WORKING_SET_SIZE:,} for their dense Hessian. Use an l2 penalty, or stronger regularization, "
                "such as a smaller C."
            )
        step, start = np.zeros(l1_weights.shape), point.theta[active]
        hessian = compute_hessian_block(point, columns, *active)
        step[active] = (
            _solve_lasso(hessian, point.gradient[active], l1_weights[active], start, budget) - start
        )
        penalty_decrease = np.vdot(l1_weights, np.abs(point.theta) - np.abs(point.theta + step))
        decrement, objective = penalty_decrease - np.vdot(point.gradient, step), compute_objective(point)
        trial, is_accepted = search_composite_line(
            point, step, problem.compute_scores(step), decrement, objective, compute_objective
        )
        if not is_accepted:
            break
        point = trial
        budget.iterations += 1
        converged_count += decrement <= _CONVERGED_DECREMENT * objective
    return point.theta


def _select_working_set(point: Iterate, l1_weights: Floats) -> tuple[Indices, ...]:
    """Return the indices of the nonzero entries of θ, and of up to half as many that violate the KKT conditions."""
    is_active = (point.theta != 0) | (l1_weights == 0)
    violations = np.where(is_active, 0.0, np.abs(point.gradient) - l1_weights).ravel()
    violators = np.flatnonzero(violations > 0)
    is_active.flat[violators[np.argsort(-violations[violators])[: max(is_active.sum() // 2, 50)]]] = True
    return is_active.nonzero()


def compute_hessian_block(point: Iterate, columns: Floats, rows: Indices, outputs: Indices) -> Floats:
    """Return the Hessian in the entries θ[rows, outputs], of which the intercepts must come first."""
    problem, is_sparse = point.problem, sp.issparse(columns)
    parts = [np.ones((len(point.scores), 1)), columns[:, np.unique(rows)[1:] - 1]]
    design = sp.hstack([sp.csc_array(part) for part in parts], "csc") if is_sparse else np.hstack(parts)
    column_indices, hessian = np.unique(rows, return_inverse=True)[1], np.diag(problem.ridges[rows, 0])
    for curvature, direction in problem.loss.iterate_hessian_factors(point.expansion):
        entries = np.flatnonzero(direction[outputs])
        factor, signs = (
            design[:, column_indices[entries]] * np.sqrt(curvature)[:, None],
            direction[outputs[entries]],
        )
        block = factor.T @ factor
        hessian[np.ix_(entries, entries)] += (block.toarray() if is_sparse else block) * np.outer(
            signs, signs
        )
    return hessian


def _solve_lasso(
    hessian: Floats, gradient: Floats, l1_weights: Floats, start: Floats, budget: Budget
) -> Floats:
    """Return an approximate minimizer x of gradientᵀd + ½ dᵀ·hessian·d + l1_weightsᵀ|x|, where d = x − start."""
    scales = 2 ** np.round(np.log2(np.maximum(hessian.diagonal(), 1e-200)) / 2)
    hessian = hessian / scales / scales[:, None] + _DAMPING * np.eye(len(scales))
    x, model_gradient, l1_weights = start * scales, gradient / scales, l1_weights / scales
    # A large working set gets fewer rounds, because each needs a factorization.
    for _ in range(min(_MAX_LASSO_ROUNDS, 1 + _MAX_WORKING_SET_SIZE // len(x))):
        _run_coordinate_sweeps(hessian, l1_weights, x, model_gradient)
        free = np.flatnonzero((x != 0) | (l1_weights == 0))
        block, free_gradient = hessian[np.ix_(free, free)], (model_gradient + l1_weights * np.sign(x))[free]
        full_step = -cho_solve(
            (factorize_with_jitter(block, np.zeros(len(free))), False), free_gradient, check_finite=False
        )
        crosses_zero = (l1_weights[free] > 0) & (x[free] * (x[free] + full_step) < 0)
        breakpoints = np.divide(-x[free], full_step, out=np.full(len(free), np.inf), where=crosses_zero)
        # Weights are clipped at zero. The shortest step clips only one, so it always decreases the objective.
        lengths = np.geomspace(np.clip(breakpoints.min(), 1e-300, 1), 1, 12)[:, None]
        steps = np.where(breakpoints <= lengths, -x[free], lengths * full_step)
        step = steps[np.einsum("ij,ij->i", steps, free_gradient + steps @ block / 2).argmin()]
        x[free] += step
        model_gradient += step @ hessian[free]
        if budget.exhausted or not (
            crosses_zero.any() or (np.abs(model_gradient) > l1_weights * (1 + 1e-12))[x == 0].any()
        ):
            break
    return x / scales


@jit
def _run_coordinate_sweeps(hessian: Floats, l1_weights: Floats, x: Floats, model_gradient: Floats) -> None:
    for _ in range(_SWEEPS_PER_ROUND):
        for j in range(len(x)):
            correlation = hessian[j, j] * x[j] - model_gradient[j]
            minimizer = np.sign(correlation) * max(abs(correlation) - l1_weights[j], 0.0) / hessian[j, j]
            if minimizer != x[j]:
                change, x[j] = minimizer - x[j], minimizer
                for k in range(len(x)):
                    model_gradient[k] += change * hessian[j, k]
