"""Derive the decision function of a user-defined dual from the problem alone.

In min g + (q/2) βᵀKβ, the function is the derivative in β: f = qKβ + b, where b is what the constraints on Σβ add
to the Lagrangian's derivative.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.arrays import Floats
from convexlearn.canonicalization.box_layout import BoxLayout
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.canonicalization.canonicalize import Canonicalization
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.canonicalization.matrices import match_lazy_multiple
from convexlearn.cvxpy_internals import get_node_kind, iterate_nodes
from convexlearn.estimators.linearization import embed_solution
from convexlearn.estimators.task import Task
from convexlearn.pipeline.result import SolverResult
from convexlearn.problems.box_qp import Point
from convexlearn.problems.constants import Features, Gram
from convexlearn.problems.rewriting import freeze_atoms, substitute_nodes

#: The relative error within which one vector counts as a multiple of another.
_RATIO_TOLERANCE = 1e-9


def check_dual(task: Task) -> None:
    """Raise ValueError unless the dual applies the given K to its variables exactly once, in the objective."""
    canonical = task.canonicalize("dual")
    objective, constraints = canonical.problem.objective, canonical.problem.constraints
    uses = [use for node in (objective, *constraints) for use in _find_kernel_uses(node)]
    if len(uses) == 1 and isinstance(uses[0], Features) and uses[0].is_implicit:
        raise _build_error("a factor of K does not extend to new rows. Use cp.quad_form(beta, K)")
    grams = [use.gram if isinstance(use, Features) else use for use in uses]
    is_box_dual = canonical.box is not None and canonical.box.matrix is not None and canonical.is_transposed
    has_kernel_term = is_box_dual or any(map(_is_kernel_form, iterate_nodes(objective)))
    if not (has_kernel_term and len(grams) == 1 and grams[0] is task.instance.K):
        raise _build_error(
            "the given K must meet the variables exactly once, in a term of the objective that is a multiple of "
            "cp.quad_form(beta, K)"
        )


def embed_dual(task: Task, result: SolverResult) -> tuple[Canonicalization, BoxView, Point]:
    """Return a solved dual's view and point. A cone program is reduced to its kernel term and scalar constraints."""
    canonical, view, point = task.canonicalize("dual"), result.view, result.point
    if isinstance(view, ConicForm):
        canonical, view, point = _linearize_dual(view.problem)
    assert isinstance(view, BoxView)
    if not view.layout.intercepts and _is_sum_fixed(view.layout):
        raise _build_error(
            "several constraints fix Σβ together, so none has the intercept as its multiplier. Write "
            "cp.sum(beta) == 0 as a constraint of its own"
        )
    return canonical, view, point


def _is_sum_fixed(layout: BoxLayout) -> bool:
    """Return whether Σβ is a linear combination of the equalities."""
    is_coupled = layout.score_sums != 0
    row_scale = np.broadcast_to(layout.row_scale, is_coupled.shape)
    sums, columns = (
        layout.score_sums[is_coupled],
        (layout.problem.equalities / row_scale[:, None])[is_coupled],
    )
    return bool(columns.size and _find_ratio(sums, columns @ np.linalg.lstsq(columns, sums)[0]))


def compute_unit(task: Task, result: SolverResult, is_regression: bool) -> float:
    """Return the number by which the solved dual's function is divided.

    For a regression that is κ of the term κ yᵀβ, so that f is in the units of y. βᵀKβ is even in β, so for a
    classifier it is the sign that makes the sum of yβ positive, as the sum of α is.
    """
    y, (_, view, point) = task.instance.data["y"], embed_dual(task, result)
    if not is_regression:
        return 1.0 if y @ view.compute_coefficients(point.z) >= 0 else -1.0
    # Adding a constant to y adds κ Σβ times that constant to the objective.
    shift = float(np.abs(y).max()) or 1.0
    instance = replace(task.instance, data={**task.instance.data, "y": y + shift})
    shifted = replace(task, instance=instance).canonicalize("dual")
    layout = shifted.box
    if layout is None or isinstance(result.view, ConicForm):
        for (
            variable
        ) in shifted.problem.variables():  # The linear term is the same at any point of the domain.
            variable.project_and_assign(np.full(variable.shape, 1e-3))
        layout = _linearize_dual(shifted.problem)[1].layout
    if layout.stack.size != view.layout.stack.size:
        return 1.0
    unit = _find_ratio((view.layout.stack.linear - layout.stack.linear) / shift, view.layout.score_sums)
    return 1.0 if unit == 0 or math.isclose(unit, 1.0) else unit


