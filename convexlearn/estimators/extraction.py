"""Read w, b, the support vectors and their roles from a task's result."""

import math
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import lstsq

from convexlearn.arrays import Floats, Mask
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.canonicalization.canonicalize import Canonicalization
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.canonicalization.model import LinearFunction
from convexlearn.certificates.report import KKTReport
from convexlearn.estimators.custom_dual import compute_unit, embed_dual
from convexlearn.estimators.linearization import center_intercept, linearize_primal
from convexlearn.estimators.solution import ROLES, LinearSolution, Role, Solution
from convexlearn.estimators.task import Task
from convexlearn.formulations.modified import ModifiedFormulation
from convexlearn.kernels.definiteness import check_support_convexity
from convexlearn.pipeline.extraction import (
    classify_rows,
    compute_intercept_range,
    compute_squared_norm,
    remove_common_parts,
)
from convexlearn.pipeline.result import SolverResult, View
from convexlearn.pipeline.storage import complete_point
from convexlearn.problems.box_qp import Point

_ON_MARGIN, _AT_BOUND, _OFF_MARGIN = map(ROLES.index, (Role.ON_MARGIN, Role.AT_BOUND, Role.OFF_MARGIN))


def extract_linear_solution(
    task: Task, form: str, result: SolverResult, iteration_count: int
) -> LinearSolution:
    """Return the solution of a model that keeps nothing about single rows."""
    view, formulation = result.view, task.instance.formulation
    if isinstance(view, ConicForm):
        w, b = (view.problem.var_dict[name].value + 0.0 for name in ("w", "b"))
        function = LinearFunction(w, np.squeeze(b)[()])
    else:
        function = view.get_function(result.point)
    if (
        np.ndim(function.intercept)
        and isinstance(formulation, ModifiedFormulation)
        and not formulation.restricts_intercept
    ):
        # Adding a number to every class's intercept changes nothing, so they are made to sum to zero.
        function = function._replace(intercept=function.intercept - function.get_intercept().mean())
    return LinearSolution.from_function(
        function, **_get_common_fields(task, form, result, iteration_count), **result.diagnostics
    )


def extract_solution(task: Task, form: str, result: SolverResult, iteration_count: int) -> Solution:
    """Return the solution of a kernel machine. A cone program's is read from its linearization."""
    if not isinstance(result.view, ConicForm):
        assert isinstance(result.view, BoxView)
        fields = _get_common_fields(task, form, result, iteration_count)
        return build_solution(task, form, task.canonicalize(form), result.view, result.point, **fields)
    result, is_intercept_free = center_intercept(task, result)
    canonical, view, point = linearize_primal(task)
    solution = build_solution(
        task, form, canonical, view, point, **_get_common_fields(task, form, result, iteration_count)
    )
    beta = np.bincount(task.rows.searchsorted(solution.support), solution.dual_coef, len(task.rows))
    shift = check_support_convexity(task.instance.K.matrix, beta, solution.kkt.primal_objective)
    solution = replace(solution, kkt=replace(solution.kkt, diagonal_shift=shift))
    return solution if is_intercept_free else replace(solution, intercept_interval=(solution.intercept,) * 2)


def build_solution(
    task: Task,
    form: str,
    canonical: Canonicalization,
    view: BoxView,
    point: Point,
    unit: float = 1.0,
    /,
    **fields: Any,
) -> Solution:
    """Return the solution at a point of a view, with its decision function divided by `unit`."""
    assert canonical.inverse is not None and view.layout.matrix is not None
    formulation, keys, is_loss = (
        task.instance.formulation,
        task.find_keys(form),
        find_loss_variables(task, form, view),
    )
    function, squared_norm = view.get_function(point), compute_squared_norm(view, point)
    fall, rise = compute_intercept_range(view, point)
    states_point = point._replace(z=remove_common_parts(view, point.z, is_loss))
    is_used, is_inside, is_curved, slacks = classify_rows(view, point, states_point.z, is_loss)
    scalar_names = [
        name for name in formulation.primal_variables.values() if name in keys and name not in ("w", "b")
    ]
    dual_names = (
        list(formulation.multipliers)
        if form == "primal"
        else [v.name() for v in canonical.stated.variables()]
    )
    names = [*scalar_names, *dual_names]
    values = canonical.inverse.get_values(view.to_canonical(states_point), (keys[name] for name in names))
    levels = {name: float(values[keys[name]][0]) for name in scalar_names}
    if formulation.unit is not None:
        unit = max(levels[formulation.unit], 0.0) or 1.0  # An unfinished solution may have no positive one.
    beta, w = function.coefficients, function.w
    assert beta is not None
    if view.layout.matrix.is_implicit and (
        view.layout.is_stacked or (form == "primal" and canonical is not task.canonicalize(form))
    ):
        beta, w = _fit_coefficients(view.layout.matrix.get_features(), beta, function.w), None
    support, intercept = np.flatnonzero(is_used | (beta != 0)), float(function.get_intercept()) / unit
    roles = np.where(is_inside, np.where(is_curved, _OFF_MARGIN, _ON_MARGIN), _AT_BOUND) * is_used
    fall, rise = (fall, rise) if unit > 0 else (rise, fall)
    return Solution(
        support=task.rows[support],
        dual_coef=beta[support] / unit,
        stored_w=None if w is None else w / unit + 0.0,
        squared_norm=squared_norm / unit**2,
        intercept=intercept,
        intercept_interval=(intercept - fall / abs(unit), intercept + rise / abs(unit)),
        support_multipliers={
            name: values[keys[name]][support] for name in dual_names if len(values[keys[name]]) == len(beta)
        },
        support_slacks=slacks[support] / abs(unit),
        support_roles=roles[support].astype(np.int8),
        stored_center=function.center,
        centred_intercept=function.intercept / unit,
        levels=levels,
        **fields,
    )


