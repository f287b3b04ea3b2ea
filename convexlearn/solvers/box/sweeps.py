"""The inner loop of decomposition.

Each iteration selects a working set, optimizes it as a `Block`, and updates the gradient of the active (not
shrunk) variables with one kernel product, in float32 if that is accurate enough.
"""

import math

import numpy as np

from convexlearn.arrays import EPS, Floats, Indices
from convexlearn.problems.box_qp import Point
from convexlearn.solvers.box.block import Block
from convexlearn.solvers.box.extrapolation import Extrapolator
from convexlearn.solvers.box.group_sums import GroupSumForm
from convexlearn.solvers.box.working_set import (
    FREE,
    MULTIPLIER,
    find_active_variables,
    select_working_set,
    update_group_statistics,
    update_states,
)
from convexlearn.solvers.budget import Budget

#: The size of a working set, which doubles up to the maximum when a sweep stalls.
_INITIAL_BLOCK_SIZE, _MAX_BLOCK_SIZE = 512, 2048
#: Below this many variables, the initial block size is halved, because kernel products are relatively cheap.
_SMALL_PROBLEM_SIZE = 4000
#: Up to this many active variables are solved as one block if many of them are free.
_MAX_SINGLE_BLOCK_SIZE = 1500
#: The tolerance of a block, relative to the current KKT violation.
_BLOCK_TOLERANCE_RATIO = 0.2
#: A block that converges in fewer SMO steps per variable continues, to amortize the cost of its kernel matrix.
_MIN_STEPS_PER_VARIABLE = 0.75
#: The limit on SMO steps per variable. It doubles while blocks do not converge, until interior point is cheaper.
_INITIAL_STEPS_PER_VARIABLE, _MAX_STEPS_PER_VARIABLE = 4.0, 200.0
#: The oversampling of `select_working_set` increases while at most this fraction of a block changes.
_TARGET_CHANGED_FRACTION = 0.45
_INITIAL_OVERSAMPLING, _MAX_OVERSAMPLING = 16.0, 1000.0
#: A pass, after which extrapolation is tried, consists of this many updates per free variable.
_UPDATES_PER_PASS = 0.8
#: Extrapolation requires this fraction of the active variables to be free.
_MIN_FREE_FRACTION = 0.4


