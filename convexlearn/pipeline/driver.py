"""`solve_canonical`: the only loop over solvers. It ends at the first point that is certified."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.canonicalization.box_view import BoxView, iterate_box_views
from convexlearn.canonicalization.canonicalize import Canonicalization
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.canonicalization.smooth_view import SmoothView
from convexlearn.certificates.conic import certify_conic
from convexlearn.certificates.fenchel_young import certify_point
from convexlearn.certificates.report import KKTReport
from convexlearn.errors import NotCertifiedError
from convexlearn.kernels.definiteness import check_support_convexity
from convexlearn.pipeline.conic_proofs import raise_if_no_optimum
from convexlearn.pipeline.feasibility import RaySearch, find_dual_defect
from convexlearn.pipeline.polish import find_least_norm_optimum, iterate_polished_points
from convexlearn.pipeline.registry import (
    OWN_SOLVER_NAMES,
    TEACHING_SOLVER_NAMES,
    iterate_solvers,
    list_supporting_solvers,
    resolve_solver_name,
)
from convexlearn.pipeline.result import SolverConfig, SolverResult, View
from convexlearn.problems.constants import KernelWeights, check_gram_terms
from convexlearn.solvers.base import Solver, SolverRun
from convexlearn.solvers.box.unpenalized_hinge import is_unpenalized_hinge, scale_separator
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.backend import ConicBackend

#: The number of certified solutions of a general solver that the polish may fail on, before one is accepted.
_MAX_POLISH_FAILURES = 3


@np.errstate(all="ignore")  # A solver may overflow, and the certificate then rejects its point.
def solve_canonical(
    canonical: Canonicalization,
    config: SolverConfig,
    budget: Budget,
    get_start: Callable[[View], Any] = lambda view: None,
) -> SolverResult:
    """Return the first result that is certified, or else the best. `get_start` gives a point to begin near.

    Raises
    ------
    InfeasibleError, UnboundedError
        If the problem is proved to have no optimum. A flat view's proof is a `RayFoundError`.
    NotCertifiedError
        If a general solver gives no point at all.
    """
    if not config.is_stored:
        config = replace(config, solver=resolve_solver_name(canonical, config.solver))
    rays, best, run = RaySearch(canonical, budget), None, SolverRun(budget)
    rays.check_repeated_rows()
    reason = canonical.reason or (find_dual_defect(canonical, budget) if config.has_fallback else "")
    for view in _iterate_views(canonical, config, budget, has_flat_views=not reason):
        if isinstance(view, ConicForm) and not reason:
            rays.raise_if_near()
            reason = "our solvers do not accept its size" if best is None else _describe_failure(best)
        run = SolverRun(budget, get_start(view), config.options or {}, getattr(view, "center", None))
        for solver in iterate_solvers(canonical, view, config):
            for result in _iterate_results(view, solver, run, config):
                best = result if best is None or result.report.passing_tol < best.report.passing_tol else best
                if result.report.ok or budget.exhausted or run.is_truncated:
                    return _finalize(canonical, best, config, run, reason)
                if solver.is_exact:
                    run.start = result.point
                    rays.check_point(view, result.point)
            if not solver.is_exact:
                _raise_if_no_optimum(view, solver, rays, budget)
    rays.raise_if_near()
    if best is None:
        raise NotCertifiedError(
            f'{run.failure or f"{config.solver} gave no solution"}. Use solver="auto", or change solver_options.'
        )
    return _finalize(canonical, best, config, run, reason)


def certify_view(view: View, point: Any, tol: float) -> KKTReport:
    """Return a point's certificate, from the kernel's most precise values if rounding may have failed it."""
    if isinstance(view, ConicForm):
        view.store(point)
        return certify_conic(view, point, tol)
    report = certify_point(view.problem, point, tol)
    if report.ok or not isinstance(view, BoxView) or (problem := view.problem).gram is None:
        return report
    is_noisy = (
        report.passing_tol < 1e4 * tol
        and problem.estimate_score_error(point).max() > 1e-3 * tol * problem.score_scale
    )
    precise = problem.gram.with_higher_precision() if is_noisy else None
    return report if precise is None else certify_point(replace(problem, gram=precise), point, tol)


def check_convexity(view: View, point: Any, report: KKTReport) -> KKTReport:
    """Return the report with the shift that makes a user's kernel semidefinite, or raise `NotConvexError`."""
    shift, objective = 0.0, report.primal_objective
    if isinstance(view, ConicForm):
        shift = check_gram_terms(view.problem.objective.expr)
        for weights in view.problem.variables():
            if isinstance(weights, KernelWeights) and weights.features.is_implicit:
                gram = weights.features.gram
                if gram is not None and gram.matrix.definiteness is not None:
                    beta = weights.compute_coefficients()
                    shift = max(shift, check_support_convexity(gram.matrix, beta, objective))
    elif isinstance(view, BoxView) and (matrix := view.layout.matrix) is not None and matrix.is_implicit:
        beta = view.compute_coefficients(point.z) / view.layout.gain
        shift = check_support_convexity(matrix.source.gram.matrix, beta, objective)
    return replace(report, diagonal_shift=shift) if shift else report


