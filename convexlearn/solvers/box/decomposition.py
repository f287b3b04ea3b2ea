"""Working-set decomposition with shrinking (Joachims, 1999), for a kernel, bounds and group sums.

Each round recomputes the gradient in float64, shrinks away the variables that are expected to stay at a bound,
and sweeps over the remaining, active ones. The measured duality gap sets the tolerance of the next round. When few
variables are active, they are solved to rounding level.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.groups import EqualityGroups
from convexlearn.problems.objectives import compute_objectives
from convexlearn.solvers.box.active_set import BREAKPOINT_OFFSETS, find_nearly_bound
from convexlearn.solvers.box.group_sums import GroupSumForm
from convexlearn.solvers.box.interior_point import is_precision_lost
from convexlearn.solvers.box.low_rank_start import compute_low_rank_start
from convexlearn.solvers.box.sweeps import Sweeper
from convexlearn.solvers.budget import Budget

#: Tolerances on the KKT violation, relative to `score_scale`. A small gap alone does not make the decision values
#: accurate, so a solution must also meet the final tolerance, or the stricter one if it has hard constraints.
_INITIAL_TOLERANCE, _FINAL_TOLERANCE, _HARD_CONSTRAINT_TOLERANCE, _EXACT_TOLERANCE = 1e-2, 2e-5, 1e-10, 1e-13
#: The tolerance of a round is at least this fraction of the violation, because shrunk variables may return.
_MIN_TOLERANCE_RATIO = 1e-3
#: A problem with at most this many rows, or this many active variables, is solved to `_EXACT_TOLERANCE`.
_MAX_EXACT_ROWS, _MAX_EXACT_VARIABLES = 1000, 600
#: The largest number of active variables that the active-set method polishes.
_MAX_POLISHED_VARIABLES = 4096
_MAX_ROUNDS, _MAX_STALLED_ROUNDS = 100, 4


def run_decomposition(
    problem: BoxQP, groups: EqualityGroups, budget: Budget, start: Floats | None = None
) -> Iterator[Point]:
    """Yield increasingly accurate points that are expected to meet `budget.tol`."""
    start = compute_low_rank_start(problem, budget) if start is None else start
    form = GroupSumForm(problem, groups)
    sweeper = Sweeper(form, form.build_feasible_start(start), budget)
    return map(form.restore_point, _generate_points(sweeper, is_cold_start=start is None))


def _generate_points(sweeper: Sweeper, is_cold_start: bool) -> Iterator[Point]:
    problem, budget = sweeper.problem, sweeper.budget
    if is_cold_start:
        sweeper.recompute_gradient()
        tolerance = _EXACT_TOLERANCE if sweeper.fits_one_block() else _INITIAL_TOLERANCE
        yield from _run_sweep(sweeper, tolerance * problem.score_scale)
    point, noise_floor = yield from _run_rounds(sweeper)
    is_final = budget.exhausted or is_precision_lost(problem, noise_floor)
    if is_final or not find_nearly_bound(problem, point.z).any():
        yield point
    for breakpoint_offset in () if is_final else BREAKPOINT_OFFSETS:
        sweeper.shrink_active_variables(max(1e3 * noise_floor, 1e-6 * problem.score_scale))
        if 0 < len(sweeper.active) <= _MAX_POLISHED_VARIABLES:
            block = sweeper.build_block(np.arange(len(sweeper.active)))
            block.solve_exactly(breakpoint_offset=breakpoint_offset)
            sweeper.u[sweeper.active] = block.u
        yield sweeper.recompute_gradient()[0]


def _run_rounds(sweeper: Sweeper) -> Generator[Point, None, tuple[Point, float]]:
    """Yield each point that meets the tolerances. Return the last point and the rounding error of its violation."""
    problem, budget = sweeper.problem, sweeper.budget
    assert problem.gram is not None
    exact_tolerance = _EXACT_TOLERANCE * problem.score_scale
    final_tolerance = (
        _FINAL_TOLERANCE if problem.is_bounded else _HARD_CONSTRAINT_TOLERANCE
    ) * problem.score_scale
    best_dual, stalled_count, round_count = -math.inf, 0, 0
    while True:
        point, violation = sweeper.recompute_gradient()
        noise = problem.estimate_score_error(point)
        noise_floor = 100 * exact_tolerance + 8 * (noise.max() + EPS * np.abs(problem.linear).max())
        is_stalled = stalled_count >= _MAX_STALLED_ROUNDS or round_count >= _MAX_ROUNDS
        if (
            violation <= noise_floor
            or is_stalled
            or is_precision_lost(problem, noise_floor)
            or budget.exhausted
        ):
            return point, noise_floor
        primal, gap, excess, _ = compute_objectives(problem, point, problem.compute_scores(point), noise)
        budget.report_objectives(primal, primal - gap)
        stalled_count = 0 if primal - gap > best_dual else stalled_count + 1
        round_count += 1
        best_dual = max(best_dual, primal - gap)
        gap_ratio = excess.sum() / (0.7 * budget.tol * abs(primal))
        sweeper.shrink_active_variables(violation)
        if len(sweeper.active) <= _MAX_EXACT_VARIABLES or problem.gram.shape[0] <= _MAX_EXACT_ROWS:
            yield from _run_sweep(sweeper, exact_tolerance)
            continue
        if gap_ratio <= 1 and violation <= final_tolerance:
            yield point
        required = min(violation * min(0.7 / gap_ratio, 0.3), 0.7 * final_tolerance)
        yield from _run_sweep(sweeper, max(required, _MIN_TOLERANCE_RATIO * violation, noise_floor / 4))


def _run_sweep(sweeper: Sweeper, tolerance: float) -> Iterator[Point]:
    """Run one sweep. If it is the first to stall on hard constraints, yield a point for an infeasibility check."""
    was_unchecked = sweeper.may_be_infeasible
    sweeper.run_sweep(tolerance)
    if was_unchecked and not sweeper.may_be_infeasible:
        yield sweeper.recompute_gradient()[0]