class Sweeper:
    """The current `u`, with the gradients and bound states of the variables in `active`."""

    def __init__(self, form: GroupSumForm, u: Floats, budget: Budget) -> None:
        problem = form.problem
        assert problem.gram is not None
        self.problem, self.u, self.budget, self._form, self._gram = problem, u, budget, form, problem.gram
        #: While true, a sweep that stalls clears it and returns before it uses an expensive method.
        self.may_be_infeasible = not problem.is_bounded
        is_small = 1.25 * _INITIAL_BLOCK_SIZE < problem.size < _SMALL_PROBLEM_SIZE
        self._block_size = _INITIAL_BLOCK_SIZE // 2 if is_small else _INITIAL_BLOCK_SIZE
        self._oversampling, self._steps_per_variable = _INITIAL_OVERSAMPLING, _INITIAL_STEPS_PER_VARIABLE
        self._max_entry = float(self._gram.diagonal.max() * np.abs(problem.scale).max())
        self._has_curvature = bool(problem.curvature.any())

    def recompute_gradient(self) -> tuple[Point, float]:
        """Undo shrinking and recompute the gradient in float64. Return the point and its KKT violation."""
        problem = self.problem
        self._set_active(np.arange(problem.size))
        self._gradient = self._full_gradient = problem.compute_slopes(
            Point(self.u, np.zeros(len(problem.ridge)))
        )
        self._states, self._statistics = np.empty(problem.size, np.int8), np.empty((len(problem.ridge), 3))
        update_states(self.u, problem.lower, problem.upper, self.active, self._states)
        violation = update_group_statistics(
            self._gradient, self._states, self._group_starts, self._statistics
        )
        return Point(self.u.copy(), -self._statistics[:, MULTIPLIER]), violation

    def _set_active(self, active: Indices) -> None:
        self.active, self._group_starts = active, self._form.find_group_starts(active)
        self._rows, self._scale = self.problem.rows[active], self.problem.scale[active]
        #: Indices into `active`.
        self._working_set: Indices = np.empty(0, np.intp)

    def shrink_active_variables(self, margin: float, max_fraction: float = 1.0) -> None:
        """Drop the bound variables that are optimal by more than `margin`, if under `max_fraction` then remain."""
        is_active = find_active_variables(
            self._gradient, self._states, self._group_starts, self._statistics, margin
        )
        if np.count_nonzero(is_active) < max_fraction * len(is_active):
            kept, working_set = is_active.nonzero()[0], self._working_set
            self._gradient, self._states = self._gradient[kept], self._states[kept]
            self._set_active(self.active[kept])
            self._working_set = kept.searchsorted(working_set[is_active[working_set]])

    def build_block(self, indices: Indices) -> Block:
        """Return the subproblem in the variables `active[indices]`."""
        multipliers = self._statistics[:, MULTIPLIER]
        return Block(
            self._form, self.active[indices], self.u, self._gradient[indices], multipliers, self.budget
        )

    def fits_one_block(self) -> bool:
        count = len(self.active)
        return count <= 1.25 * self._block_size or (
            count <= _MAX_SINGLE_BLOCK_SIZE
            and self._count_free_variables() > min(self._block_size, count / 3)
        )

    def _count_free_variables(self) -> int:
        return int(np.count_nonzero(self._states == FREE))

    def _increase_block_size(self) -> None:
        self._block_size = min(2 * self._block_size, _MAX_BLOCK_SIZE)

    def run_sweep(self, tolerance: float) -> None:
        """Iterate until the KKT violation of the active variables is within `tolerance` or its rounding error."""
        self._gradient_error, extrapolator, update_count = 0.0, Extrapolator(self._form), 0
        for iteration in range(100 + 40 * self.problem.size // self._block_size):
            violation = update_group_statistics(
                self._gradient, self._states, self._group_starts, self._statistics
            )
            if violation <= max(tolerance, 2 * self._gradient_error) or self.budget.exhausted:
                return
            if iteration and iteration % 2 == 0:
                self.shrink_active_variables(0.0, max_fraction=0.85)
            if self.fits_one_block():
                block = self.build_block(np.arange(len(self.active)))
                self.may_be_infeasible &= block.solve(
                    max(tolerance, self._gradient_error), allow_interior_point=not self.may_be_infeasible
                )
                self.u[self.active] = block.u
                return
            self._working_set = select_working_set(
                self._gradient,
                self._states,
                self._group_starts,
                self._statistics,
                self._working_set,
                self._block_size,
                self._oversampling,
                iteration,
            )
            block = self.build_block(self._working_set)
            min_iterations = self.budget.iterations + int(_MIN_STEPS_PER_VARIABLE * len(block.u))
            may_continue = self._optimize_block(block, max(tolerance / 2, _BLOCK_TOLERANCE_RATIO * violation))
            if (extra_steps := min_iterations - self.budget.iterations) > 0:
                block.run_smo(max(tolerance / 2, _BLOCK_TOLERANCE_RATIO**2 * violation), extra_steps)
            variables, step = self._apply_block(block)
            if not may_continue or not len(step):
                return
            self._update_gradient(variables, step, violation)
            update_count += len(step)
            if (
                update_count > self._block_size
                and update_count >= _UPDATES_PER_PASS * self._count_free_variables()
            ):
                update_count = 0
                self._apply_extrapolation(extrapolator, violation)
            if self.budget.observer is not None and iteration % 8 == 7:
                self._report_objectives()
        self.may_be_infeasible = False
        self._increase_block_size()

    def _optimize_block(self, block: Block, tolerance: float) -> bool:
        """Optimize `block`. Return False if the sweep must end because unbounded multipliers may be diverging."""
        if block.run_smo(tolerance, int(self._steps_per_variable * len(block.u))):
            self._steps_per_variable = max(self._steps_per_variable / 2, _INITIAL_STEPS_PER_VARIABLE)
        elif self._steps_per_variable < _MAX_STEPS_PER_VARIABLE:
            self._steps_per_variable *= 2
        elif self.may_be_infeasible:
            self.may_be_infeasible = False
            return False
        elif not self.budget.exhausted:
            block.solve_exactly(use_interior_point=True)
            if np.count_nonzero(self._states[self._working_set] == FREE) > self._block_size / 3:
                self._increase_block_size()
            return self.problem.is_bounded
        return True

    def _apply_block(self, block: Block) -> tuple[Indices, Floats]:
        """Copy the values of the working set from `block`. Return the changed variables and their steps."""
        variables = self.active[self._working_set]
        step = block.u - self.u[variables]
        self.u[variables] = block.u
        update_states(block.u, block.lower, block.upper, self._working_set, self._states)
        changed = step.nonzero()[0]
        if len(changed) > _TARGET_CHANGED_FRACTION * len(step):
            self._oversampling = max(self._oversampling / 1.3, 1.0)
        else:
            self._oversampling = min(self._oversampling * 2, _MAX_OVERSAMPLING)
        return variables[changed], step[changed]

    def _update_gradient(self, variables: Indices, step: Floats, violation: float) -> None:
        """Update the gradient for a `step` in `variables`, and accumulate the rounding error of the update."""
        problem, gram = self.problem, self._gram
        coefficients = problem.scale[variables] * step
        magnitude = self._max_entry * math.sqrt(coefficients @ coefficients)
        use_float32 = gram.float32_entry_error * magnitude < 0.02 * violation
        error = magnitude * (gram.float32_entry_error if use_float32 else gram.rounding + EPS)
        self._gradient_error = math.hypot(self._gradient_error, error)
        self._gradient += self._scale * gram.multiply_block(
            self._rows, problem.rows[variables], coefficients, use_float32
        )
        if self._has_curvature:
            diagonal_change = np.zeros(problem.size)
            diagonal_change[variables] = problem.curvature[variables] * step
            self._gradient += diagonal_change[self.active]

    def _get_active_multipliers(self) -> Floats:
        """Return the multiplier of each active variable's group."""
        return self._statistics[self._form.group_indices[self.active], MULTIPLIER]

    def _apply_extrapolation(self, extrapolator: Extrapolator, violation: float) -> None:
        active, free = self.active, self._states == FREE
        if self.may_be_infeasible or np.count_nonzero(free) < max(
            self._block_size, _MIN_FREE_FRACTION * len(active)
        ):
            return
        result = extrapolator.extrapolate_point(
            self.u, active, self._gradient, self._get_active_multipliers(), free
        )
        if result is None:
            return
        self.u[:] = result.u
        self._gradient += result.gradient_change
        if result.corrections.any():
            self._update_gradient(result.clipped, result.corrections, violation)
        bounds = self.problem.lower[active], self.problem.upper[active]
        update_states(self.u[active], *bounds, np.arange(len(active)), self._states)

    def _report_objectives(self) -> None:
        """Report estimates of the objectives, assuming that the shrunk variables are optimal."""
        problem, active = self.problem, self.active
        self._full_gradient[active] = self._gradient
        slopes = self._gradient - self._get_active_multipliers()
        dual = problem.constant - float(self.u @ (self._full_gradient + problem.linear)) / 2
        slacks = self.u[active] - np.where(slopes > 0, problem.lower[active], problem.upper[active])
        self.budget.report_objectives(dual + float(np.nan_to_num(slacks, posinf=0, neginf=0) @ slopes), dual)