def build_primal_bound(task: Task, view: BoxView, beta: Floats, intercept: float) -> cp.Problem:
    """Return a problem whose value is minus the primal objective of f = Kβ + intercept, in the dual's own units.

    It is the solved dual with the kernel term replaced by its tangent at β. A new variable `total` replaces Σβ in
    the constraints, and the intercept is the multiplier of Σβ = total. The variables are bounded by twice their
    optimal magnitude, which keeps the bound finite and valid.
    """
    problem, layout, total = task.canonicalize("dual").problem, view.layout, cp.Variable()
    (kernel_term,) = filter(_is_kernel_form, iterate_nodes(problem.objective))
    vector, multiple = cp.vec(kernel_term.args[0], order="C"), match_lazy_multiple(kernel_term.args[1])
    assert multiple is not None
    point = beta / layout.coefficient_scale
    gradient = multiple.factor * task.instance.K.matrix.dot(point)
    objective = substitute_nodes(
        problem.objective.expr, (kernel_term, 2 * gradient @ vector - gradient @ point)
    )
    cost, residual = (
        -objective if isinstance(problem.objective, cp.Maximize) else objective,
        cp.sum(vector) - total,
    )

    constraints = [cp.abs(variable) <= 2 * np.abs(variable.value).max() for variable in problem.variables()]
    if not layout.intercepts:
        constraints.append(total == 0)
    for constraint in problem.constraints:
        if ratio := _get_intercept_ratio(layout, constraint):
            kind = get_node_kind(constraint)
            excess = (-constraint.expr if kind == "at_least" else constraint.expr) - ratio * residual
            constraint = excess == 0 if kind == "equality" else excess <= 0
        constraints.append(constraint)
    return cp.Problem(cp.Minimize(cost + intercept * residual), constraints)


def _linearize_dual(problem: cp.Problem) -> tuple[Canonicalization, BoxView, Point]:
    scalar_constraints = [
        constraint
        for constraint in problem.constraints
        if get_node_kind(constraint) in ("equality", "at_most", "at_least")
        and _is_affine_scalar(constraint.expr)
    ]
    # An atom of Σβ would add to the intercept too. A constraint on each scalar argument shows whether there is one.
    probes = [
        argument == 0
        for node in iterate_nodes(problem.objective)
        if isinstance(node, cp.atoms.atom.Atom) and not node.is_atom_affine()
        for argument in node.args
        if _is_affine_scalar(argument) and argument.variables()
    ]
    linearized = cp.Problem(freeze_atoms(problem.objective, _is_kernel_form), scalar_constraints + probes)
    canonical, view, point = embed_solution(linearized, problem)
    if any(_get_intercept_ratio(view.layout, probe) for probe in probes):
        raise _build_error(
            "its objective is not linear in Σβ, which hides the intercept. Replace Σβ with a variable t, and add the "
            "constraint cp.sum(beta) == t"
        )
    return canonical, view, point


def _get_intercept_ratio(layout: BoxLayout, constraint: cp.Constraint) -> float:
    """Return the factor with which a constraint's multiplier enters the intercept, which may be 0."""
    if constraint.id == layout.weights_key or constraint.id not in layout.columns:
        return 0.0
    return layout.intercepts.get(layout.columns[constraint.id].start - layout.feature_count, 0.0)


def _is_affine_scalar(expression: cp.Expression) -> bool:
    return expression.size == 1 and expression.is_affine()


def _build_error(reason: str) -> ValueError:
    return ValueError(f"No decision function can be derived from this dual: {reason}.")


def _is_kernel_form(node: Any) -> bool:
    return (
        get_node_kind(node) == "quad_form"
        and bool(node.variables())
        and match_lazy_multiple(node.args[1]) is not None
    )


def _find_kernel_uses(node: Any) -> Iterator[Any]:
    """Yield the Gram or feature matrix once for each use with variables. diag(K) and Kv are constants."""
    if isinstance(node, Gram | Features):
        yield match_lazy_multiple(node).constant  # type: ignore[union-attr]
    elif not (isinstance(node, cp.Expression) and node.ndim < 2 and node.is_constant()):
        for argument in node.args:
            yield from _find_kernel_uses(argument)


def _find_ratio(vector: Floats, direction: Floats) -> float:
    """Return r with vector = r · direction, or 0 if there is none."""
    ratio = float(vector @ direction / (direction @ direction or 1.0))
    return (
        ratio if np.abs(vector - ratio * direction).max() <= _RATIO_TOLERANCE * np.abs(vector).max() else 0.0
    )
