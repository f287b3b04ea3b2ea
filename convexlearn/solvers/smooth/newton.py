"""Newton's method with a line search on a `SmoothProblem` (Boyd and Vandenberghe, section 9.5).

With many rows it starts from the optimum of a subsample, and estimates the Hessian from a subsample with BFGS
corrections (Byrd, Chin, Neveitt and Nocedal, 2011), or by a diagonal if the columns are uncorrelated. With many
weights it takes truncated Newton steps. Exact steps follow if those points are not certified.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.errors import NotCertifiedError
from convexlearn.linalg.hessian import (
    ColumnStatistics,
    Hessian,
    can_factorize,
    estimate_uncorrelated_statistics,
)
from convexlearn.linalg.truncated_newton import MAX_LEAST_SQUARES_ITERATIONS, compute_truncated_step
from convexlearn.problems.smooth import Iterate, SmoothPoint, SmoothProblem
from convexlearn.solvers.base import SolverRun
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.smooth.constrained_newton import iterate_constrained_newton
from convexlearn.solvers.smooth.line_search import search_smooth_line
from convexlearn.solvers.smooth.proximal_newton import run_proximal_newton
from convexlearn.solvers.smooth.refinement import compute_exact_gradient
from convexlearn.solvers.smooth.separation import is_recession_step

_MAX_EXACT_STEPS, _MAX_TRUNCATED_STEPS, _MAX_DIAGONAL_STEPS = 300, 60, 12
_MAX_QUASI_NEWTON_STEPS, _MAX_UNPENALIZED_QUASI_NEWTON_STEPS = 40, 10
_MAX_REFINEMENTS = 8
#: The number of apparently converged points that are yielded before a method stops.
_MAX_CANDIDATES = 4
#: The Newton decrement, relative to the objective, at which a point counts as converged.
_CONVERGED_DECREMENT = 1e-12
#: Up to this many entries in the features, solving to full precision costs next to no extra time.
_MAX_SMALL_ENTRIES = 100_000
#: The target relative residual of conjugate gradients on least squares. It certifies an exact fit in one run.
_LEAST_SQUARES_RESIDUAL = 5e-13
#: From a larger relative residual than this, restarts of conjugate gradients would not reach that target.
_MAX_RESTART_RESIDUAL = 1e-9
#: The RMS change of the scores that makes a subsampled Hessian stale. A row's curvature changes by a factor of
#: about e when its score changes by 1.
_MAX_SCORE_DRIFT = 0.5


def iterate_newton_points(problem: SmoothProblem, run: SolverRun) -> Iterator[SmoothPoint]:
    """Yield the points of the constrained, proximal or plain Newton method, as the problem's terms require."""
    start = None if run.start is None else run.start.theta
    if problem.side is not None:
        yield from iterate_constrained_newton(problem, run.budget, start)
    elif problem.lasso:
        yield SmoothPoint(run_proximal_newton(problem, run.budget))
    else:
        yield from map(SmoothPoint, run_newton(problem, run.budget, start))


def raise_if_separable(problem: SmoothProblem, budget: Budget) -> None:
    """Raise `SeparableError` if the infimum is not attained. Newton steps detect that, and gradient steps do not."""
    if not (problem.ridge or problem.loss.is_quadratic):
        next(run_newton(problem, budget))


def run_newton(problem: SmoothProblem, budget: Budget, start: Floats | None = None) -> Iterator[Floats]:
    """Yield candidates for the optimal θ, in order of increasing accuracy.

    Raises
    ------
    SeparableError
        If the loss decreases indefinitely along some direction.
    NotCertifiedError
        If a least-squares problem is too large to factorize and too ill-conditioned for conjugate gradients.
    """
    is_factorizable = can_factorize(problem)
    if problem.loss.is_quadratic and is_factorizable:
        yield from _iterate_least_squares(problem, budget, start)
        return
    point = problem.fit_constant_model()
    if start is not None and problem.ridge:
        point = _select_better(point, problem.evaluate(start))
    if is_factorizable and _prefers_subsampling(problem):
        statistics = estimate_uncorrelated_statistics(problem)
        if start is None and statistics is None:
            point = _warm_start_from_subsample(point, budget)
        point = _run_quasi_newton(point, budget, 0.9 * budget.tol, statistics)
        if problem.ridge:
            yield point.theta
    elif not is_factorizable or _prefers_truncated_steps(problem):
        for point in _iterate_newton_steps(point, budget, is_exact=False):  # noqa: B020  (exact steps resume here)
            yield point.theta
    if is_factorizable:
        yield from (candidate.theta for candidate in _iterate_newton_steps(point, budget, is_exact=True))


