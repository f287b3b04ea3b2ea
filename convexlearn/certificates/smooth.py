"""The Fenchel-Young gaps of a point of a `SmoothProblem`.

The dual point is the loss's own slopes plus a correction that makes them feasible. The correction is stored
separately, because adding it to the slopes would lose it to rounding.
"""

import math
from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.certificates.box import measure_violations
from convexlearn.certificates.gaps import Gaps, compute_objective_size, compute_weight_gap, divide_safely
from convexlearn.linalg.hessian import DEPENDENCE_TOLERANCE, Hessian, can_factorize
from convexlearn.linalg.truncated_newton import compute_column_squares, compute_truncated_step
from convexlearn.problems.box_qp import Point
from convexlearn.problems.objectives import compute_objectives
from convexlearn.problems.smooth import Iterate, SmoothPoint, SmoothProblem

#: Conjugate gradients gain only a few digits in each run on ill-conditioned columns.
_MAX_REFINEMENTS = 3
#: Above this loss per unit weight, a probability has underflowed.
_UNDERFLOW_LOSS = 690.0


def measure_smooth(problem: SmoothProblem, point: SmoothPoint, tol: float, is_quick: bool = False) -> Gaps:
    """Return the gaps against `point.slopes` if given, and otherwise against the best dual point that is found."""
    measurement, candidates = _Measurement(problem, point, tol), []
    if not math.isfinite(measurement.iterate.value):
        return measurement.primal_gaps
    for gaps in measurement.iterate_candidates(point.slopes, is_quick):
        candidates.append((max(gaps.total / gaps.objective_size, gaps.equality_residual), gaps))
        if candidates[-1][0] <= tol:
            break
    return min(candidates, key=lambda candidate: candidate[0])[1]


