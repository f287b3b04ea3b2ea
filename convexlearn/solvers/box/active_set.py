"""Polishing a nearly optimal point with a parametric active-set method (Best, 1996).

For a given set of free variables, the KKT conditions are a linear system. The method steps towards its solution,
and updates the set whenever a free variable reaches a bound or the slope of a bound variable reaches zero. In the
result, bound variables equal their bounds exactly and residuals are at rounding level.
"""

import math
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import EPS, Floats, Indices, Mask
from convexlearn.linalg.newton_system import PROXIMAL_WEIGHT, NewtonSystem, compute_proximal_ridge
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.transforms import remove_cancellation
from convexlearn.solvers.budget import Budget

#: A free variable within this distance of a bound, relative to max |z|, is tried at the bound.
BOUND_TOLERANCE = 1e-9
#: The values of `breakpoint_offset` to try, in order.
BREAKPOINT_OFFSETS = (0.0, 2.0, 6.0, 40.0, 1e3)
_MAX_REFINEMENTS = 6


class ActiveSetResult(NamedTuple):
    point: Point
    converged: bool


def snap_to_bounds(problem: BoxQP, point: Point) -> Point:
    """Set each variable to its bound if its relative distance from it is at most its relative slope."""
    lower, upper = problem.lower, problem.upper
    z = np.clip(point.z, lower, upper)
    threshold = problem.compute_slopes(point) * (np.abs(z).max() / problem.score_scale)
    z = np.where(z - lower <= threshold, lower, np.where(upper - z <= -threshold, upper, z))
    return Point(z, point.theta)


def find_nearly_bound(problem: BoxQP, z: Floats) -> Mask:
    """Return the free variables that are within `BOUND_TOLERANCE` of a bound."""
    distance = np.minimum(z - problem.lower, problem.upper - z)
    return (distance > 0) & (distance <= BOUND_TOLERANCE * np.abs(z).max())


def run_active_set(
    problem: BoxQP, start: Point, budget: Budget, seconds: float = 5.0, breakpoint_offset: float = 0.0
) -> ActiveSetResult:
    """Solve to rounding level from the nearly optimal `start`, within an estimated run time of `seconds`.

    A row at a breakpoint of its loss is placed `breakpoint_offset` rounding errors towards the side with the smaller
    loss. This matters when the loss on the other side is infinite or very steep.
    """
    state = _ActiveSetState(problem, start, breakpoint_offset)
    tried_at_bound = np.zeros(problem.size, bool)
    release_count = 0
    max_magnitude = 1e12 * (np.abs(state.z).max() or math.inf)
    max_noise = max(problem.score_scale / 100, 2 * state.noise.max())
    while seconds > 0 and not budget.exhausted:
        if np.abs(state.z).max() > max_magnitude or state.noise.max() > max_noise:
            break
        budget.iterations += 1
        seconds -= state.estimate_step_seconds()
        if not state.minimize_on_face():
            continue
        violators = state.find_bound_violators()
        if violators.any():
            release_count += 1
            if release_count > 50 + problem.size:
                break
            state.free |= violators
            continue
        candidates = find_nearly_bound(problem, state.z) & ~tried_at_bound
        if not candidates.any():
            return ActiveSetResult(Point(state.z, state.theta), True)
        tried_at_bound |= candidates
        state.fix_at_bounds(np.flatnonzero(candidates))
        state.recompute_slopes()
    return ActiveSetResult(Point(state.z, state.theta), False)


