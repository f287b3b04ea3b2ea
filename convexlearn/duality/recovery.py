"""`recover_primal`: the solution of a primal from that of its derived dual."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.arrays import Floats
from convexlearn.cvxpy_internals import (
    get_node_kind,
    run_cvxpy_solver,
    set_status,
    store_failure,
    store_solution,
)
from convexlearn.duality.algebra import collect_summands, split_feature_product
from convexlearn.duality.dual import PrimalDualMap, get_primal_dual_map
from convexlearn.duality.evaluation import evaluate_expression
from convexlearn.problems.atoms import Expression
from convexlearn.problems.constants import Features, KernelWeights
from convexlearn.problems.cvxpy_memory import estimate_cvxpy_bytes
from convexlearn.runtime.memory import require_memory

_OPPOSITE_STATUSES = {
    cp.INFEASIBLE: cp.UNBOUNDED,
    cp.UNBOUNDED: cp.INFEASIBLE,
    cp.INFEASIBLE_INACCURATE: cp.UNBOUNDED_INACCURATE,
    cp.UNBOUNDED_INACCURATE: cp.INFEASIBLE_INACCURATE,
}


def recover_primal(dual: cp.Problem, *, tol: float = 1e-7) -> cp.Problem:
    """Store in the primal the solution that corresponds to the solution of its derived dual.

    The primal's variables, dual values, status and value are set as `solve` would set them. They follow from the
    dual's variables and dual values by stationarity, such as w = Φᵀ(y∘α), and are as accurate as those.

    A formula that takes a direction from a norm, or contains an exponential or a reciprocal, amplifies the solver's
    error. If `cp.norm(w) <= 1` is inactive, the dual does not determine w at all. So the result of such a formula
    is verified, and if it is infeasible or misses the dual's value, Clarabel solves the primal.
    This second solve is the usual case for a robust SVM. It raises `TooLargeError` if it would not fit in memory.

    Parameters
    ----------
    dual : cvxpy.Problem
        The result of `dualize`, solved by `cl.solve` or by any of CVXPY's solvers.
    tol : float, default=1e-7
        The relative tolerance of that verification. `np.inf` skips it.

    Returns
    -------
    cvxpy.Problem
        The problem that was given to `dualize`. It is reported infeasible if the dual is unbounded, and unbounded
        if the dual is infeasible.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexlearn as cl
    >>> x = cp.Variable(name="x")
    >>> dual = cl.dualize(cp.Problem(cp.Minimize(cp.square(x - 1)), [x >= 3]))
    >>> _ = dual.solve("CLARABEL")
    >>> primal = cl.recover_primal(dual)
    >>> print(primal.status, x.value.round(6), round(primal.constraints[0].dual_value, 6))
    optimal 3.0 4.0
    """
    if not tol > 0:
        raise ValueError(f"tol must be positive, got {tol!r}.")
    mapping = get_primal_dual_map(dual)
    primal = mapping.primal
    if dual.status is None:
        raise ValueError(
            "The dual has no solution. Call cl.solve(dual) or dual.solve() before recover_primal."
        )
    if dual.status not in cp.settings.SOLUTION_PRESENT:
        store_failure(primal, _OPPOSITE_STATUSES.get(dual.status, dual.status), dual.value)
        return primal
    values = _collect_dual_values(dual)
    _store_variables(mapping, values)
    needs_verification = any(solution.needs_verification for solution in mapping.solutions)
    if needs_verification and tol < np.inf and not _is_optimal(primal, dual.value, tol):
        require_memory(
            estimate_cvxpy_bytes(primal),
            f"The variables recovered from the dual are not optimal to tol={tol:g}. Solving the primal",
            "Increase tol, or pass tol=np.inf to keep them.",
        )
        for x in primal.variables():
            x.value = None  # CVXPY's reductions reject the NaN that a formula gives at the apex of a cone.
        status, _ = run_cvxpy_solver(primal, cp.CLARABEL, {})
        if status not in cp.settings.SOLUTION_PRESENT:
            raise cp.SolverError(
                f"The dual does not determine the primal's variables, and Clarabel is {status}."
            )
        return primal
    _store_multipliers(mapping, values)
    store_solution(primal, {}, {}, float(dual.value))
    set_status(primal, dual.status)
    return primal


def _store_multipliers(mapping: PrimalDualMap, values: Mapping[cp.Variable, Floats]) -> None:
    for constraint, multipliers in mapping.multipliers.items():
        lower_bound = 0.0 if get_node_kind(constraint) in ("at_most", "at_least") else -np.inf
        for variable, multiplier in zip(constraint.dual_variables, multipliers, strict=True):
            entries = np.resize(
                np.maximum(evaluate_expression(multiplier, values), lower_bound), variable.shape
            )
            variable.save_value(entries if entries.ndim else float(entries))


def _store_variables(mapping: PrimalDualMap, values: Mapping[cp.Variable, Floats]) -> None:
    """Evaluate the closed form of each primal variable. Kernel weights w = Φᵀβ are stored as β."""
    arrays: dict[cp.Variable, Floats] = {}
    for x, indices, expression, _ in mapping.solutions:
        if isinstance(x, KernelWeights) and indices is None:
            beta = _evaluate_coefficients(expression, x.features, values)
            if beta is not None:
                x.set_coefficients(np.broadcast_to(beta, (x.features.shape[0], *x.shape[1:])))
                continue
        key = slice(None) if indices is None else np.ravel(indices)
        arrays.setdefault(x, np.zeros(x.size))[key] = np.ravel(evaluate_expression(expression, values))
    for x, entries in arrays.items():
        entries = entries.reshape(x.shape)
        if np.isfinite(entries).all():
            x.project_and_assign(entries)
        else:
            x.save_value(entries)


def _collect_dual_values(dual: cp.Problem) -> dict[cp.Variable, Floats]:
    """Return the values of the dual's variables and multipliers. A constraint without variables has none."""
    variables = [*dual.variables(), *(v for c in dual.constraints if c.variables() for v in c.dual_variables)]
    if any(variable.value is None for variable in variables):
        raise ValueError("The solver returned no dual values for the dual's constraints. Use another solver.")
    return {variable: np.asarray(variable.value, dtype=float) for variable in variables}