class _Measurement:
    """One primal point, and the gaps against each way of correcting its slopes."""

    def __init__(self, problem: SmoothProblem, point: SmoothPoint, tol: float) -> None:
        self.problem, self.iterate = problem, problem.evaluate(point.theta)
        self.penalty = self.iterate.penalty + problem.lasso * float(np.abs(point.theta[1:]).sum())
        value = float(self.iterate.expansion.losses.sum()) + self.penalty + problem.constant
        self.primal_gaps = Gaps(value, 1.0, np.zeros(0), 0.0, resolution=problem.loss.resolution)
        #: The side rows' part of the Lagrangian's gradient, and the size of its terms.
        self.side_gradient: Floats | float = 0.0
        self.side_total = 0.0
        if (side := problem.side) is not None and point.z is not None:
            side_point = Point(np.clip(point.z, side.lower, side.upper), point.theta.ravel())
            score_error = side.estimate_score_error(side_point)
            side_value, _, row_gaps, violations = compute_objectives(
                side, side_point, side.compute_scores(side_point), score_error
            )
            self.side_gradient = -side.multiply_design_transpose(side_point.z).reshape(point.theta.shape)
            self.side_total = float(np.abs(side_point.z).sum())
            padding = np.zeros(problem.features.shape[0])
            bound_violations = divide_safely(np.abs(point.z - side_point.z), np.abs(point.z).max())
            self.primal_gaps = self.primal_gaps._replace(
                primal_objective=value + side_value,
                row_gaps=row_gaps,
                violations=np.append(
                    padding, measure_violations(side, side_point, score_error, violations, tol)
                ),
                bound_violations=np.append(padding, bound_violations),
            )
        floor = problem.exact_fit_floor if problem.loss.is_quadratic else 1e-300
        slope_total = float(np.abs(self.iterate.expansion.slopes).sum()) + self.side_total
        objective, term_size = self.primal_gaps.primal_objective, problem.loss.score_scale * slope_total
        size = compute_objective_size(objective, problem.constant, term_size)
        self.primal_gaps = self.primal_gaps._replace(objective_size=max(size, floor, 1e-300))

    def iterate_candidates(self, slopes: Floats | None, is_quick: bool) -> Iterator[Gaps]:
        """Yield the gaps against several dual points, in order of increasing cost."""
        problem, iterate = self.problem, self.iterate
        if slopes is not None:
            yield from self._iterate_scaled_gaps(slopes - iterate.expansion.slopes)
            return
        if problem.side is None:
            # Zero slopes are always feasible, and prove that the optimum is at least the constant.
            yield self._build_gaps(iterate.expansion.losses, self.penalty, 0.0, -iterate.expansion.slopes)
        # Without a penalty only an exactly feasible dual point gives a bound, so side rows need a Newton step too.
        allows_newton_step = not problem.lasso and (
            problem.side is None or (not problem.ridge and can_factorize(problem))
        )
        uses_intercept_step = (
            problem.ridge or not allows_newton_step or (is_quick and not can_factorize(problem))
        )
        if uses_intercept_step:
            # The slopes change as they would under a Newton step in the intercept alone.
            step = iterate.compute_intercept_step((iterate.gradient + self.side_gradient)[0])
            yield from self._iterate_scaled_gaps(
                iterate.apply_loss_hessian(np.broadcast_to(step, iterate.scores.shape))
            )
        if allows_newton_step and not (is_quick and uses_intercept_step):
            yield self._measure_newton_step() if can_factorize(problem) else self._measure_truncated_steps()

    def _build_gaps(
        self, row_gaps: Floats, weight_gap: float, equality_residual: float, correction: Floats
    ) -> Gaps:
        row_gaps = (
            np.append(row_gaps, self.primal_gaps.row_gaps) if len(self.primal_gaps.row_gaps) else row_gaps
        )
        dual = self.iterate.expansion.slopes, correction
        return self.primal_gaps._replace(
            row_gaps=row_gaps, weight_gap=weight_gap, equality_residual=equality_residual, dual=dual
        )

    def _iterate_scaled_gaps(self, correction: Floats) -> Iterator[Gaps]:
        """Yield the gaps against the corrected slopes, and against those shrunk to satisfy ‖Φᵀz‖∞ ≤ lasso."""
        problem, iterate = self.problem, self.iterate
        residual = iterate.gradient + self.side_gradient + problem.multiply_transpose(correction)
        if problem.ridge or not problem.lasso:
            yield self._measure_correction(correction, residual)
        if problem.lasso:
            losses, slopes = iterate.expansion.losses, iterate.expansion.slopes
            penalty_gradient = problem.ridges * iterate.theta
            factor = problem.lasso / max(float(np.abs(penalty_gradient - residual)[1:].max()), problem.lasso)
            residual = factor * residual + (1 - factor) * penalty_gradient
            gaps = self._measure_correction(factor * correction - (1 - factor) * slopes, residual)
            # Where a probability has underflowed, the divergence understates the cost of shrinking.
            underflow_gaps = (1 - factor) * losses * (losses > _UNDERFLOW_LOSS * problem.loss.weight)
            yield gaps._replace(row_gaps=gaps.row_gaps + underflow_gaps)

    def _measure_correction(self, correction: Floats, residual: Floats) -> Gaps:
        problem, iterate = self.problem, self.iterate
        is_penalized = problem.ridge or problem.lasso
        radius = np.abs(iterate.theta) + problem.loss.score_scale / (
            1.0 if is_penalized else problem.column_magnitudes
        )
        lasso = problem.lasso and problem.lasso * (np.arange(len(radius)) > 0)[:, None]
        weight_gap = compute_weight_gap(iterate.theta, residual, problem.ridges, radius, lasso)
        row_gaps = problem.loss.compute_gaps(iterate.expansion, correction)
        return self._build_gaps(row_gaps, weight_gap, self._measure_equalities(residual), correction)

    def _measure_equalities(self, residual: Floats) -> float:
        """Return the largest residual of an unpenalized weight, relative to the size of its terms."""
        problem, loss = self.problem, self.problem.loss
        magnitudes = np.ones((1, 1)) if problem.ridge or problem.lasso else problem.column_magnitudes
        # An exact fit's slopes are rounding errors, so a residual relative to them alone would not be small.
        floor = 1e-8 * loss.score_scale * loss.weight.sum() if loss.is_quadratic else 1e-300
        total = np.abs(self.iterate.expansion.slopes).sum() + self.side_total + floor
        return float((np.abs(residual[: len(magnitudes)]) / magnitudes).max() / total)

    def _measure_newton_step(self) -> Gaps:
        """Correct the slopes as a full Newton step would, which also makes them orthogonal to each column."""
        problem, iterate = self.problem, self.iterate
        hessian = Hessian.from_iterate(iterate)
        gradient = iterate.gradient + self.side_gradient
        step = hessian.compute_step(gradient)
        correction = iterate.apply_loss_hessian(problem.compute_scores(step))
        row_gaps = problem.loss.compute_gaps(iterate.expansion, correction)
        remainder = gradient + problem.multiply_transpose(correction) + problem.ridges * step
        weight_gap = 0.0
        if problem.ridge:
            residual = problem.ridges * (iterate.theta - hessian.project_minimum_norm(iterate.theta) - step)
            weight_gap = compute_weight_gap(iterate.theta, residual, problem.ridges, 0 * residual)
        # Rounding errors in the step leave a remainder. This is the gap that a second step to remove it would add.
        remainder_gap = abs(float(np.vdot(remainder, hessian.compute_step(remainder)))) / 2
        weight_gap += remainder_gap + 2 * math.sqrt(remainder_gap * (row_gaps.sum() + weight_gap))
        return self._build_gaps(row_gaps, weight_gap, self._measure_equalities(remainder), correction)

    def _measure_truncated_steps(self) -> Gaps:
        """Correct the slopes by Newton steps that conjugate gradients compute."""
        problem, iterate = self.problem, self.iterate
        correction, residual = np.zeros(iterate.scores.shape), iterate.gradient
        for _ in range(_MAX_REFINEMENTS):
            step = compute_truncated_step(iterate, residual, 1e-4 if problem.ridge else 1e-10)
            correction = correction + iterate.apply_loss_hessian(problem.compute_scores(step))
            residual = iterate.gradient + problem.multiply_transpose(correction)
            if problem.ridge or _is_orthogonal(iterate, correction):
                return self._measure_correction(correction, residual)
            # The optimum is an exact fit, or so close to one that zero slopes give an equally good bound.
            if np.linalg.norm(iterate.expansion.slopes + correction) < 1e-6 * np.linalg.norm(correction):
                break
        return self._measure_correction(correction, residual)._replace(weight_gap=math.inf)


def _is_orthogonal(iterate: Iterate, correction: Floats) -> bool:
    """Return whether the corrected slopes are feasible once each column moves by no more than rounding.

    Without a ridge or a factorization, a larger residual gives no bound on the gap.
    """
    problem, slopes = iterate.problem, iterate.expansion.slopes + correction
    weight = problem.loss.weight[:, None]
    squares = np.vstack([weight.sum(), compute_column_squares(problem.features, weight)])
    squared_tolerances = DEPENDENCE_TOLERANCE**2 * squares * np.sum(slopes**2 / weight)
    return bool((problem.multiply_transpose(slopes) ** 2 <= squared_tolerances).all())