def extract_custom_solution(
    task: Task, result: SolverResult, iteration_count: int, is_regression: bool
) -> Solution:
    """Return the solution of a dual that the user wrote. A general solver's lists every row as a support vector."""
    (canonical, view, point), is_conic = embed_dual(task, result), isinstance(result.view, ConicForm)
    fields = _get_common_fields(task, "dual", result, iteration_count) | {
        "kkt": report_custom_dual(task, result)
    }
    unit = compute_unit(task, result, is_regression)
    solution = build_solution(task, "dual", canonical, view, point, unit, **fields)
    if not is_conic:
        return solution
    count, variables = len(task.rows), task.canonicalize("dual").problem.variables()
    return replace(
        solution,
        support=task.rows,
        dual_coef=np.bincount(task.rows.searchsorted(solution.support), solution.dual_coef, count),
        intercept_interval=(solution.intercept,) * 2,
        support_multipliers={
            variable.name(): variable.value.ravel() for variable in variables if variable.size == count
        },
        support_slacks=np.full(count, np.nan),
        support_roles=np.full(count, _OFF_MARGIN, np.int8),
    )


def report_custom_dual(task: Task, result: SolverResult) -> KKTReport:
    """Return a dual's report. A cone program's certificate calls the problem that it is given the primal."""
    report = label_report(task, "dual", result.view, result.report)
    if not isinstance(result.view, ConicForm):
        return report
    return replace(
        report,
        primal_objective=-result.view.sign * report.dual_objective,
        dual_objective=-result.view.sign * report.primal_objective,
        primal_feasibility=report.dual_feasibility,
        dual_feasibility=report.primal_feasibility,
    )


def find_loss_variables(task: Task, form: str, view: BoxView) -> Mask:
    """Return a mask of the dual variables that belong to the learner's own loss."""
    formulation, stack = task.instance.formulation, view.layout.stack
    is_loss = view.layout.data_scale != 0
    if not isinstance(formulation, ModifiedFormulation):
        return is_loss
    keys = [task.find_keys(form)[name] for name in formulation.multipliers] or [stack.blocks[0].key]
    return is_loss & stack.gather([block.key in keys for block in stack.blocks], bool)


def label_report(task: Task, form: str, view: View, report: KKTReport) -> KKTReport:
    """Return a view's report with the learner's title, and with its worst rows numbered as the caller's."""
    canonical, formulation, worst_rows = task.canonicalize(form), task.instance.formulation, []
    for worst in report.worst_rows:
        if not isinstance(view, ConicForm):
            key, entry = view.locate(worst.row)
            worst = worst._replace(
                row=entry, constraint="" if formulation.is_template else canonical.get_name(key)
            )
        is_by_row = worst.constraint not in (
            *getattr(formulation, "additions", ()),
            "variable w",
            "variable b",
        )
        worst_rows.append(
            worst._replace(row=int(task.rows[worst.row]))
            if is_by_row and worst.row < len(task.rows)
            else worst
        )
    return replace(report, worst_rows=tuple(worst_rows), problem=formulation.title)


def _get_common_fields(task: Task, form: str, result: SolverResult, iteration_count: int) -> dict[str, Any]:
    return {
        "n_rows": task.n_rows,
        "kkt": label_report(task, form, result.view, result.report),
        "form": form,
        "solver": result.solver,
        "n_iter": max(iteration_count, 1),
        "raw_gap": result.raw_gap,
        "shadow_prices": _get_shadow_prices(task, result),
    }


def _get_shadow_prices(task: Task, result: SolverResult) -> dict[str, Any]:
    if not (additions := getattr(task.instance.formulation, "additions", ())):
        return {}
    canonical, view = task.canonicalize("primal"), result.view
    added: list[cp.Constraint] = [c for c in canonical.problem.constraints if c.label in additions]
    if isinstance(view, ConicForm) or canonical.inverse is None:
        multipliers = [constraint.dual_variables[0].value for constraint in added]
    else:
        point = view.to_canonical(complete_point(view, result.point, result.report.tol))
        values = canonical.inverse.get_values(point, (constraint.id for constraint in added))
        multipliers = [values[constraint.id].reshape(constraint.shape) for constraint in added]
    return {name: [] for name in additions} | group_shadow_prices(added, multipliers)


def group_shadow_prices(constraints: list[cp.Constraint], multipliers: list[Any]) -> dict[str, Any]:
    """Return the prices by label. An equality is relaxed to either side, so its price is its absolute multiplier."""
    prices: dict[Any, Any] = {}
    for constraint, multiplier in zip(constraints, multipliers, strict=True):
        prices.setdefault(constraint.label, []).append(
            np.abs(multiplier) if np.ndim(multiplier) else abs(float(multiplier))
        )
    return {name: group[0] if len(group) == 1 else group for name, group in prices.items()}


def _fit_coefficients(features: Any, beta: Floats, w: Floats | None) -> Floats:
    """Return coefficients with Φᵀβ = w: a multiple of the rows' own, plus what other terms in w add."""
    assert w is not None
    implied = features.multiply_transpose(beta)
    factor = implied @ w / (implied @ implied) if implied.any() else 0.0
    missing = w - factor * implied
    if math.sqrt(missing @ missing) <= 1e-10 * math.sqrt(w @ w):
        return factor * beta
    return factor * beta + lstsq(features.values.T, missing, lapack_driver="gelsy")[0]