def _prefers_subsampling(problem: SmoothProblem) -> bool:
    """Return whether the features are large and tall, with a Hessian that is cheap to factorize."""
    row_count, width = problem.features.shape
    is_tall = row_count * width > _MAX_SMALL_ENTRIES and row_count > 20 * width
    return is_tall and width * problem.size < 4e5 and (problem.size < 300 or not problem.features.is_sparse)


def _prefers_truncated_steps(problem: SmoothProblem) -> bool:
    """Return whether an exact Hessian costs more than many passes. A pass over remote rows is a round trip."""
    is_expensive = problem.size > 200 and problem.features.shape[0] * problem.size**2 > 3e7
    return bool(problem.ridge) and is_expensive and problem.features.in_memory


def _select_better(first: Iterate, second: Iterate) -> Iterate:
    return second if second.value < first.value else first


def _iterate_least_squares(problem: SmoothProblem, budget: Budget, start: Floats | None) -> Iterator[Floats]:
    """Solve a quadratic problem in one Newton step, then remove rounding errors by iterative refinement."""
    point = problem.fit_constant_model()
    hessian = Hessian.from_iterate(point, lambda: budget.exhausted)
    theta = (
        point.theta + hessian.compute_step(point.gradient)
        if start is None
        else hessian.project_minimum_norm(start)
    )
    budget.iterations += 1
    if hessian.is_well_conditioned and math.prod(problem.features.shape) > _MAX_SMALL_ENTRIES:
        theta = theta + hessian.compute_step(problem.evaluate(theta).gradient)
        yield theta
    for refinement_index in range(_MAX_REFINEMENTS):
        step = hessian.compute_step(compute_exact_gradient(problem, theta))
        theta = theta + step
        if refinement_index > 2 or (np.abs(step) <= 1e-13 * np.abs(theta)).all():
            yield theta


def _iterate_newton_steps(point: Iterate, budget: Budget, is_exact: bool) -> Iterator[Iterate]:
    """Take exact or truncated Newton steps. Yield each point that seems converged, and the last one."""
    problem, candidate_count = point.problem, 0
    initial_gradient_norm = float(np.linalg.norm(point.gradient)) or 1.0
    for _ in range(_MAX_EXACT_STEPS if is_exact else _MAX_TRUNCATED_STEPS):
        if budget.exhausted or candidate_count == _MAX_CANDIDATES:
            break
        if is_exact:
            step = Hessian.from_iterate(point, lambda: budget.exhausted).compute_step(point.gradient)
        elif problem.loss.is_quadratic and not problem.ridge:
            step = _compute_least_squares_step(point, budget)
        else:
            # The forcing term of an inexact Newton method, which decreases with the gradient.
            rtol = min(max(math.sqrt(np.linalg.norm(point.gradient) / initial_gradient_norm), 0.02), 0.2)
            rtol = rtol if problem.ridge else rtol**2
            step = compute_truncated_step(point, point.gradient, rtol, lambda: budget.exhausted)
        score_step, decrement = problem.compute_scores(step), -float(np.vdot(point.gradient, step))
        is_converged = problem.loss.is_quadratic or (
            decrement <= _CONVERGED_DECREMENT * max(point.value, problem.exact_fit_floor)
        )
        if not (problem.ridge or problem.loss.is_quadratic):
            is_converged &= not is_recession_step(point, step, score_step, decrement)
        point = search_smooth_line(point, step, score_step, decrement)
        _record_iteration(point, decrement, budget)
        if is_converged or (not is_exact and _is_stationary(point, decrement, budget.tol / 4)):
            candidate_count += 1
            yield point
    yield point


def _compute_least_squares_step(point: Iterate, budget: Budget) -> Floats:
    """Return the step of one run of conjugate gradients, or raise if restarts could not make it converge."""
    problem, iteration_counter = point.problem, itertools.count()

    def should_stop() -> bool:
        next(iteration_counter)
        return budget.exhausted

    step = compute_truncated_step(point, point.gradient, _LEAST_SQUARES_RESIDUAL, should_stop)
    if next(iteration_counter) == MAX_LEAST_SQUARES_ITERATIONS and not budget.exhausted:
        max_gradient_norm = _MAX_RESTART_RESIDUAL * np.linalg.norm(problem.fit_constant_model().gradient)
        if np.linalg.norm(problem.evaluate(point.theta + step).gradient) > max_gradient_norm:
            raise NotCertifiedError(
                f"Least squares did not converge in {MAX_LEAST_SQUARES_ITERATIONS:,} steps of conjugate gradients, "
                "because the columns of X are nearly dependent or badly scaled, and X is too large to factorize. "
                'Use penalty="l2", or drop or rescale such columns.'
            )
    return step


