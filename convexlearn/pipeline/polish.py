"""Turn an approximate solution into an exact one, and choose among optima that are not unique."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from convexlearn.arrays import Floats
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.certificates.fenchel_young import certify_point
from convexlearn.linalg.hessian import Hessian, can_factorize
from convexlearn.pipeline.result import View
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.smooth import SmoothPoint, SmoothProblem
from convexlearn.solvers.base import SolverRun
from convexlearn.solvers.box.active_set import BREAKPOINT_OFFSETS, run_active_set, snap_to_bounds
from convexlearn.solvers.box.strategy import ZERO_POINT_SOLVER, iterate_box_points
from convexlearn.solvers.box.unpenalized_hinge import (
    build_least_norm_problem,
    is_unpenalized_hinge,
    iterate_separators,
    scale_separator,
)
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.polish import polish_conic
from convexlearn.solvers.smooth.newton import iterate_newton_points

#: The most points of the least-norm problem that are tried.
_MAX_LEAST_NORM_POINTS = 12
#: The estimated run time that each active-set polish may take.
_MAX_ACTIVE_SET_SECONDS = 20


def iterate_polished_points(view: View, point: Any, budget: Budget) -> Iterator[Any]:
    """Yield points near a general solver's whose inactive multipliers are zero and whose active bounds are exact."""
    if isinstance(view, ConicForm):
        yield from filter(None, [polish_conic(view.program, point, budget)])
    elif isinstance(problem := view.problem, SmoothProblem):
        start = SmoothPoint(project_minimum_norm(problem, point.theta))
        is_finite = not certify_point(problem, start, budget.tol, is_quick=True).unverifiable
        yield from iterate_newton_points(problem, SolverRun(budget, start if is_finite else None))
    else:
        yield from ZERO_POINT_SOLVER.iterate(problem, SolverRun(budget))
        point = snap_to_bounds(problem, point)
        for breakpoint_offset in BREAKPOINT_OFFSETS:
            point = run_active_set(
                problem, point, budget, _MAX_ACTIVE_SET_SECONDS, breakpoint_offset=breakpoint_offset
            ).point
            yield point
        if is_unpenalized_hinge(problem):
            yield from iterate_separators(problem, SolverRun(budget))


def project_minimum_norm(problem: SmoothProblem, theta: Floats) -> Floats:
    """Return the θ of least ‖w‖ that has the same loss, where no penalty or constraint decides."""
    if problem.side is not None or problem.lasso:
        return theta
    if problem.ridge or not can_factorize(problem):
        return theta @ problem.loss.basis @ problem.loss.basis.T
    return Hessian.from_iterate(problem.fit_constant_model()).project_minimum_norm(theta)


def find_least_norm_optimum(problem: BoxQP, optimum: Point, budget: Budget) -> Point | None:
    """Return the optimum of least ‖w‖ of an unpenalized hinge loss, or None if it is `optimum` or is not found."""
    if (subproblem := build_least_norm_problem(problem, optimum)) is None:
        return None
    face, solver_name = subproblem
    for point in islice(iterate_box_points(face, budget, solver_name), _MAX_LEAST_NORM_POINTS):
        if budget.exhausted or certify_point(face, point, budget.tol).ok:
            break
    return None if budget.exhausted else scale_separator(problem, Point(optimum.z, point.theta))
