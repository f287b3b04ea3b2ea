"""Newton's method on smoothed losses, then an exact solve near their breakpoints, for many rows and few features.

Smoothing each breakpoint over a width h makes the primal differentiable and piecewise quadratic, so Newton's method
with a line search needs few steps (Keerthi and DeCoste, 2005). As h decreases, few rows remain within h of a
breakpoint. These form a working set that the interior-point method solves, with the other variables fixed at their
bounds. Fixed variables that violate the KKT conditions are added to it. Only its feature rows are copied.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from convexlearn.arrays import Floats, Indices, Mask
from convexlearn.linalg.newton_system import factorize_with_jitter, solve_cholesky
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.objectives import compute_best_responses, compute_objectives
from convexlearn.problems.transforms import restrict_problem
from convexlearn.runtime.jit import jit_vectorized, jit_vectorized_inner
from convexlearn.runtime.threads import map_in_threads, split_range
from convexlearn.solvers.box.active_set import BREAKPOINT_OFFSETS, run_active_set
from convexlearn.solvers.box.interior_point import estimate_multiplier_scale, run_interior_point
from convexlearn.solvers.budget import Budget

#: The schedule of the smoothing width, relative to `score_scale`.
_INITIAL_WIDTH, _MIN_WIDTH, _WIDTH_DIVISOR = 1.0, 1e-7, 4.0
#: The relative tolerance of Newton's method, per unit of relative width.
_TOLERANCE_PER_WIDTH = 2e-2
_MAX_STEPS_PER_WIDTH = 25
#: The target size of the working set is the base size plus a number of rows per entry of θ.
_BASE_WORKING_SET_SIZE, _ROWS_PER_COLUMN = 500, 5
_MAX_WORKING_SET_UPDATES = 25


def run_smoothed_newton(problem: BoxQP, budget: Budget, start: Floats | None = None) -> Iterator[Point]:
    """Yield a solution for each value in `BREAKPOINT_OFFSETS`. `start` is an initial θ."""
    if problem.curvature.all():
        primal = _SmoothedPrimal(problem, start, budget)
        primal.minimize(problem.score_scale, tolerance=1e-24)
        yield Point(compute_best_responses(problem, primal.slopes - problem.linear), primal.theta)
        start = primal.theta
    point, distances, width = _run_continuation(problem, budget, start)
    if budget.exhausted:
        yield point
    else:
        yield from _solve_near_breakpoints(problem, point.z, distances, width, budget)


def compute_smoothed_theta(problem: BoxQP, budget: Budget, start: Floats | None) -> Floats:
    """Return the θ of the smoothed problem, without the exact solve."""
    return _run_continuation(problem, budget, start)[0].theta


def _run_continuation(problem: BoxQP, budget: Budget, start: Floats | None) -> tuple[Point, Floats, float]:
    """Decrease the smoothing width until few rows are within it of a breakpoint.

    Return the point, each row's distance from its breakpoint, and the final width.
    """
    primal = _SmoothedPrimal(problem, start, budget)
    target_count = _BASE_WORKING_SET_SIZE + _ROWS_PER_COLUMN * len(problem.ridge)
    relative_width = _INITIAL_WIDTH if start is None else _INITIAL_WIDTH / _WIDTH_DIVISOR
    previous_count = problem.size
    while True:
        width = relative_width * problem.score_scale
        z = primal.minimize(width, tolerance=_TOLERANCE_PER_WIDTH * relative_width)
        distances = np.abs(primal.slopes)
        near_count = int(np.count_nonzero((problem.curvature == 0) & (distances < width)))
        is_degenerate = 0.6 * previous_count < near_count < 20 * target_count and relative_width < 1e-2
        if near_count <= target_count or is_degenerate or relative_width < _MIN_WIDTH or budget.exhausted:
            return Point(z, primal.theta), distances, width
        previous_count, relative_width = near_count, relative_width / _WIDTH_DIVISOR


def _solve_near_breakpoints(
    problem: BoxQP, z: Floats, distances: Floats, width: float, budget: Budget
) -> Iterator[Point]:
    in_working_set = (distances < width) | ((z > problem.lower) & (z < problem.upper))
    in_working_set[_find_smallest(distances, 2 * len(problem.ridge) + 20)] = True
    for _ in range(_MAX_WORKING_SET_UPDATES):
        variables = np.flatnonzero(in_working_set)
        subproblem = restrict_problem(problem, variables, z)
        *_, (solution, _) = run_interior_point(subproblem, budget)
        for breakpoint_offset in BREAKPOINT_OFFSETS:
            solution = run_active_set(subproblem, solution, budget, breakpoint_offset=breakpoint_offset).point
            point = Point(z.copy(), solution.theta)
            point.z[variables] = solution.z
            violators = _find_violators(problem, point, ~in_working_set, len(variables))
            if len(violators) and not budget.exhausted:
                break
            yield point
        if not len(violators) or budget.exhausted:
            return
        in_working_set[violators] = True
        if len(violators) > len(variables) / 4:
            in_working_set[_find_smallest(distances, 2 * len(variables))] = True
    yield point


def _find_violators(problem: BoxQP, point: Point, is_fixed: Mask, max_count: int) -> Indices:
    """Return up to `max_count` fixed variables, those with the most negative bound multipliers."""
    multipliers = problem.compute_slopes(point)
    np.negative(multipliers, out=multipliers, where=point.z > problem.lower)
    is_violated = (
        is_fixed & (problem.lower < problem.upper) & (multipliers < -2 * problem.estimate_score_error(point))
    )
    violators = np.flatnonzero(is_violated)
    return violators[_find_smallest(multipliers[violators], max_count)]


def _find_smallest(values: Floats, count: int) -> Indices:
    return np.argpartition(values, count)[:count] if count < len(values) else np.arange(len(values))


class _SmoothedPrimal:
    """The current θ and its `slopes`, score + linear, which carry over from one smoothing width to the next."""

    def __init__(self, problem: BoxQP, start: Floats | None, budget: Budget) -> None:
        self._problem, self._budget = problem, budget
        column_count = len(problem.ridge)
        self.theta = np.zeros(column_count) if start is None else start.copy()
        if start is None and problem.intercept is not None:
            column = problem.equalities[:, problem.intercept[0] - problem.n_features]
            self.theta[problem.intercept[0]] = -(column @ problem.linear) / (column @ column)
        self.slopes = problem.multiply_design(self.theta) + problem.linear
        self._weights, self._hessian = np.zeros(problem.size), np.zeros((column_count, column_count))
        self._cap = 1e150 if problem.is_bounded else min(1e4 * estimate_multiplier_scale(problem), 1e150)
        self._lower, self._upper = problem.get_finite_bounds()
        self._row_slices = split_range(problem.size, 2 * problem.size)

    def _get_loss_arguments(self, rows: slice) -> tuple[Floats, Floats, Floats, Floats, float]:
        return (
            self.slopes[rows],
            self._problem.curvature[rows],
            self._lower[rows],
            self._upper[rows],
            self._cap,
        )

    def _compute_derivatives(self, width: float) -> tuple[Floats, Floats]:
        """Return z, the negated first derivatives of the smoothed losses, and their second derivatives."""
        z, weights = np.empty(self._problem.size), np.empty(self._problem.size)
        map_in_threads(
            lambda rows: _fill_derivatives(*self._get_loss_arguments(rows), width, z[rows], weights[rows]),
            self._row_slices,
        )
        return z, weights

    def minimize(self, width: float, tolerance: float) -> Floats:
        """Take Newton steps until the squared decrement, relative to the objective, is below `tolerance`. Return z."""
        problem, budget = self._problem, self._budget
        for _ in range(_MAX_STEPS_PER_WIDTH):
            z, weights = self._compute_derivatives(width)
            if budget.exhausted:
                return z
            if budget.observer is not None:
                self._report_objectives(z)
            budget.iterations += 1
            gradient = problem.compute_imbalance(Point(z, self.theta))
            damping = (
                1e-10 * (weights.max() or np.abs(z).max() / width or 1.0) * problem.column_magnitudes**2
                + 1e-300
            )
            self._update_hessian(weights)
            factor = factorize_with_jitter(self._hessian, np.where(problem.ridge > 0, problem.ridge, damping))
            step = -solve_cholesky(factor, gradient)
            decrement = -float(gradient @ step)
            slope_change = problem.multiply_design(step)
            length = self._find_step_length(step, slope_change, decrement, width)
            self.theta += length * step
            slope_change *= length
            self.slopes += slope_change
            objective_scale = abs(z @ self.slopes) + self.theta**2 @ problem.ridge
            if decrement * min(length, 1) <= tolerance * objective_scale and length > 0.3:
                break
        return self._compute_derivatives(width)[0]

    def _update_hessian(self, weights: Floats) -> None:
        """Set the loss Hessian to Mᵀ diag(weights) M, incrementally if few weights have changed."""
        changed = (weights != self._weights).nonzero()[0]
        positive = (weights > 0).nonzero()[0]
        if 2 * len(changed) < len(positive):
            difference = weights[changed] - self._weights[changed]
            for sign in (1, -1):
                mask = sign * difference > 0
                if mask.any():
                    self._hessian += sign * self._problem.compute_design_gram(
                        changed[mask], sign * difference[mask]
                    )
        else:
            self._hessian = self._problem.compute_design_gram(positive, weights[positive])
        self._weights = weights

    def _report_objectives(self, z: Floats) -> None:
        problem, point = self._problem, Point(z, self.theta)
        primal, gap, _, _ = compute_objectives(problem, point, self.slopes - problem.linear, 0 * z)
        is_regularized = problem.ridge > 0
        gap += (
            problem.compute_imbalance(point)[is_regularized] ** 2 / problem.ridge[is_regularized]
        ).sum() / 2
        self._budget.report_objectives(primal, primal - gap)

    def _find_step_length(self, step: Floats, slope_change: Floats, decrement: float, width: float) -> float:
        """Minimize along `step` by a one-dimensional Newton iteration, safeguarded by a bracket."""

        def sum_derivatives(length: float, rows: slice) -> tuple[float, float]:
            return _sum_directional_derivatives(
                *self._get_loss_arguments(rows), width, slope_change[rows], length
            )

        ridge = self._problem.ridge
        ridge_slope, ridge_curvature = step @ (ridge * self.theta + self._problem.offset), step**2 @ ridge
        low, high, length = 0.0, np.inf, 1.0
        for _ in range(60):
            sums = map_in_threads(partial(sum_derivatives, length), self._row_slices)
            loss_descent, loss_curvature = np.sum(sums, axis=0)
            derivative = ridge_slope + length * ridge_curvature - loss_descent
            if (abs(derivative) <= 0.1 * decrement and (derivative <= 0 or length == 1)) or not decrement > 0:
                return length
            low, high = (length, high) if derivative < 0 else (low, length)
            length -= derivative / max(ridge_curvature + loss_curvature, 1e-300)
            if not low < length < min(high, 100 * low if low else np.inf):
                length = 4 * low if high == np.inf else (low * high) ** 0.5 if low else high / 10
            if high - low < 1e-3 * low:
                break
        return low


@jit_vectorized_inner
def _differentiate_loss(
    slope: float, curvature: float, lower: float, upper: float, cap: float, width: float
) -> tuple[float, float]:
    """Return the z in [lower, upper] that minimizes slope · z + ½ curvature · z², and −dz/dslope.

    If `curvature` is zero, a proximal term smooths the loss over `width`. `cap` replaces an infinite box size.
    """
    box_size = upper - lower
    center = (lower + upper) / 2 if box_size < 1e150 else min(max(0.0, lower), upper)
    numerator = 1.0 if curvature > 0 else box_size if box_size < 1e150 else cap
    weight = numerator / (curvature if curvature > 0 else width)
    z = (0.0 if curvature > 0 else center) - slope * weight
    return min(max(z, lower), upper), weight if (z > lower) & (z < upper) else 0.0


@jit_vectorized
def _fill_derivatives(
    slopes: Floats,
    curvature: Floats,
    lower: Floats,
    upper: Floats,
    cap: float,
    width: float,
    z: Floats,
    weights: Floats,
) -> None:
    for j in range(len(slopes)):
        z[j], weights[j] = _differentiate_loss(slopes[j], curvature[j], lower[j], upper[j], cap, width)


@jit_vectorized
def _sum_directional_derivatives(
    slopes: Floats,
    curvature: Floats,
    lower: Floats,
    upper: Floats,
    cap: float,
    width: float,
    slope_change: Floats,
    length: float,
) -> tuple[float, float]:
    """Return the negated first derivative and the second derivative of the total loss with respect to `length`."""
    descent = second_derivative = 0.0
    for j in range(len(slopes)):
        slope = slopes[j] + length * slope_change[j]
        z, weight = _differentiate_loss(slope, curvature[j], lower[j], upper[j], cap, width)
        descent += z * slope_change[j]
        second_derivative += weight * slope_change[j] ** 2
    return descent, second_derivative
