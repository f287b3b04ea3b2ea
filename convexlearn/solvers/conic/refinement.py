"""Iterative refinement of a cone program: each run is scaled by the previous solution."""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.linalg.dual_correction import iterate_dual_corrections
from convexlearn.problems.conic import ConicPoint, ConicProgram
from convexlearn.problems.conic_scales import compute_scales
from convexlearn.solvers.conic.backend import ConicBackend

MAX_REFINEMENTS = 5
#: If the solver fails, the objective's scale is multiplied by each of these in turn.
OBJECTIVE_SCALE_FACTORS = (1.0, 1e4, 1e8)


def iterate_conic_points(program: ConicProgram, backend: ConicBackend) -> Iterator[ConicPoint | None]:
    """Yield the solver's raw solution, or None if it has none, and then refinements.

    A sequence of refinements starts from each of several points, because the raw solution may give misleading
    scales. After each refinement comes a point with the same array `x` and corrected multipliers.
    """
    raw_point = backend.solve(program, use_tight_options=False)
    yield raw_point
    for point in filter(None, _iterate_starting_points(program, raw_point, backend)):
        for _ in range(MAX_REFINEMENTS):
            refined = _refine_point(program, point, backend)
            if refined is None:
                break
            point = refined
            yield point
            yield ConicPoint(point.x, _correct_multipliers(program, point))


def _iterate_starting_points(
    program: ConicProgram, raw_point: ConicPoint | None, backend: ConicBackend
) -> Iterator[ConicPoint | None]:
    yield raw_point
    yield (origin := program.create_zero_point())
    # A bound such as x ≥ 1 understates the scale of a variable whose coefficients are tiny.
    is_bound = program.sum_per_cone(np.diff(program.abs_A.indptr).astype(float)) == 1
    if is_bound.any():
        relaxed = program.select_rows(~is_bound)
        scales = compute_scales(relaxed, relaxed.create_zero_point(), 0.0, optimum_is_zero=True)
        row_scales = program.sum_per_cone(np.abs(program.b) + program.abs_A @ scales.columns)
        row_scales[row_scales == 0] = 1.0
        yield backend.solve_rescaled(program, origin.x, scales.objective, row_scales, orthogonalize=False)


def _refine_point(program: ConicProgram, point: ConicPoint, backend: ConicBackend) -> ConicPoint | None:
    """Solve for the step from `point`, in units in which the objective is of order one."""
    value = program.evaluate_objective(point.x)
    scales = compute_scales(program, point, value, optimum_is_zero=not point.x.any())
    for factor in OBJECTIVE_SCALE_FACTORS:
        objective_scale = factor * scales.objective
        row_scales = compute_step_row_scales(program, point, objective_scale, scales.rows)
        refined = backend.solve_rescaled(program, point.x, objective_scale, row_scales, orthogonalize=True)
        if refined is not None:
            return refined
    return backend.solve_rescaled(program, point.x, scales.objective, scales.rows, orthogonalize=False)


def _correct_multipliers(program: ConicProgram, point: ConicPoint) -> Floats:
    """Return the multipliers near `point.z` that come closest to making `point.x` stationary."""
    start = ConicPoint(point.x, program.repair_dual(point.z))
    *_, corrected = iterate_dual_corrections(program, start, np.full(len(point.x), True), 0 * point.x)
    return corrected.z


def compute_step_row_scales(
    program: ConicProgram, point: ConicPoint, objective_scale: float, row_scales: Floats
) -> Floats:
    """Return, for each cone, its slack plus the least change that is significant to it or to the objective."""
    slack = program.sum_per_cone(np.abs(program.compute_slack(point.x)))
    constants = program.sum_per_cone(np.abs(program.b))
    with np.errstate(divide="ignore", over="ignore"):
        objective_limits = objective_scale / program.sum_per_cone(np.abs(point.z))
    return slack + np.minimum(np.where(constants > 0, constants, row_scales), objective_limits)
