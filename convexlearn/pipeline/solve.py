"""`solve`: solve and certify a CVXPY problem, with a specialized solver if its structure is recognized."""

import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import cvxpy as cp
from sklearn.exceptions import ConvergenceWarning

from convexlearn.canonicalization.canonicalize import Canonicalization, canonicalize
from convexlearn.certificates.report import STATED_PROBLEM, KKTReport
from convexlearn.cvxpy_internals import set_status, store_failure
from convexlearn.errors import (
    BeyondPrecisionError,
    InfeasibleError,
    NotCertifiedError,
    SeparableError,
    UnboundedError,
)
from convexlearn.pipeline.conic_proofs import build_infeasible_error
from convexlearn.pipeline.driver import solve_canonical
from convexlearn.pipeline.feasibility import RayFoundError
from convexlearn.pipeline.registry import check_solver_options
from convexlearn.pipeline.result import SolverConfig, SolverResult
from convexlearn.pipeline.storage import store_result
from convexlearn.runtime.threads import limit_blas_threads
from convexlearn.solvers.budget import Budget


@dataclass(frozen=True, repr=False)
class SolveResult:
    """What `solve` found, and how. `float(result)` is the optimal value.

    Attributes
    ----------
    value : float
        The objective at the solution, which is also `problem.value`.
    solver : str
        One of our solvers, in lower case, or one of CVXPY's, in capitals.
    reason : str
        Why a general solver was used, or empty if none was.
    kkt : KKTReport
        The certificate, in which the primal is the problem as it was written.
    n_iter : int
    """

    value: float
    solver: str
    reason: str
    kkt: KKTReport
    n_iter: int

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        verdict = "certified optimal" if self.kkt.ok else "NOT CERTIFIED"
        lines = [
            f"value   {self.value:.9g} ({verdict}, relative gap {self.kkt.relative_gap:.1e})",
            f"solver  {self.solver}, {self.n_iter} iteration{'s' * (self.n_iter != 1)}",
        ]
        return "\n".join(lines + [f"        a general solver, because {self.reason}"] * bool(self.reason))