def _evaluate_coefficients(
    expression: Expression, features: Features, values: Mapping[cp.Variable, Floats]
) -> Any:
    """Return β if `expression` is a sum of scalar multiples of products Φᵀβ, and otherwise None."""
    total: Any = 0.0
    for scale, base in collect_summands(expression):
        kind = get_node_kind(base)
        if (product := split_feature_product(base)) and product[0] is features:
            total += scale * evaluate_expression(product[1], values)
            continue
        scalars = [
            get_node_kind(part) == "broadcast" and part.args[0].size == 1
            for part in getattr(base, "args", [])
        ]
        if not (kind == "multiply" and any(scalars)) and not (kind == "divide" and scalars[1]):
            return None
        scalar_index = 1 if scalars[1] else 0
        beta = _evaluate_coefficients(base.args[1 - scalar_index], features, values)
        if beta is None:
            return None
        factor = evaluate_expression(base.args[scalar_index].args[0], values)
        with np.errstate(all="ignore"):
            total += scale * beta * (factor if kind == "multiply" else 1 / factor)
    return total


def _is_optimal(primal: cp.Problem, optimal_value: float, tol: float) -> bool:
    """Whether the values of the primal's variables are feasible and attain `optimal_value`."""
    value = evaluate_expression(primal.objective.expr)
    if not abs(value - optimal_value) <= tol * abs(optimal_value):
        return False
    for constraint in primal.constraints:
        sides = [evaluate_expression(side) for side in constraint.args]
        if not all(np.isfinite(side).any() for side in sides):
            return False
        size = max(np.max(np.abs(side), where=np.isfinite(side), initial=0) for side in sides)
        violation = constraint.copy([cp.Constant(side) for side in sides]).violation()
        if not np.max(violation) <= tol * max(size, 1):
            return False
    return True
