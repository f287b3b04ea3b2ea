"""Every solver by name, and which of them are tried on a view."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp

from convexlearn.canonicalization.canonicalize import Canonicalization
from convexlearn.canonicalization.conic import ConicForm, require_memory_for_cvxpy
from convexlearn.errors import NotCertifiedError
from convexlearn.pipeline.conic_completion import certify_stored_solution
from convexlearn.pipeline.conic_proofs import raise_if_no_optimum
from convexlearn.pipeline.descent import iterate_descent
from convexlearn.pipeline.result import SolverConfig, View
from convexlearn.problems.box_qp import BoxQP
from convexlearn.problems.conic import ConicPoint
from convexlearn.problems.smooth import SmoothProblem
from convexlearn.solvers.base import Solver, SolverRun
from convexlearn.solvers.box.strategy import BOX_SOLVERS, ZERO_POINT_SOLVER
from convexlearn.solvers.box.unpenalized_hinge import is_unpenalized_hinge, iterate_separators
from convexlearn.solvers.conic.backend import TIGHT_OPTIONS, ConicBackend
from convexlearn.solvers.conic.refinement import iterate_conic_points
from convexlearn.solvers.cvxpy_solvers import BUDGET_OPTIONS, check_solver, solve_with
from convexlearn.solvers.mistake_driven import iterate_mistake_driven
from convexlearn.solvers.smooth.constrained_newton import MAX_WEIGHTS
from convexlearn.solvers.smooth.newton import iterate_newton_points, raise_if_separable


def _is_plain(problem: SmoothProblem) -> bool:
    return problem.side is None and not problem.lasso


#: Our solvers for each flat problem, in the order in which solver="auto" tries them.
SOLVERS: dict[type, tuple[Solver, ...]] = {
    BoxQP: (
        Solver("newton", is_unpenalized_hinge, iterate_separators),
        *BOX_SOLVERS,
        Solver("mistake_driven", is_unpenalized_hinge, iterate_mistake_driven, lambda problem: False),
    ),
    SmoothProblem: (
        Solver(
            "newton",
            lambda problem: problem.side is None or problem.size <= MAX_WEIGHTS,
            iterate_newton_points,
        ),
        Solver(
            "gradient_descent", _is_plain, partial(iterate_descent, "gradient_descent"), lambda problem: False
        ),
        Solver("sgd", _is_plain, partial(iterate_descent, "sgd"), lambda problem: False),
    ),
}
OWN_SOLVER_NAMES = tuple(dict.fromkeys(solver.name for solvers in SOLVERS.values() for solver in solvers))
#: The classical algorithms, which take a learning rate and a seed, and whose own point is the result.
TEACHING_SOLVER_NAMES = ("gradient_descent", "sgd", "mistake_driven")


def check_solver_options(solver: Any, options: Any) -> None:
    """Raise unless `options` is None, or a mapping for one of CVXPY's solvers."""
    if not isinstance(options, Mapping | None):
        raise ValueError(f"solver_options must be a dict or None, got {options!r}.")
    if options and solver in ("auto", *OWN_SOLVER_NAMES):
        raise ValueError(f'solver_options requires a CVXPY solver such as "OSQP", got solver={solver!r}.')


def list_supporting_solvers(problem: BoxQP | SmoothProblem) -> list[Solver]:
    """Return our solvers that can be run on a flat problem."""
    return [solver for solver in SOLVERS[type(problem)] if solver.supports(problem)]


def iterate_solvers(canonical: Canonicalization, view: View, config: SolverConfig) -> Iterator[Solver]:
    """Yield the solvers to try on a view, in order. A CVXPY solver's name must have been checked."""
    if isinstance(view, ConicForm):
        name = cp.CLARABEL if config.solver == "auto" else config.solver
        yield Solver(name, bool, partial(_iterate_conic, name, config), is_exact=False)
        return
    problem, is_auto = view.problem, config.solver == "auto"
    if config.is_stored or not (is_auto or config.solver in OWN_SOLVER_NAMES):
        yield Solver(config.solver, bool, partial(_iterate_cvxpy, canonical, view, config), is_exact=False)
        return
    if isinstance(problem, BoxQP) and config.solver not in TEACHING_SOLVER_NAMES:
        yield ZERO_POINT_SOLVER if is_auto else replace(ZERO_POINT_SOLVER, name=config.solver)
    for solver in SOLVERS[type(problem)]:
        if (solver.is_preferred(problem) if is_auto else solver.name == config.solver) and solver.supports(
            problem
        ):
            yield solver


def resolve_solver_name(canonical: Canonicalization, solver: str) -> str:
    """Return the registered name of a solver, or raise a ValueError that lists those that support the problem."""
    if solver == "auto" or (
        solver in OWN_SOLVER_NAMES and any(solver in names for names in _iterate_names(canonical))
    ):
        return solver
    own_names = dict.fromkeys(name for names in _iterate_names(canonical) for name in names)
    return check_solver(canonical.problem, solver, ["auto", *own_names], OWN_SOLVER_NAMES)


def _iterate_names(canonical: Canonicalization) -> Iterator[list[str]]:
    if canonical.smooth is not None:
        yield [solver.name for solver in list_supporting_solvers(canonical.smooth.problem)]
    if canonical.box is not None:
        yield [solver.name for solver in list_supporting_solvers(canonical.box.problem)]


def _iterate_cvxpy(
    canonical: Canonicalization, view: View, config: SolverConfig, flat: object, run: SolverRun
) -> Iterator:
    """Run a CVXPY solver on the problem as it was written, and yield its solution as a point of the view."""
    assert canonical.inverse is not None and not isinstance(view, ConicForm)
    problem, budget = canonical.problem, run.budget
    if isinstance(flat, SmoothProblem) and _is_plain(flat):
        raise_if_separable(flat, budget.derive())
    if not config.is_stored:
        require_memory_for_cvxpy(
            problem, 'A general solver was asked for by name. Use solver="auto", or fewer rows.', factor=1.0
        )
        outcome = solve_with(problem, config.solver, config.options, budget.max_iter, budget.seconds_left)
        budget.iterations += outcome.iterations
        if outcome.out_of_budget and budget.max_iter is not None:
            budget.iterations = max(budget.iterations, budget.max_iter)
        limit_options = {key for keys in BUDGET_OPTIONS.get(config.solver, ()) for key in keys}
        run.is_truncated = outcome.out_of_budget and bool(limit_options & set(config.options or ()))
        if outcome.failure:
            run.failure = outcome.failure
            return
    yield view.estimate_point(canonical.inverse.read_values(problem))


def _iterate_conic(name: str, config: SolverConfig, form: ConicForm, run: SolverRun) -> Iterator[ConicPoint]:
    """Yield a general solver's solution of the cone program, and then its refinements in better coordinates."""
    if config.is_stored:
        if (point := certify_stored_solution(form, run.budget.tol)[0]) is not None:
            yield point
        name = cp.CLARABEL if name in OWN_SOLVER_NAMES else name
    is_tight = config.solver == "auto" and config.needs_exact_zeros
    backend, has_point = (
        ConicBackend(name, TIGHT_OPTIONS[name] if is_tight else config.options, run.budget),
        False,
    )
    for point in iterate_conic_points(form.program, backend):
        if point is None:
            raise_if_no_optimum(form, backend)
        else:
            has_point = True
            yield point
    if not has_point and not run.budget.exhausted:
        raise NotCertifiedError(f"{name} gave no solution ({backend.status}). Try another solver.")
    if not has_point:
        yield form.program.create_zero_point()