def _is_stationary(point: Iterate, decrement: float, tol: float) -> bool:
    """Return whether the relative gap should be within `tol`, with the point's slopes as the dual point."""
    ridge, weight_gradient = point.problem.ridge, point.gradient[1:]
    if not ridge or decrement > 100 * tol * point.value:
        return False
    return bool(np.vdot(weight_gradient, weight_gradient) <= 2 * ridge * tol * point.value)


def _record_iteration(point: Iterate, decrement: float, budget: Budget) -> None:
    budget.iterations += 1
    budget.report_objectives(point.value, max(point.value - decrement / 2, 0.0))


def _warm_start_from_subsample(point: Iterate, budget: Budget) -> Iterate:
    """Return the approximate optimum of at most an eighth of the rows, if it is better than `point`."""
    problem = point.problem
    row_count, width = problem.features.shape
    if not problem.ridge or row_count < 8 * max(1000, 10 * width):
        return point
    sample_size = min(row_count // 8, max(50_000 if problem.features.in_memory else 2000, 20 * width))
    stride = row_count // sample_size
    rows = np.arange(sample_size) * stride + np.random.default_rng(0).integers(stride, size=sample_size)
    estimate = _run_quasi_newton(problem.select_sample(rows).evaluate(point.theta), budget.derive(), None)
    return _select_better(point, problem.evaluate(estimate.theta))


def _run_quasi_newton(
    point: Iterate, budget: Budget, tol: float | None, statistics: ColumnStatistics | None = None
) -> Iterate:
    """Take steps with a subsampled Hessian until the estimated gap is within `tol`.

    If `tol` is None, stop once the decrement is below 1% of the objective. With the `statistics` of uncorrelated
    columns, the first steps use a diagonal Hessian.
    """
    problem = point.problem
    row_count, width = problem.features.shape
    sample_size = max(30 * width, int(row_count * min(0.25, 8 / width)), 2000)
    hessian, score_drift = None, math.inf
    secant_pairs: list[tuple[Floats, Floats]] = []
    for step_index in range(
        _MAX_QUASI_NEWTON_STEPS if problem.ridge else _MAX_UNPENALIZED_QUASI_NEWTON_STEPS
    ):
        if budget.exhausted:
            break
        if statistics and step_index < _MAX_DIAGONAL_STEPS:
            hessian = Hessian.from_statistics(point, statistics)
        elif score_drift > _MAX_SCORE_DRIFT:
            # Far from the optimum a Hessian soon becomes stale, so a smaller sample suffices.
            is_far = tol is None or not point.theta[1:].any() or 1 < score_drift < math.inf
            hessian = Hessian.from_subsample(point, sample_size // 3 if is_far else sample_size)
            score_drift, secant_pairs = 0.0, []
        if hessian is None:
            break
        step = _compute_bfgs_step(hessian, secant_pairs, point.gradient)
        score_step, decrement = problem.compute_scores(step), -float(np.vdot(point.gradient, step))
        point, previous = search_smooth_line(point, step, score_step, decrement), point
        _record_iteration(point, decrement, budget)
        if tol is None and decrement < 1e-2 * point.value:
            break
        if decrement <= 1e-15 * point.value or (tol and _is_stationary(point, decrement, tol)):
            break
        if decrement > 1e-5 * point.value:
            score_drift += math.sqrt(np.vdot(score_step, score_step) / score_step.size)
        secant_pair = point.theta - previous.theta, point.gradient - previous.gradient
        if np.vdot(*secant_pair) > 0:
            secant_pairs.append(secant_pair)
    return point


def _compute_bfgs_step(
    hessian: Hessian, secant_pairs: list[tuple[Floats, Floats]], gradient: Floats
) -> Floats:
    """Return the Newton step after a BFGS update for each pair of changes in θ and in the gradient."""
    if not secant_pairs:
        return hessian.compute_step(gradient)
    theta_change, gradient_change = secant_pairs[-1]
    curvature = np.vdot(theta_change, gradient_change)
    coefficient = np.vdot(theta_change, gradient) / curvature
    step = _compute_bfgs_step(hessian, secant_pairs[:-1], gradient - coefficient * gradient_change)
    return step - (coefficient + np.vdot(gradient_change, step) / curvature) * theta_change