class _ActiveSetState:
    """The current point, its slopes with their rounding errors (`noise`), and the mask of free variables."""

    def __init__(self, problem: BoxQP, start: Point, breakpoint_offset: float) -> None:
        self.problem, self.breakpoint_offset = problem, breakpoint_offset
        self.z = remove_cancellation(problem, np.clip(start.z, problem.lower, problem.upper))
        self.theta = start.theta.copy()
        self.free = (self.z > problem.lower) & (self.z < problem.upper)
        self.recompute_slopes()

    def recompute_slopes(self) -> None:
        problem, point = self.problem, Point(self.z, self.theta)
        self.slopes = problem.compute_slopes(point)
        self.noise = problem.estimate_score_error(point) + EPS * np.abs(problem.linear)
        if problem.gram is not None:
            # The resolution of a slope is limited by one ulp of the free variables.
            norms = np.abs(problem.scale) * np.sqrt(np.abs(problem.gram.diagonal))[problem.rows]
            self.noise += EPS / 4 * np.linalg.norm((self.z * norms)[self.free]) * norms

    def estimate_step_seconds(self) -> float:
        """Estimate the run time of a step from the dimensions, so that results do not depend on the clock."""
        problem, free_count = self.problem, float(self.free.sum())
        column_count = len(problem.ridge)
        flops = 12 * (free_count + column_count) * column_count**2 + 40 * problem.size * column_count
        if problem.gram is not None:
            flops += free_count**3 / 3 + 40 * free_count * (
                free_count + problem.size * problem.gram.entry_cost
            )
        return 1.5e-4 + flops / 4e10

    def _compute_bound_multipliers(self, slopes: Floats) -> Floats:
        """Return the multiplier of each active bound (nonnegative at the optimum), and 0 for other variables."""
        is_at_bound = ~self.free & (self.problem.lower < self.problem.upper)
        return np.where(self.z <= self.problem.lower, slopes, -slopes) * is_at_bound

    def find_bound_violators(self) -> Mask:
        """Return the bound variables whose multipliers are negative beyond rounding error."""
        return self._compute_bound_multipliers(self.slopes) < -2 * self.noise

    def fix_at_bounds(self, variables: Indices) -> None:
        lower, upper, z = self.problem.lower[variables], self.problem.upper[variables], self.z[variables]
        self.z[variables] = np.where(z - lower <= upper - z, lower, upper)
        self.free[variables] = False

    def minimize_on_face(self) -> bool:
        """Solve for the free variables with iterative refinement. Return False if the active set changed."""
        problem, free = self.problem, np.flatnonzero(self.free)
        z_scale = float(np.abs(self.z).max()) or 1.0
        curvature = problem.curvature[free]
        diagonal = np.where(curvature > 0, curvature, PROXIMAL_WEIGHT * problem.score_scale / z_scale)
        system = NewtonSystem(
            problem.get_design_rows(free),
            compute_proximal_ridge(problem, z_scale),
            diagonal,
            problem.compute_kernel_block(free),
        )
        lower, upper, z = problem.lower[free], problem.upper[free], self.z[free]
        inset_sign = (
            np.where(z - lower < upper - z, 1.0, -1.0)
            * (curvature == 0)
            * np.isfinite(np.minimum(z - lower, upper - z))
        )
        previous_error = math.inf
        for refinement in range(_MAX_REFINEMENTS):
            residual = self.slopes[free] - inset_sign * (self.breakpoint_offset * self.noise.max())
            error = float(np.abs(residual / (self.noise[free] + 1e-300)).max(initial=0))
            if refinement > 1 and (error <= 1 or error > previous_error / 2):
                break
            previous_error = error
            dz, dtheta = system.compute_refined_step(
                residual, problem.compute_imbalance(Point(self.z, self.theta))
            )
            if not self._take_step(free, dz, dtheta, check_multipliers=refinement == 0):
                return False
            self.recompute_slopes()
        return True

    def _take_step(self, free: Indices, dz: Floats, dtheta: Floats, check_multipliers: bool) -> bool:
        """Step up to the first change of the active set (the ratio test). Return True for a full step."""
        problem = self.problem
        distance = np.where(dz > 0, problem.upper[free], problem.lower[free]) - self.z[free]
        length_to_bound = np.divide(
            distance, dz, out=np.full(len(dz), math.inf), where=np.abs(dz) > np.abs(distance)
        )
        slope_change = problem.multiply_design(dtheta)
        slope_change[free] += problem.curvature[free] * dz
        if problem.gram is not None and len(free):
            product = problem.gram.multiply_block(problem.rows, problem.rows[free], problem.scale[free] * dz)
            slope_change += problem.scale * product
        multipliers = self._compute_bound_multipliers(self.slopes)
        decrease = -self._compute_bound_multipliers(slope_change)
        # Sign changes within this tolerance are left to `find_bound_violators`, which releases them together.
        tolerance = 2 * self.noise + 1e-9 * problem.score_scale
        changes_sign = (
            (multipliers > 2 * self.noise) & (decrease > multipliers + tolerance) & check_multipliers
        )
        length_to_zero = np.divide(
            multipliers, decrease, out=np.full(problem.size, math.inf), where=changes_sign
        )
        length = min(1.0, length_to_bound.min(initial=1.0), length_to_zero.min())
        self.z[free] = np.clip(self.z[free] + length * dz, problem.lower[free], problem.upper[free])
        self.theta += length * dtheta
        self.slopes += length * slope_change
        self.fix_at_bounds(free[length_to_bound <= length])
        self.free |= length_to_zero <= length
        return length == 1
