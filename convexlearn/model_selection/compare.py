"""`compare`: one learning problem in each form and under each solver."""

import math
import time
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.canonicalization.canonicalize import canonicalize
from convexlearn.canonicalization.convexity import require_convex
from convexlearn.certificates.report import KKTReport
from convexlearn.cvxpy_internals import list_accepting_solvers, list_known_solvers
from convexlearn.duality.dual import dualize
from convexlearn.errors import NotCertifiedError
from convexlearn.estimators.base import BaseConvexEstimator
from convexlearn.estimators.convex_estimator import ConvexEstimator
from convexlearn.estimators.kernel_machine import KernelMachine
from convexlearn.estimators.parameters import check_choice, check_number
from convexlearn.model_selection.worker import Row, WorkerProcess, run_in_process
from convexlearn.pipeline.result import SolverConfig
from convexlearn.pipeline.solve import build_budget, check_problem, solve_in_place
from convexlearn.problems.cvxpy_memory import BYTES_PER_MATRIX_ENTRY, estimate_cvxpy_bytes
from convexlearn.runtime.threads import limit_blas_threads, map_in_threads
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.cvxpy_solvers import BUDGET_OPTIONS
from convexlearn.table import Table

COLUMNS = ("form", "solver", "objective", "raw gap", "final gap", "support vectors", "time", "reason")
_PROBLEM_COLUMNS = tuple(column for column in COLUMNS if column != "support vectors")
NOTE = "Raw gap: of the solver's own answer. Final gap: after the exact finish. Time: in seconds."
_FORMS, _DEFAULT_MAX_TIME = ("dual", "primal"), 10.0
#: A CVXPY solver cannot be interrupted during setup, which is fast up to this size.
_MAX_IN_PROCESS_ROWS, _MAX_IN_PROCESS_ENTRIES = 1000, 500_000
#: Up to this row count, even a solver without a time limit is faster than starting a process.
_MAX_UNLIMITED_ROWS = 100


class _Subject(NamedTuple):
    """An estimator on data or a CVXPY problem, as `compare` sees it.

    Attributes
    ----------
    list_solvers : callable
        Returns the default solvers.
    build_job : callable
        Maps a form, a solver and a time limit to a picklable function that solves and returns a table row.
    is_specialized : callable
        Whether our own solvers take a form.
    """

    title: str
    forms: tuple[str, ...]
    row_count: int
    entry_count: float
    list_solvers: Callable[[], list[str]]
    build_job: Callable[[str, str, float | None], Callable[[], Row]]
    is_specialized: Callable[[str], bool]


class Comparison(Table):
    """A table that prints its last column, the reasons, as numbered footnotes, because they are long and repeat."""

    def _build_footnoted_table(self) -> Table:
        reasons = dict.fromkeys(filter(None, self["reason"]))
        marks = {reason: f"({number})" for number, reason in enumerate(reasons, 1)}
        visible = slice(None if marks else -1)
        rows = [(*row[:-1], marks.get(row[-1], ""))[visible] for row in self.rows]
        notes = [f"{mark} {reason}" for reason, mark in marks.items()]
        return Table(self.columns[visible], rows, self.title, "\n".join([self.note, *notes]))

    def __repr__(self) -> str:
        return repr(self._build_footnoted_table())

    def _repr_html_(self) -> str:
        return self._build_footnoted_table()._repr_html_()


