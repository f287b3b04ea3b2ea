"""The certificates of a cone program: of an optimum, of infeasibility and of unboundedness."""

from typing import Protocol

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.certificates.conic_bound import compute_dual_bound
from convexlearn.certificates.report import WORST_ROWS_KEPT, KKTReport, RowViolation
from convexlearn.problems.conic import ConicPoint, ConicProgram
from convexlearn.problems.conic_scales import compute_scales

#: A ray must be exact for a matrix whose entries differ from those of A by at most this relative amount.
RAY_ROUNDING = 1e-14
#: The objective of a ray must be negative by this fraction of its terms.
RAY_MARGIN = 1e-12
#: A cone that is violated by this fraction of its terms says nothing about the scales of its variables.
GROSS_VIOLATION = 0.1


class StatedProgram(Protocol):
    """The part of a `ConicForm` that the certificate reads."""

    program: ConicProgram
    sign: int

    def evaluate_expressions(self, x: Floats) -> tuple[float, Floats]: ...
    def locate_row(self, row: int) -> tuple[int, str]: ...
    def locate_column(self, column: int) -> tuple[int, str]: ...


@np.errstate(over="ignore", invalid="ignore")  # A diverged point gets infinite or NaN residuals, and fails.
def certify_conic(
    form: StatedProgram, point: ConicPoint, tol: float, optimum_is_zero: bool = False
) -> KKTReport:
    """Certify a point. The variables of the CVXPY problem must hold its values, as after `form.store(point)`.

    The gap is that of `compute_dual_bound`, plus the cost of moving the slack into its cones. Each residual is
    relative to the terms that it sums, or to the magnitude at which it would affect the objective.
    """
    program, x = form.program, point.x
    value, slack = form.evaluate_expressions(x)
    if not all(np.isfinite(values).all() for values in (value, slack, *point)):
        return KKTReport.from_unverifiable(
            "The point is not finite, or lies outside the domain of an atom.", tol
        )
    repaired = ConicPoint(x, program.repair_dual(point.z))
    scales = compute_scales(
        program, repaired._replace(x=_zero_infeasible_entries(program, x)), value, optimum_is_zero
    )
    bound = compute_dual_bound(program, repaired, value, scales, tol)
    residual, terms = np.abs(program.compute_dual_residual(repaired)), program.sum_dual_terms(repaired)
    feasible_slack = program.repair(slack)
    violations = np.abs(feasible_slack - slack)
    row_costs = _compute_row_costs(program, terms, np.maximum(np.abs(repaired.z), np.abs(bound.z)))
    gap = bound.gap + float(row_costs @ violations)

    # The program's own slack differs from `slack` where an epigraph variable exceeds its atom.
    paired = program.repair(program.compute_slack(x)) @ repaired.z + value - program.evaluate_objective(x)
    paired = max(float(paired), 0.0)
    is_cone_start = program.cone_starts == np.arange(len(slack))
    products = np.abs(program.sum_per_cone(feasible_slack * repaired.z)) * is_cone_start
    # A column with tiny terms is excused only as far as correcting the multipliers leaves the gap unchanged.
    stationarity = np.fmax(
        residual / np.maximum(terms, scales.objective / scales.columns),
        np.minimum(residual / terms, (bound.gap - paired) / scales.objective),
    )
    residuals = {
        "stationarity": stationarity,
        "primal_feasibility": violations / scales.rows,
        "dual_feasibility": np.abs(repaired.z - point.z)
        / np.maximum(row_costs, scales.objective / scales.rows),
        "complementarity": np.minimum(products, paired) / scales.objective,
    }
    maxima = {condition: float(values.max(initial=0)) for condition, values in residuals.items()}
    return KKTReport(
        # An infeasible point bounds nothing.
        primal_objective=form.sign * (value if maxima["primal_feasibility"] <= tol else np.inf),
        dual_objective=form.sign * (value - gap if bound.is_dual_feasible else -np.inf),
        relative_gap=gap / scales.objective,
        stationarity=maxima["stationarity"],
        primal_feasibility=maxima["primal_feasibility"],
        dual_feasibility=maxima["dual_feasibility"],
        complementarity=maxima["complementarity"],
        tol=tol,
        worst_rows=_find_worst_rows(form, residuals, tol),
    )


def _zero_infeasible_entries(program: ConicProgram, x: Floats) -> Floats:
    """Zero the variables of each grossly violated cone, so that a diverged point cannot inflate its own scales."""
    slack, terms = program.compute_slack(x), np.abs(program.b) + program.abs_A @ np.abs(x)
    violations = program.sum_per_cone(np.abs(program.repair(slack) - slack))
    is_violated = violations > GROSS_VIOLATION * program.sum_per_cone(terms)
    return np.where(program.abs_A.T @ is_violated > 0, 0.0, x)


def _compute_row_costs(program: ConicProgram, dual_terms: Floats, multipliers: Floats) -> Floats:
    """Return the cost per unit of violation of each row: that of its cheapest variable, or its multiplier if larger.

    The multiplier alone is not enough, because it is zero for a row that the solver treated as inactive.
    """
    A, costs = program.abs_entries, np.full(len(multipliers), np.inf)
    np.minimum.at(costs, A.row, dual_terms[A.col] / A.data)
    return np.maximum(np.where(np.isfinite(costs), costs, 0.0), multipliers)


def _find_worst_rows(
    form: StatedProgram, residuals: dict[str, Floats], tol: float
) -> tuple[RowViolation, ...]:
    candidates = [
        (float(values[index]), condition, int(index))
        for condition, values in residuals.items()
        for index in np.argsort(-values)[:WORST_ROWS_KEPT]
        if values[index] > tol / len(values)
    ]
    violations = []
    for residual, condition, index in sorted(candidates, reverse=True)[:WORST_ROWS_KEPT]:
        row, name = (form.locate_column if condition == "stationarity" else form.locate_row)(index)
        violations.append(RowViolation(row, condition, residual, name))
    return tuple(violations)


def is_farkas_certificate(program: ConicProgram, z: Floats) -> bool:
    """Whether z, once in the dual cone, has Aᵀz = 0 and bᵀz < 0, so that the program is infeasible."""
    z = program.repair_dual(z)
    is_balanced = np.abs(program.A.T @ z) <= RAY_ROUNDING * (program.abs_A.T @ np.abs(z))
    return bool(is_balanced.all() and program.b @ z < -RAY_MARGIN * (np.abs(program.b) @ np.abs(z)))


def is_descent_ray(program: ConicProgram, ray: Floats) -> bool:
    """Whether d = `ray` has Pd = 0, −Ad in the cone and cᵀd < 0, so that a feasible program is unbounded."""
    magnitudes, slack = np.abs(ray), -(program.A @ ray)
    allowances = RAY_ROUNDING * program.sum_per_cone(program.abs_A @ magnitudes)
    is_in_cone = np.abs(program.repair(slack) - slack) <= allowances
    is_linear = np.abs(program.P @ ray) <= RAY_ROUNDING * (abs(program.P) @ magnitudes)
    is_descending = program.c @ ray < -RAY_MARGIN * (np.abs(program.c) @ magnitudes)
    return bool(is_in_cone.all() and is_linear.all() and is_descending)