def solve(
    problem: cp.Problem,
    solver: str = "auto",
    tol: float = 1e-6,
    solver_options: Mapping[str, Any] | None = None,
    max_iter: int | None = None,
    max_time: float | None = None,
) -> SolveResult:
    """Solve a convex problem and prove the answer, filling in values and dual values as CVXPY would.

    A primal or dual made of squares, piecewise linear atoms, Huber, logistic and softmax losses, their
    entropies and linear constraints, around one data or Gram matrix, goes to the solvers that `fit` uses. They
    do not form the Gram matrix. Any other problem goes to Clarabel, and the result says why.

    Parameters
    ----------
    problem : cvxpy.Problem
        Parameters count at their current values.
    solver : str
        "auto", one of our solvers such as "decomposition", or an installed CVXPY solver such as "OSQP".
    tol : float
        What the relative duality gap and each KKT residual must not exceed.
    solver_options : dict, optional
        The options of a CVXPY solver.
    max_iter, max_time : optional
        Limits on iterations and on seconds. Reaching one gives the best answer so far, with a
        `ConvergenceWarning` and the status "user_limit".

    Returns
    -------
    SolveResult

    Raises
    ------
    InfeasibleError
        If the constraints contradict each other.
    NotConvexError
        If the problem is not convex.
    UnboundedError
        If the objective improves without limit.
    NotCertifiedError
        If no answer reaches `tol`, and no limit stopped the search.

    Examples
    --------
    >>> import convexlearn as cl, numpy as np
    >>> K, y = cl.Gram([[3, 3], [4, 3], [1, 1]], kernel="linear"), np.array([1, 1, -1])
    >>> alpha = cp.Variable(3)
    >>> objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
    >>> result = cl.solve(cp.Problem(cp.Maximize(objective), [alpha >= 0, y @ alpha == 0]))
    >>> round(result.value, 9), alpha.value, result.kkt.ok
    (0.25, array([0.25, 0.  , 0.25]), True)
    """
    check_problem(problem, "solve")
    check_solver_options(solver, solver_options)
    budget = build_budget(tol, max_iter, max_time)
    config = SolverConfig(solver, solver_options, needs_exact_zeros=False)
    result, report = solve_in_place(problem, config, budget)
    iteration_count = max(budget.iterations, 1)
    if result.is_truncated:
        warnings.warn(
            f"{result.solver} stopped after {iteration_count} iterations at a relative gap of "
            f"{report.relative_gap:.1e}, so the solution is not certified. Increase max_iter or max_time.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return SolveResult(float(report.primal_objective), result.solver, result.reason, report, iteration_count)


def solve_in_place(
    problem: cp.Problem, config: SolverConfig, budget: Budget
) -> tuple[SolverResult, KKTReport]:
    """Solve a problem, and leave its values, dual values and status as CVXPY would. Raises as `solve` does."""
    set_status(problem, cp.SOLVER_ERROR)
    with limit_blas_threads():
        canonical = canonicalize(problem)
        try:
            result = solve_canonical(canonical, config, budget)
        except SeparableError:  # The problem is feasible and bounded, so no CVXPY status describes it.
            raise
        except (InfeasibleError, UnboundedError) as caught:
            error = _restate_ray(canonical, caught) if isinstance(caught, RayFoundError) else caught
            worst_value = math.inf if isinstance(problem.objective, cp.Minimize) else -math.inf
            if isinstance(error, UnboundedError):
                store_failure(problem, cp.UNBOUNDED, -worst_value)
            else:
                store_failure(problem, cp.INFEASIBLE, worst_value)
            raise error from None
        report = replace(store_result(canonical, result), problem=STATED_PROBLEM)
    set_status(
        problem, cp.OPTIMAL if report.ok else cp.USER_LIMIT if result.is_truncated else cp.SOLVER_ERROR
    )
    if not (report.ok or result.is_truncated):
        reached = report.unverifiable or f"The best solution would pass at tol={report.passing_tol:.1e}."
        raise NotCertifiedError(
            f"The problem could not be certified with {result.solver}. {reached} Try another solver, or increase tol.",
            report=report,
        )
    return result, report


def check_problem(problem: Any, caller: str) -> None:
    """Raise unless `problem` is a CVXPY problem whose parameters have values."""
    if not isinstance(problem, cp.Problem):
        raise TypeError(f"{caller} takes a cvxpy.Problem, but got {type(problem).__name__}.")
    for parameter in problem.parameters():
        if parameter.value is None:
            raise ValueError(f"The parameter {parameter.name()} has no value.")


def build_budget(tol: Any, max_iter: Any, max_time: Any) -> Budget:
    """Validate the tolerance and the limits. `max_time` counts from this call."""
    if not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise ValueError(f"tol must be a number between 0 and 1, got {tol!r}.")
    for name, limit, kind in (("max_iter", max_iter, Integral), ("max_time", max_time, Real)):
        if limit is not None and not (isinstance(limit, kind) and float(limit) > 0):
            noun = "integer" if kind is Integral else "number"
            raise ValueError(f"{name} must be a positive {noun} or None, got {limit!r}.")
    return Budget(float(tol), max_iter, time.time() + (max_time or math.inf))


def _restate_ray(canonical: Canonicalization, error: RayFoundError) -> Exception:
    if canonical.is_transposed and not error.ray.exact:
        return UnboundedError(
            "The problem is unbounded as far as float64 can tell: any optimum has variables too large to certify. "
            "Add a bound or a penalty."
        )
    if canonical.is_transposed:
        return UnboundedError(
            "The problem is unbounded: its objective improves without limit, so its dual has no feasible point. "
            "Add a bound or a penalty."
        )
    names = error.find_constraint_names(canonical)
    if error.ray.exact:
        return build_infeasible_error(names)
    listed = ", ".join(map(repr, names))
    return BeyondPrecisionError(
        f"The constraints {listed} can be satisfied, if at all, only with multipliers too large to certify in float64. "
        "Relax them, or give them slack variables.",
        constraints=names,
    )