def compare(
    model: BaseConvexEstimator | ConvexEstimator | cp.Problem,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    forms: str | Iterable[str] | None = None,
    solvers: str | Iterable[str] | None = None,
    pair: Any = None,
    max_time: float | None = None,
    **row_data: Any,
) -> Table:
    """Solve a problem in each form with each solver. The model or problem is not modified.

    Parameters
    ----------
    model : estimator or cvxpy.Problem
        A convexlearn estimator, fitted or not. `solver_options` and `learning_rate` apply only to its `solver`.
        A problem counts as the primal, and its dual is derived by `dualize`.
    X, y, sample_weight, **row_data
        As in `fit`. Not given with a problem.
    forms : str or sequence of str, optional
        By default "dual" and "primal", if the estimator has them.
    solvers : str or sequence of str, optional
        By default "auto", the model's `solver`, and every installed CVXPY solver that supports the problem.
    pair : tuple of two labels, optional
        With more than two classes, the one problem to solve. By default all are: the objective is
        their sum, and each gap is their maximum.
    max_time : float, optional
        The time limit for each table row, in seconds: by default the model's `max_time`, or else 10.

    Returns
    -------
    Table
        The columns are form, solver, objective, raw gap (of the solver's result), final gap (after
        the exact finish), support vectors (not for a problem), time (in seconds, without one-off compilation),
        and reason, which is empty where the answer is certified.

    Examples
    --------
    >>> import convexlearn as cl
    >>> svm = cl.HardMarginSVC(kernel="linear")
    >>> table = cl.compare(svm, [[3, 3], [4, 3], [1, 1]], [1, 1, -1], solvers=["auto", "OSQP"])
    >>> table["objective"], table["support vectors"]
    (array([0.25, 0.25, 0.25, 0.25]), array([2, 2, 2, 2]))
    """
    if isinstance(model, cp.Problem):
        if row_data or any(value is not None for value in (X, y, sample_weight, pair)):
            raise TypeError(
                "A cvxpy.Problem holds its own data, so give only forms, solvers and max_time beside it."
            )
        subject, columns = _describe_problem(model), _PROBLEM_COLUMNS
    elif isinstance(model, ConvexEstimator):
        if X is None or pair is not None:
            raise TypeError("Comparing solvers on a ConvexEstimator takes its training data, and no pair.")
        problem = model.primal(X, y, sample_weight, **row_data)
        subject, columns = _describe_problem(problem, model), _PROBLEM_COLUMNS
        max_time = model.max_time if max_time is None else max_time
    elif isinstance(model, BaseConvexEstimator):
        subject, columns = _describe_estimator(model, X, y, sample_weight, pair, row_data), COLUMNS
        max_time = model.max_time if max_time is None else max_time
    else:
        raise TypeError(
            f"compare takes a convexlearn estimator or a cvxpy.Problem, but got {type(model).__name__}. "
            "For a Pipeline, pass its final step and the transformed rows."
        )
    seconds = check_number(_DEFAULT_MAX_TIME if max_time is None else max_time, "max_time", ends="right")
    forms = [check_choice(form, "forms", _FORMS) for form in _to_list(forms, lambda: list(subject.forms))]
    solvers, rows = _to_list(solvers, subject.list_solvers), []
    with WorkerProcess(seconds) as worker:
        for form in forms:
            for solver in solvers:
                has_limit = seconds < math.inf
                job = subject.build_job(
                    form, solver, seconds if has_limit and _supports_time_limit(solver) else None
                )
                needs_worker = has_limit and not _can_run_in_process(subject, form, solver)
                run_job = worker.run_job if needs_worker else run_in_process
                row, was_compiled = run_job(job)
                if was_compiled:  # Repeat, so that the time excludes compilation.
                    row, _ = run_job(job)
                rows.append({"form": form, "solver": solver, "reason": "", **row})
    return Comparison(columns, rows, subject.title, NOTE)


def _describe_estimator(
    model: BaseConvexEstimator, X: Any, y: Any, sample_weight: Any, pair: Any, row_data: Row
) -> _Subject:
    if X is None:
        raise TypeError("Comparing solvers on an estimator takes its training data: compare(model, X, y).")
    estimator = model.copy_unfitted()
    estimator.build_budget()
    data = estimator.prepare_data(X, y, sample_weight, **row_data)
    task = estimator.build_task(data, data.pairs[0] if pair is None else data.find_pair(pair))
    formulation = task.instance.formulation

    def list_solvers() -> list[str]:
        own = [] if model.solver == "auto" or _is_cvxpy_solver(model.solver) else [model.solver]
        # Building the primal may factorize K.
        problem = task.instance.build("primal" if formulation.dual is None else "dual")
        return ["auto", *own, *list_accepting_solvers(problem)]

    def build_job(form: str, solver: str, max_time: float | None) -> Callable[[], Row]:
        variant = model.copy_unfitted()
        variant.form, variant.solver, variant.max_time = form, solver, max_time
        if str(solver).upper() != str(model.solver).upper():
            variant.solver_options = None
            if hasattr(variant, "learning_rate"):
                variant.learning_rate = None
        return partial(_compute_estimator_row, variant, X, y, sample_weight, pair, row_data)

    def is_specialized(form: str) -> bool:
        is_read_lazily = formulation.is_template or form == task.default_form == "dual"
        return is_read_lazily and not task.canonicalize(form).reason

    forms = _FORMS if formulation.primal is not None else ("dual",)
    entry_count = data.X.nnz + data.X.shape[1] if sp.issparse(data.X) else data.X.size
    return _Subject(
        formulation.title, forms, len(data.rows), entry_count, list_solvers, build_job, is_specialized
    )