def iterate_flat_views(
    canonical: Canonicalization, solver: str = "auto", cache_bytes: float = 0
) -> Iterator[BoxView | SmoothView]:
    """Yield the flat views for a solver. A squared loss has both kinds, and with a ridge it is a linear system."""
    smooth = canonical.smooth
    if smooth is not None and solver in OWN_SOLVER_NAMES:
        is_smooth = any(own.name == solver for own in list_supporting_solvers(smooth.problem))
    else:
        is_smooth = smooth is not None and not (
            smooth.problem.loss.is_quadratic and smooth.problem.ridge and canonical.box
        )
    if smooth is not None and is_smooth:
        yield smooth
    elif canonical.box is not None:
        yield from iterate_box_views(canonical.box, cache_bytes)


def _iterate_views(
    canonical: Canonicalization, config: SolverConfig, budget: Budget, has_flat_views: bool
) -> Iterator[View]:
    is_own = config.solver in OWN_SOLVER_NAMES and not config.is_stored
    if has_flat_views or is_own:
        views = iterate_flat_views(canonical, config.solver, budget.cache_bytes)
        # A general solver's solution does not depend on the view, so it is certified in the first only.
        yield from views if is_own or config.solver == "auto" else islice(views, 1)
    if not is_own and (config.has_fallback or not has_flat_views):
        yield canonical.conic


def _iterate_results(
    view: View, solver: Solver, run: SolverRun, config: SolverConfig
) -> Iterator[SolverResult]:
    """Certify each of a solver's points, polished first if the solver is not exact."""
    points = solver.iterate(view if isinstance(view, ConicForm) else view.problem, run)
    results = (_certify(view, point, solver.name, run.budget.tol) for point in points)
    return results if solver.is_exact else _iterate_polished_results(results, run, config.needs_exact_zeros)


def _iterate_polished_results(
    results: Iterator[SolverResult], run: SolverRun, needs_exact_zeros: bool
) -> Iterator[SolverResult]:
    """Yield each result of a general solver after its polished versions, all with the raw gap of the first.

    A cone program's point can be certified without having exact zeros. If those are needed, it is deferred until
    the polish has failed on several such points.
    """
    budget, raw_gap, failure_count, polished_x, deferred = run.budget, None, 0, None, None
    for result in results:
        view, raw_gap = result.view, result.raw_gap if raw_gap is None else raw_gap
        result = replace(result, raw_gap=raw_gap)
        x = result.point.x if isinstance(view, ConicForm) else None
        is_certified_conic = x is not None and result.report.ok
        needs_polish = (x is None or x is not polished_x) and (needs_exact_zeros or not is_certified_conic)
        if needs_polish and not (budget.exhausted or run.is_truncated):
            for point in iterate_polished_points(view, result.point, budget.derive()):
                yield replace(_certify(view, point, result.solver, budget.tol), raw_gap=raw_gap)
            polished_x, failure_count = x, failure_count + is_certified_conic
        if is_certified_conic and needs_exact_zeros and failure_count < _MAX_POLISH_FAILURES:
            deferred = result
        else:
            yield result
    if deferred is not None:
        yield deferred


def _certify(view: View, point: Any, solver_name: str, tol: float) -> SolverResult:
    is_teaching = solver_name in TEACHING_SOLVER_NAMES
    if not (isinstance(view, ConicForm) or is_teaching):
        point = view.normalize(point)
    if isinstance(view, BoxView) and not is_teaching and is_unpenalized_hinge(view.problem):
        point = scale_separator(view.problem, point)
    report = certify_view(view, point, tol)
    return SolverResult(view, point, report, solver_name, report.relative_gap)


def _raise_if_no_optimum(view: View, solver: Solver, rays: RaySearch, budget: Budget) -> None:
    if isinstance(view, ConicForm):
        name = cp.CLARABEL if solver.name in OWN_SOLVER_NAMES else solver.name
        raise_if_no_optimum(view, ConicBackend(name, None, budget))
    else:
        rays.search_from_scratch()


def _describe_failure(result: SolverResult) -> str:
    return f"the solution of {result.solver} would pass only at tol={result.report.passing_tol:.1e}"


def _finalize(
    canonical: Canonicalization, result: SolverResult, config: SolverConfig, run: SolverRun, reason: str
) -> SolverResult:
    view, budget = result.view, run.budget
    if isinstance(view, ConicForm):
        view.store(result.point)
    elif (
        isinstance(view, BoxView)
        and result.report.ok
        and result.solver not in TEACHING_SOLVER_NAMES
        and is_unpenalized_hinge(view.problem)
    ):
        shortest = find_least_norm_optimum(view.problem, result.point, budget.derive(min(budget.tol, 1e-8)))
        if shortest is not None and (report := certify_view(view, shortest, budget.tol)).ok:
            result = replace(result, point=shortest, report=report)
    if config.solver != "auto" and config.solver not in OWN_SOLVER_NAMES:
        reason = "it was asked for by name"
    return replace(
        result,
        report=check_convexity(view, result.point, result.report),
        reason="" if result.solver in (*OWN_SOLVER_NAMES, "closed_form") else reason,
        is_truncated=not result.report.ok and (run.is_truncated or budget.exhausted),
        diagnostics=run.diagnostics,
    )
