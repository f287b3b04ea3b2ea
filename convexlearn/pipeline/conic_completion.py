"""Certifying the values and dual values that a CVXPY problem holds, whichever solver set them.

CVXPY stores no multiplier for a variable's attributes, no subgradient for a nonsmooth atom and no value for an
epigraph variable. Those hidden entries come from the last `ConicForm.store`, or else from Clarabel. The
certificate checks them too, so an inaccurate completion can fail a correct solution but cannot pass a wrong one.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexlearn.arrays import Mask
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.certificates.conic import certify_conic
from convexlearn.certificates.conic_bound import compute_dual_bound
from convexlearn.certificates.report import STATED_PROBLEM, KKTReport
from convexlearn.cvxpy_internals import flatten_values
from convexlearn.problems import cones
from convexlearn.problems.conic import ConicPoint, ConicProgram
from convexlearn.problems.conic_scales import ConicScales, compute_scales
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.backend import ConicBackend
from convexlearn.solvers.conic.refinement import compute_step_row_scales, iterate_conic_points

MAX_REFERENCE_POINTS = 14


class _StoredSolution(NamedTuple):
    """A point of the program, and the masks of the entries that the CVXPY problem holds."""

    point: ConicPoint
    is_stored_column: Mask
    is_stored_row: Mask


def certify_stored_solution(
    form: ConicForm, tol: float, free_names: Collection[str] = ()
) -> tuple[ConicPoint | None, KKTReport]:
    """Certify the values and dual values in `form.problem`, which is not modified.

    Returns the completed point of the program, or None if a value is missing, and its report. The gap is relative
    to the objective or, if the optimal value is zero, to the magnitude of the objective's terms. The dual values of
    the constraints in `free_names` are only an estimate, which may be replaced like a hidden entry.
    """
    try:
        stored = _read_solution(form)
    except ValueError as error:
        return None, KKTReport.from_unverifiable(str(error), tol, STATED_PROBLEM)
    results = []
    for point, optimum_is_zero in _iterate_completions(form, stored, tol, free_names):
        results.append((point, certify_conic(form, point, tol, optimum_is_zero)))
        if results[-1][1].ok:
            break
    point, report = min(results, key=lambda result: result[1].passing_tol)
    return point, replace(report, problem=STATED_PROBLEM)


def _require_values(problem: cp.Problem) -> None:
    for parameter in problem.parameters():
        if parameter.value is None:
            raise ValueError(f"The parameter {parameter.name()} has no value.")
    for variable in problem.variables():
        if flatten_values([variable]) is None:
            cause = f"was reported {problem.status}" if problem.status else "has not been solved"
            raise ValueError(f"The variable {variable.name()} has no value: the problem {cause}.")


def _read_solution(form: ConicForm) -> _StoredSolution:
    _require_values(form.problem)
    x, z = form.program.create_zero_point()
    is_stored_column, is_stored_row = np.zeros(len(x), dtype=bool), np.zeros(len(z), dtype=bool)
    for variable in form.problem.variables():
        entries, columns, signs = form.data.find_columns(variable)
        x[columns], is_stored_column[columns] = signs * flatten_values([variable])[entries], True
    for name, constraint, rows in form.stated:
        if (dual_values := flatten_values(constraint.dual_variables)) is None:
            raise ValueError(f"The constraint {name!r} has no dual value.")
        z[rows], is_stored_row[rows] = dual_values @ form.data.build_multiplier_map(constraint), True
    if not np.isfinite(np.r_[x, z]).all():
        raise ValueError("The values or dual values contain NaN or infinity.")
    return _StoredSolution(ConicPoint(x, z), is_stored_column, is_stored_row)


def _iterate_completions(
    form: ConicForm, stored: _StoredSolution, tol: float, free_names: Collection[str]
) -> Iterator[tuple[ConicPoint, bool]]:
    """Yield the stored point with its hidden entries filled in, each time with whether the optimal value is zero."""
    program, ((x, z), is_stored_column, is_stored_row) = form.program, stored

    def fill_hidden_entries(source: ConicPoint) -> ConicPoint:
        return ConicPoint(np.where(is_stored_column, x, source.x), np.where(is_stored_row, z, source.z))

    previous = form.data.get_stored_point()
    if is_stored_column.all() and is_stored_row.all():
        yield stored.point, False
    elif previous is not None and tuple(map(len, previous)) == (len(x), len(z)):
        yield fill_hidden_entries(ConicPoint(*previous)), False
    backend = ConicBackend(cp.CLARABEL, None, Budget())
    reference, optimum_is_zero = _solve_reference(program, backend, tol)
    point = fill_hidden_entries(reference)
    if not is_stored_column.all():
        scales = compute_scales(program, point, program.evaluate_objective(point.x), optimum_is_zero)
        point = _tighten_epigraphs(program, stored._replace(point=point), scales, backend)
    yield point, optimum_is_zero
    if not point.z[is_stored_row].all():
        # A stored multiplier that is exactly zero needs exact zeros on the atoms of its constraint too.
        scales = compute_scales(program, point, program.evaluate_objective(point.x), optimum_is_zero)
        is_negligible = program.sum_per_cone(np.abs(point.z)) * scales.rows <= tol * scales.objective
        yield point._replace(z=np.where(is_negligible & ~is_stored_row, 0.0, point.z)), optimum_is_zero
    for name, _, rows in form.stated:
        is_stored_row[rows] = name not in free_names
    if not is_stored_row.all():
        scales = compute_scales(program, point, program.evaluate_objective(point.x), optimum_is_zero)
        yield _fit_hidden_multipliers(program, stored._replace(point=point), scales, backend), optimum_is_zero


def _solve_reference(program: ConicProgram, backend: ConicBackend, tol: float) -> tuple[ConicPoint, bool]:
    """Return an accurate solution, and whether the optimal value is zero."""
    best, best_gap, previous_value = program.create_zero_point(), np.inf, np.inf
    for point in islice(filter(None, iterate_conic_points(program, backend)), MAX_REFERENCE_POINTS):
        value, point = program.evaluate_objective(point.x), point._replace(z=program.repair_dual(point.z))
        scales = compute_scales(program, point, value)
        gap = compute_dual_bound(program, point, value, scales, tol).gap / scales.objective
        if gap <= tol and scales.objective_is_zero:
            return point, True
        if gap <= max(best_gap, tol / 100):
            is_converged = (
                gap <= tol and point.x is not best.x and abs(value - previous_value) <= tol * abs(value)
            )
            best, best_gap, previous_value = point, gap, value
            if is_converged:
                break
    return best, False


def _tighten_epigraphs(
    program: ConicProgram, stored: _StoredSolution, scales: ConicScales, backend: ConicBackend
) -> ConicPoint:
    """Fix the stored variables, and move each epigraph variable to the value of its atom."""
    point, is_stored_column, is_stored_row = stored
    columns = np.flatnonzero(~is_stored_column)
    # Each stored constraint is penalized instead of enforced, so that its atoms are tight even if it is inactive.
    penalties = is_stored_row * (np.abs(point.z) + scales.objective / scales.rows)
    gradient = program.compute_dual_residual(ConicPoint(point.x, penalties))
    A = program.A[:, columns]
    is_kept = ~is_stored_row & (program.sum_per_cone(abs(A).sum(axis=1)) > 0)
    slack, batches = program.compute_slack(point.x)[is_kept], program.select_rows(is_kept).cones
    epigraphs = ConicProgram(program.P[columns][:, columns], gradient[columns], A[is_kept], slack, batches)
    row_scales = compute_step_row_scales(program, point, scales.objective, scales.rows)[is_kept]
    step = backend.solve_rescaled(epigraphs, 0.0 * columns, scales.objective, row_scales, orthogonalize=False)
    x = point.x.copy()
    x[columns] += 0.0 if step is None else step.x
    return ConicPoint(x, point.z)


def _fit_hidden_multipliers(
    program: ConicProgram, stored: _StoredSolution, scales: ConicScales, backend: ConicBackend
) -> ConicPoint:
    """Return the point with the hidden multipliers that minimize the gap, given x and the stored multipliers.

    They are the multipliers of: minimize the linearized Lagrangian over steps no longer than each variable's scale.
    """
    (x, z), is_hidden, n = stored.point, ~stored.is_stored_row, len(program.c)
    box = sparse.diags_array(0.5 / scales.columns)
    linearized = ConicProgram(
        0 * program.P,
        program.compute_dual_residual(ConicPoint(x, program.repair_dual(z) * stored.is_stored_row)),
        sparse.vstack([program.A[is_hidden], box, -box], format="csr"),
        np.r_[program.repair(program.compute_slack(x))[is_hidden], np.ones(2 * n)],
        (
            *program.select_rows(is_hidden).cones,
            cones.NonNegative(is_hidden.sum() + np.arange(2 * n)[:, None]),
        ),
    )
    row_scales = compute_step_row_scales(program, stored.point, scales.objective, scales.rows)
    row_scales = np.r_[row_scales[is_hidden], np.ones(2 * n)]
    step = backend.solve_rescaled(linearized, np.zeros(n), scales.objective, row_scales, orthogonalize=True)
    z = z.copy()
    if step is not None:
        z[is_hidden] = step.z[: is_hidden.sum()]
    return ConicPoint(x, z)