def _describe_problem(problem: cp.Problem, model: ConvexEstimator | None = None) -> _Subject:
    """Describe a problem, which is solved with the solver parameters of `model` or else with the defaults."""
    check_problem(problem, "compare")
    # After problem.solve, the original caches a solver object that cannot be copied or pickled.
    problem = cp.Problem(problem.objective, problem.constraints)
    if canonicalize(problem).reason:
        require_convex(problem)
    settings = ConvexEstimator() if model is None else model
    config, budget = settings.build_solver_config(), settings.build_budget()
    own = [] if config.solver == "auto" or _is_cvxpy_solver(config.solver) else [config.solver]

    def build_job(form: str, solver: str, max_time: float | None) -> Callable[[], Row]:
        options = config.options if str(solver).upper() == config.solver.upper() else None
        variant = SolverConfig(solver, options, needs_exact_zeros=False)
        return partial(_compute_problem_row, problem, form, variant, budget.tol, budget.max_iter, max_time)

    return _Subject(
        "CVXPY problem" if model is None else type(model).__name__,
        _FORMS,
        max((part.size for part in [*problem.variables(), *problem.constraints]), default=0),
        estimate_cvxpy_bytes(problem) / BYTES_PER_MATRIX_ENTRY,
        lambda: ["auto", *own, *list_accepting_solvers(problem)],
        build_job,
        lambda form: False,  # On a problem, our solvers may fall back to one that overruns its time limit.
    )


def _to_list(names: str | Iterable[str] | None, default: Callable[[], list[str]]) -> list[str]:
    return default() if names is None else [names] if isinstance(names, str) else list(names)


def _is_cvxpy_solver(solver: str) -> bool:
    return str(solver).upper() in list_known_solvers()[0]


def _supports_time_limit(solver: str) -> bool:
    return str(solver).upper() in BUDGET_OPTIONS or not _is_cvxpy_solver(solver)


def _can_run_in_process(subject: _Subject, form: str, solver: str) -> bool:
    """Return whether the solve will respect its time limit: the problem is small, or a built-in solver takes it."""
    if subject.row_count <= _MAX_IN_PROCESS_ROWS and subject.entry_count <= _MAX_IN_PROCESS_ENTRIES:
        return _supports_time_limit(solver) or subject.row_count <= _MAX_UNLIMITED_ROWS
    return not _is_cvxpy_solver(solver) and subject.is_specialized(form)


def _compute_estimator_row(
    model: BaseConvexEstimator, X: Any, y: Any, sample_weight: Any, labels: Any, row_data: Row
) -> Row:
    start = time.perf_counter()
    try:
        with limit_blas_threads():
            budget = model.build_budget()
            data = model.prepare_data(X, y, sample_weight, **row_data)
            data.matrix  # noqa: B018  (built once, before threads share it)
            pairs = data.pairs if labels is None else [data.find_pair(labels)]

            def solve_pair(pair: Any) -> Any:
                with data.annotate_errors(pair):
                    return model.solve_task(model.build_task(data, pair), replace(budget))

            solutions = map_in_threads(solve_pair, pairs)
    except (ValueError, NotCertifiedError, MemoryError) as error:
        return _build_error_row(error, start)
    report = KKTReport.combine(dict(enumerate(solution.kkt for solution in solutions)))
    support = np.unique(np.concatenate([solution.support for solution in solutions]))
    row = _build_row(report, max(solution.raw_gap for solution in solutions), start, budget, model.max_time)
    return row | {"support vectors": len(support) if isinstance(model, KernelMachine) else None}


def _compute_problem_row(
    primal: cp.Problem,
    form: str,
    config: SolverConfig,
    tol: float,
    max_iter: int | None,
    max_time: float | None,
) -> Row:
    problem, start = deepcopy(primal), time.perf_counter()
    try:
        budget = build_budget(tol, max_iter, max_time)
        problem = dualize(problem) if form == "dual" else problem
        result, report = solve_in_place(problem, config, budget)
    except (ValueError, NotCertifiedError, MemoryError) as error:
        return _build_error_row(error, start)
    return _build_row(report, result.raw_gap, start, budget, max_time)


def _build_row(
    report: KKTReport, raw_gap: float, start: float, budget: Budget, max_time: float | None
) -> Row:
    limit = f"the time limit of {max_time:g} s" if time.time() >= budget.deadline else "its iteration limit"
    return {
        "objective": report.primal_objective,
        "raw gap": raw_gap,
        "final gap": report.relative_gap,
        "time": time.perf_counter() - start,
        "reason": "" if report.ok else f"Not certified: stopped at {limit}.",
    }


def _build_error_row(error: Exception, start: float) -> Row:
    return {"time": time.perf_counter() - start, "reason": str(error) or type(error).__name__}
