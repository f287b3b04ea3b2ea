"""Sequential quadratic programming on a `SmoothProblem` with side rows (Nocedal and Wright, chapter 18).

Each step minimizes a quadratic model of the smooth part plus the side rows themselves. That is a small
`BoxQP`, in which the Hessian's Cholesky factor supplies rows with a squared loss.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.linalg.newton_system import factorize_with_jitter
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.objectives import compute_objectives
from convexlearn.problems.smooth import Iterate, SmoothPoint, SmoothProblem
from convexlearn.solvers.box.active_set import run_active_set
from convexlearn.solvers.box.strategy import iterate_box_points
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.smooth.line_search import search_composite_line
from convexlearn.solvers.smooth.proximal_newton import compute_hessian_block

#: The Hessian is dense, and is factorized many times in each step.
MAX_WEIGHTS = 1500
_MAX_STEPS = 100
#: The number of apparently converged points that are yielded.
_MAX_CANDIDATES = 3
#: The decrement, relative to the objective, at which a point counts as converged.
_CONVERGED_DECREMENT = 1e-12
#: The violation, relative to the size of a score, up to which a constraint holds.
_FEASIBILITY_TOLERANCE = 1e-9
#: Added to a Hessian with a unit diagonal, which is singular along duplicate columns and a shift of all classes.
_DAMPING = 1e-10


def iterate_constrained_newton(
    problem: SmoothProblem, budget: Budget, start: Floats | None
) -> Iterator[SmoothPoint]:
    """Yield each point that seems converged, and the last one. An infeasible point takes the full step."""
    side, values = problem.side, problem.features.values
    assert side is not None
    columns = sp.csc_array(values) if problem.features.is_sparse else values
    point = problem.fit_constant_model() if start is None else problem.evaluate(start)
    z, converged_count, min_scales = None, 0, np.zeros(point.theta.size)
    for step_index in range(_MAX_STEPS):
        if budget.exhausted or converged_count == _MAX_CANDIDATES:
            break
        hessian = compute_hessian_block(point, columns, *np.ones(point.theta.shape).nonzero())
        scales = np.maximum(np.sqrt(hessian.diagonal()), min_scales)
        scales[scales == 0] = 1.0
        min_scales = min_scales if step_index else 1e-6 * scales
        scaled_factor = factorize_with_jitter(
            hessian / scales / scales[:, None], np.full(len(scales), _DAMPING)
        )
        factor = np.triu(scaled_factor) * scales
        z, step = _solve_subproblem(_build_subproblem(side, point, factor), z, budget.derive())
        budget.iterations += 1
        step = step.reshape(point.theta.shape)
        score_step, (value, is_feasible) = problem.compute_scores(step), _evaluate_objective(side, point)
        trial = point.move_by(step, score_step)
        trial_value, is_step_feasible = _evaluate_objective(side, trial)
        if not is_step_feasible:  # The constraints are infeasible, at least in float64.
            break
        decrement = value - point.value - (trial_value - trial.value) - float(np.vdot(point.gradient, step))
        if is_feasible:
            trial, _ = search_composite_line(
                point, step, score_step, decrement, value, lambda p: _evaluate_objective(side, p)[0]
            )
        point = trial
        if is_feasible and decrement <= _CONVERGED_DECREMENT * abs(value):
            converged_count += 1
            yield SmoothPoint(point.theta, None, z[: side.size])
    yield SmoothPoint(point.theta, None, np.zeros(side.size) if z is None else z[: side.size])


def _evaluate_objective(side: BoxQP, point: Iterate) -> tuple[float, bool]:
    """Return the objective including the side rows, and whether the constraints hold."""
    side_point = Point(np.clip(0.0, side.lower, side.upper), point.theta.ravel())
    score_error = side.estimate_score_error(side_point)
    value, _, _, violations = compute_objectives(
        side, side_point, side.compute_scores(side_point), score_error
    )
    return point.value + value, bool(
        (violations <= _FEASIBILITY_TOLERANCE * side.score_scale + 100 * score_error).all()
    )


def _build_subproblem(side: BoxQP, point: Iterate, factor: Floats) -> BoxQP:
    """Return the problem of the step: min gradientᵀd + ½‖factor · d‖² + the side rows at θ + d."""
    width, size = len(factor), side.size + len(factor)
    return BoxQP(
        linear=np.append(side.linear + side.multiply_design(point.theta.ravel()), np.zeros(width)),
        curvature=np.append(side.curvature, np.ones(width)),
        lower=np.append(side.lower, np.full(width, -np.inf)),
        upper=np.append(side.upper, np.full(width, np.inf)),
        rows=np.arange(size),
        scale=np.ones(size),
        equalities=np.empty((size, 0)),
        ridge=np.zeros(width),
        offset=point.gradient.ravel(),
        features=FeatureMatrix(np.vstack([side.get_design_rows(np.arange(side.size)), factor])),
        known_score_scale=side.score_scale,
    )


def _solve_subproblem(subproblem: BoxQP, z: Floats | None, budget: Budget) -> Point:
    """Warm-start the active-set method from `z`, and solve from scratch unless it converges quickly."""
    if z is not None:
        point, is_converged = run_active_set(
            subproblem, Point(z, np.zeros(subproblem.n_features)), budget, seconds=0.02
        )
        if is_converged:
            return point
    return next(iterate_box_points(subproblem, budget))
