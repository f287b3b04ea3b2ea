"""The subproblem of decomposition: a block of variables whose kernel matrix is stored."""

import numpy as np

from convexlearn.arrays import Floats, Indices, Mask
from convexlearn.kernels.stored import combine_rows, gather_block
from convexlearn.linalg.newton_system import NewtonSystem
from convexlearn.problems.box_qp import Point
from convexlearn.problems.transforms import restrict_problem
from convexlearn.solvers.box.active_set import run_active_set
from convexlearn.solvers.box.group_sums import GroupSumForm
from convexlearn.solvers.box.interior_point import run_interior_point
from convexlearn.solvers.box.smo import run_smo_steps
from convexlearn.solvers.budget import Budget

#: The approximate duration of one compiled SMO call. Ctrl-C and `max_time` take effect between calls.
_SECONDS_PER_CALL = 0.1
#: The minimum number of SMO steps per variable before and after a projected Newton step.
_MIN_STEPS_PER_VARIABLE = 4
#: The damping of the first projected Newton step, relative to the mean of the kernel diagonal.
_INITIAL_DAMPING = 1e-5
_MAX_NEWTON_STEPS = 12


class Block:
    """A `GroupSumForm` restricted to `variables`, with the other variables fixed.

    The methods update `u` and `gradient`, which cover the block only. `gradient` is stored relative to the group
    multipliers, so that a large intercept does not absorb small differences.
    """

    def __init__(
        self,
        form: GroupSumForm,
        variables: Indices,
        full_u: Floats,
        gradient: Floats,
        group_multipliers: Floats,
        budget: Budget,
    ) -> None:
        problem = form.problem
        self._form, self._variables, self._full_u, self._budget = form, variables, full_u, budget
        self._matrix = problem.compute_kernel_block(variables)
        self._curvature, self._group_starts = problem.curvature[variables], form.find_group_starts(variables)
        self.lower = np.maximum(problem.lower[variables], -form.artificial_bound)
        self.upper = np.minimum(problem.upper[variables], form.artificial_bound)
        self._group_multipliers = group_multipliers
        self._gradient_shift = group_multipliers[form.group_indices[variables]]
        self.u, self.gradient = full_u[variables], gradient - self._gradient_shift
        self._seconds_per_step = 6e-8 + 6e-10 * len(variables)

    def _find_free_variables(self) -> Mask:
        return (self.u > self.lower) & (self.u < self.upper)

    def run_smo(self, tolerance: float, max_steps: int) -> bool:
        """Take at most `max_steps` SMO steps. Return whether the KKT violation is within `tolerance`."""
        while True:
            step_count, converged = run_smo_steps(
                self._matrix,
                self._curvature,
                self.lower,
                self.upper,
                self._group_starts,
                self.u,
                self.gradient,
                tolerance,
                self._budget.limit_iterations(
                    min(max_steps, int(_SECONDS_PER_CALL / self._seconds_per_step))
                ),
            )
            self._budget.iterations += step_count
            max_steps -= step_count
            if converged or max_steps <= 0 or self._budget.exhausted:
                return converged

    def solve(self, tolerance: float, allow_interior_point: bool) -> bool:
        """Reduce the KKT violation to `tolerance`, trying the methods in order of cost.

        SMO runs first, then projected Newton. Then SMO and the active-set method alternate with doubling time
        limits, until they have cost as much as an interior-point solve, which is the last resort. Return False
        if that is needed and not allowed.
        """
        size = len(self.u)
        seconds = max(_MIN_STEPS_PER_VARIABLE * size * self._seconds_per_step, 5e-4)
        if self.run_smo(tolerance, int(seconds / self._seconds_per_step)) or self._run_projected_newton(
            tolerance
        ):
            return True
        while (
            not self.run_smo(tolerance, int(seconds / self._seconds_per_step)) and not self._budget.exhausted
        ):
            if seconds > 2e-3 + 1e-10 * size**3:
                if allow_interior_point:
                    self.solve_exactly(use_interior_point=True)
                return allow_interior_point
            if float(self._find_free_variables().sum()) ** 3 < 6e10 * seconds and self.solve_exactly(seconds):
                break
            seconds *= 2
        return True

    def _run_projected_newton(self, tolerance: float) -> bool:
        """Alternate damped Newton steps, projected onto the box, with SMO. Return whether `tolerance` is met.

        Newton's method converges along the small eigenvalues of the kernel, and SMO along the large ones, where
        the projection causes errors. A step that increases the objective is reverted.
        """
        assert self._matrix is not None
        damping = _INITIAL_DAMPING * self._matrix.diagonal().mean()
        for _ in range(_MAX_NEWTON_STEPS):
            free = self._find_free_variables().nonzero()[0]
            if not len(free) or not damping > 0 or self._budget.exhausted:
                break
            u, gradient = self.u.copy(), self.gradient.copy()
            clipped_count = self._take_newton_step(free, damping)
            equal_cost_steps = len(free) ** 3 / 1e11 / self._seconds_per_step
            if self.run_smo(tolerance, int(max(_MIN_STEPS_PER_VARIABLE * len(u), equal_cost_steps))):
                return True
            if (self.u - u) @ (gradient + self.gradient) >= 0:
                self.u[:], self.gradient[:] = u, gradient
                damping *= 30
            elif clipped_count < len(free) / 20:
                damping /= 10
        return False

    def _take_newton_step(self, free: Indices, damping: float) -> int:
        """Take one projected Newton step on `free`, and return the number of clipped variables."""
        matrix, variables = self._matrix, self._variables
        assert matrix is not None
        design = self._form.problem.equalities[variables[free]]
        ridge = np.full(design.shape[1], 1e-100)
        system = NewtonSystem(
            design, ridge, self._curvature[free] + damping, gather_block(matrix, free, free)
        )
        unclipped, full_u = self.u.copy(), self._full_u.copy()
        unclipped[free] += system.compute_step(self.gradient[free], np.zeros(len(ridge)))[0]
        full_u[variables] = np.clip(unclipped, self.lower, self.upper)
        clipped_count = int(np.count_nonzero(full_u[variables] != unclipped))
        previous_u, self.u = self.u, self._form.enforce_sums(full_u, variables)[variables]
        step = self.u - previous_u
        changed = step.nonzero()[0]
        self.gradient += combine_rows(matrix, changed, step[changed], np.arange(len(step)))
        self.gradient += self._curvature * step
        return clipped_count

    def solve_exactly(
        self, seconds: float = 1.0, use_interior_point: bool = False, breakpoint_offset: float = 0.0
    ) -> bool:
        """Run the active-set method from `u` or from an interior-point solution. Return whether it converged."""
        problem, variables = self._form.problem, self._variables
        full_u = self._full_u.copy()
        full_u[variables] = self.u
        scores = self.gradient + self._gradient_shift - problem.linear[variables] - self._curvature * self.u
        subproblem = restrict_problem(problem, variables, full_u, scores)
        point = Point(self.u, -self._group_multipliers)
        if use_interior_point:
            *_, (point, _) = run_interior_point(subproblem, self._budget)
        point, converged = run_active_set(subproblem, point, self._budget, seconds, breakpoint_offset)
        full_u[variables] = point.z
        self.u[:] = self._form.enforce_sums(full_u, variables)[variables]
        self.gradient[:] = subproblem.compute_slopes(Point(self.u, -self._group_multipliers))
        return converged
