"""Read a solved cone program as a `BoxQP`, with its nonlinear atoms frozen at their values.

That gives a result of a general solver the same multipliers, roles, slacks and intercept interval as any other.
"""

from collections.abc import Mapping
from dataclasses import replace

import cvxpy as cp
import numpy as np

from convexlearn.arrays import Floats
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.canonicalization.canonicalize import Canonicalization, canonicalize
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.certificates.report import KKTReport
from convexlearn.estimators.task import Task
from convexlearn.formulations.modified import split_objective
from convexlearn.pipeline.conic_completion import certify_stored_solution
from convexlearn.pipeline.result import SolverResult
from convexlearn.problems.box_qp import Point
from convexlearn.problems.rewriting import freeze_atoms

#: A multiplier within this relative distance of its upper bound is set to that bound.
_BOUND_TOLERANCE = 1e-9


def embed_solution(linearized: cp.Problem, solved: cp.Problem) -> tuple[Canonicalization, BoxView, Point]:
    """Return a linearized problem's view, and the point of it that the variables and constraints of `solved` hold."""
    canonical = canonicalize(linearized)
    if canonical.inverse is None or (layout := canonical.box) is None or layout.matrix is None:
        raise ValueError(f"No decision function can be derived from this problem: {canonical.reason}.")
    values = {variable.id: variable.value for variable in linearized.variables()}
    values |= {c.id: c.dual_value for c in solved.constraints if c.id in canonical.inverse.reader.constraints}
    given = canonical.inverse.extend_values(values)
    features = layout.matrix.get_features() if layout.weights_key in given.values else layout.problem.features
    view = BoxView.from_features(layout, features)
    z, theta = view.from_canonical(given)
    lower, upper = view.problem.lower, view.problem.upper
    z = np.where(np.isclose(z, upper, rtol=_BOUND_TOLERANCE, atol=0), upper, np.clip(z, lower, upper))
    return canonical, view, Point(z, theta)


def linearize_primal(task: Task) -> tuple[Canonicalization, BoxView, Point]:
    """Embed the primal's current values in the learner's own problem, without the user's penalty or constraints."""
    problem = task.canonicalize("primal").problem
    additions = getattr(task.instance.formulation, "additions", ())
    w, b = problem.var_dict["w"], problem.var_dict.get("b")
    losses = [
        term
        for term in split_objective(problem)[0]
        if any(variable is not w and variable is not b for variable in term.variables())
    ]
    constraints = [
        freeze_atoms(constraint) for constraint in problem.constraints if constraint.label not in additions
    ]
    return embed_solution(cp.Problem(cp.Minimize(sum(losses, cp.sum_squares(w) / 2)), constraints), problem)


def center_intercept(task: Task, result: SolverResult) -> tuple[SolverResult, bool]:
    """Move b to the midpoint of its optimal interval. Also return whether the learner's loss determines that."""
    form = result.view
    assert isinstance(form, ConicForm)
    if getattr(task.instance.formulation, "restricts_intercept", False) or not result.report.ok:
        return result, False
    _, view, point = linearize_primal(task)
    centered = view.center_multipliers(point)[0]
    change = view.get_function(centered).intercept - view.get_function(point).intercept
    if change == 0:
        return result, True
    form.problem.var_dict["b"].value += change
    if (report := certify_variables(task, form, result.report.tol, {})).ok:
        return replace(result, report=report), True
    form.store(result.point)
    return result, False


def certify_variables(
    task: Task, form: ConicForm, tol: float, multipliers: Mapping[str, Floats]
) -> KKTReport:
    """Certify the current w and b of a solved primal, with the best slacks for them and the given multipliers.

    `multipliers` are keyed by the name of the dual variable. The other dual values only serve as an estimate.
    """
    formulation = task.instance.formulation
    if formulation.multipliers:
        _set_best_slacks(task)
    given = {formulation.multipliers[name]: values for name, values in multipliers.items()}
    for name, constraint, _ in form.stated:
        if name in given:
            constraint.dual_variables[0].value = given[name]
    return certify_stored_solution(form, tol, [name for name, _, _ in form.stated if name not in given])[1]


def _set_best_slacks(task: Task) -> None:
    """Set the variables that presolve eliminates from the linearized primal to their optimal values."""
    canonical, view, point = linearize_primal(task)
    assert canonical.inverse is not None
    variables = canonical.inverse.reader.variables
    slack_keys = variables.keys() - view.layout.columns.keys()
    for key, values in canonical.inverse.get_values(view.to_canonical(point), slack_keys).items():
        variables[key].value = values.reshape(variables[key].shape)
