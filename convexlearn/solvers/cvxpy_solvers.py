"""Running one of CVXPY's solvers by name, within limits on iterations, time and memory."""

import os
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import cvxpy as cp

from convexlearn.cvxpy_internals import list_accepting_solvers, list_known_solvers, run_cvxpy_solver
from convexlearn.problems.cvxpy_memory import estimate_cvxpy_bytes
from convexlearn.runtime.memory import get_usable_memory, require_memory

#: For each solver, the names of its options that limit iterations and of those that limit seconds.
BUDGET_OPTIONS = {
    "CLARABEL": (("max_iter",), ("time_limit",)),
    "OSQP": (("max_iter",), ("time_limit",)),
    "SCS": (("max_iters",), ("time_limit_secs",)),
    "HIGHS": (("simplex_iteration_limit", "ipm_iteration_limit", "qp_iteration_limit"), ("time_limit",)),
}
#: The address space that each of Clarabel's threads reserves, mostly for its malloc arena.
BYTES_PER_THREAD = 2**27
MAX_INT32 = 2**31 - 1
SOLVER_ERRORS = (cp.SolverError, TypeError, ValueError, OverflowError)


class SolverOutcome(NamedTuple):
    """What a solver reports about its own run. None of it is verified.

    Attributes
    ----------
    status : str
        CVXPY's status.
    iterations : int
        The solver's own count.
    out_of_budget : bool
        Whether it stopped at a limit on iterations or time.
    failure : str
        Why the run left no values in the variables, or empty if it left some.
    """

    status: str
    iterations: int
    out_of_budget: bool
    failure: str


def check_solver(
    problem: cp.Problem, solver: str, alternatives: Sequence[str] = (), unsupported: Collection[str] = ()
) -> str:
    """Return CVXPY's name for `solver`, or raise a ValueError that lists the solvers that accept the problem.

    `alternatives` and `unsupported` name solvers outside CVXPY that do and do not support the problem.
    """
    name, accepting = str(solver).upper(), list_accepting_solvers(problem)
    if name in accepting:
        return name
    known, installed = list_known_solvers()
    if name in installed or solver in unsupported:
        cause = "cannot solve this kind of problem"
    else:
        cause = "is not installed" if name in known else "is unknown"
    choices = ", ".join(map(repr, [*alternatives, *accepting]))
    raise ValueError(f"The solver {solver!r} {cause}. Use one of: {choices}.")


def solve_with(
    problem: cp.Problem,
    solver: str,
    options: Mapping[str, Any] | None = None,
    max_iter: int | None = None,
    max_time: float | None = None,
) -> SolverOutcome:
    """Run one solver, and leave its last iterate in the variables and constraints.

    Parameters
    ----------
    problem : cvxpy.Problem
    solver : str
        The solver's name, case-insensitive.
    options : dict, optional
        The solver's own options.
    max_iter, max_time : optional
        Limits on iterations and on seconds.

    Raises
    ------
    ValueError
        If the solver is unknown, is not installed, does not accept the problem, or rejects an option.
    TooLargeError
        If the run would not fit in memory. Clarabel aborts the process when an allocation fails.
    """
    name = check_solver(problem, solver)
    settings = _build_settings(name, options or {}, max_iter, max_time)
    size = estimate_cvxpy_bytes(problem)
    require_memory(size, f"Running {name}", "Use fewer rows or variables.")
    if name == cp.CLARABEL and size + BYTES_PER_THREAD * (os.cpu_count() or 1) > get_usable_memory():
        settings.setdefault("max_threads", 1)
    start = time.perf_counter()
    try:
        status, iterations = run_cvxpy_solver(problem, name, settings)
    except SOLVER_ERRORS as error:
        _validate_options(name, settings)
        return SolverOutcome(cp.SOLVER_ERROR, 0, False, f"{name} failed: {error}")
    # Some solvers report a run that reached a limit as "inaccurate".
    reached_limit = (max_iter is not None and iterations >= max_iter) or (
        max_time is not None and time.perf_counter() - start >= max_time
    )
    out_of_budget = status == cp.USER_LIMIT or (reached_limit and status != cp.OPTIMAL)
    has_point = status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE, cp.USER_LIMIT)
    failure = "" if has_point else f"{name} stopped with the status {status!r} and no solution"
    return SolverOutcome(status, iterations, out_of_budget, failure)


def _build_settings(
    name: str, options: Mapping[str, Any], max_iter: int | None, max_time: float | None
) -> dict[str, Any]:
    # OSQP's polish prints when no constraint is active, even with verbose=False.
    defaults = {"polishing": False} if name == "OSQP" and "polish" not in options else {}
    settings = defaults | dict(options)
    limits = {
        "max_iter": None if max_iter is None else min(int(max_iter), MAX_INT32),
        # Some solvers read zero seconds as no limit.
        "max_time": None if max_time is None else min(max(float(max_time), 1e-9), 1e9),
    }
    for (argument, limit), keys in zip(limits.items(), BUDGET_OPTIONS.get(name, ((), ())), strict=True):
        if limit is None:
            continue
        if not keys:
            raise ValueError(f"{argument} cannot be passed to {name}. Set its own limit in solver_options.")
        for key in keys:
            if key in options:
                raise ValueError(f"{argument} and solver_options[{key!r}] set the same limit. Give only one.")
            settings[key] = limit
    return settings


def _validate_options(name: str, settings: Mapping[str, Any]) -> None:
    """Raise ValueError for an option that makes the solver fail on a trivial problem."""
    x = cp.Variable()
    for key, value in settings.items():
        try:
            run_cvxpy_solver(cp.Problem(cp.Minimize(x), [x >= 0]), name, {key: value})
        except SOLVER_ERRORS as error:
            raise ValueError(f"{name} refuses the option {key}={value!r}: {error}") from error
