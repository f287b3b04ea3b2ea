"""Polishing a cone program's solution: Newton's method on the KKT conditions of the active constraints.

A cone is INACTIVE (z = 0), at its APEX (s = 0), or on its smooth BOUNDARY g(s) = 0, where z = λ∇g(s). Given those
states, the KKT conditions are smooth equations. A state that their solution contradicts is revised.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from convexlearn.arrays import Floats, Indices
from convexlearn.problems import cones
from convexlearn.problems.conic import ConicPoint, ConicProgram
from convexlearn.problems.conic_scales import compute_scales
from convexlearn.solvers.budget import Budget

INACTIVE, BOUNDARY, APEX = range(3)
MAX_ACTIVE_SETS, MAX_NEWTON_STEPS = 5, 10
#: Both are in units in which every term is of order one.
ROUNDING_THRESHOLD, PROXIMAL_WEIGHT = 1e-14, 1e-13


class _BoundaryFunction(NamedTuple):
    """For each cone of a batch: g, which is non-negative inside the cone, ∇g and −∇²g."""

    value: Floats
    gradient: Floats
    negative_hessian: Floats


def _evaluate_second_order_boundary(s: Floats) -> _BoundaryFunction:
    norms = np.linalg.norm(s[:, 1:], axis=1)
    directions = s / norms[:, None]
    directions[:, 0] = 0
    projections = np.diag(np.arange(s.shape[1]) > 0) - directions[:, :, None] * directions[:, None]
    gradient = np.column_stack([np.ones(len(s)), -directions[:, 1:]])
    return _BoundaryFunction(s[:, 0] - norms, gradient, projections / norms[:, None, None])


def _evaluate_exponential_boundary(s: Floats) -> _BoundaryFunction:
    x, y, z = s.T
    ratio, ones = x / y, np.ones(len(s))
    power, directions = np.exp(ratio), np.column_stack([ones, -ratio, 0 * ones])
    gradient = np.column_stack([-power, power * (ratio - 1), ones])
    outer_products = directions[:, :, None] * directions[:, None]
    return _BoundaryFunction(z - y * power, gradient, (power / y)[:, None, None] * outer_products)


#: For each cone with a smooth boundary: its boundary function, and the index of the entry of z that equals λ.
_BOUNDARIES: dict[type, tuple[Callable[[Floats], _BoundaryFunction], int]] = {
    cones.SecondOrder: (_evaluate_second_order_boundary, 0),
    cones.Exponential: (_evaluate_exponential_boundary, 2),
}


@np.errstate(all="ignore")  # Newton's method may diverge on a wrong active set, and then the result is None.
def polish_conic(program: ConicProgram, point: ConicPoint, budget: Budget) -> ConicPoint | None:
    """Return a point near `point` with zero inactive multipliers and exact active bounds, or None."""
    if any(isinstance(batch, cones.Power | cones.Semidefinite) for batch in program.cones):
        return None
    scales = compute_scales(program, point, program.evaluate_objective(point.x))
    column_scales, row_scales = (2 ** np.round(np.log2(scale)) for scale in (scales.columns, scales.rows))
    scaling = sparse.diags_array(column_scales)
    scaled = replace(
        program,
        P=scaling @ program.P @ scaling / scales.objective,
        c=column_scales * program.c / scales.objective,
        A=sparse.csr_array(sparse.diags_array(1 / row_scales) @ program.A @ scaling),
        b=program.b / row_scales,
    )
    start = ConicPoint(point.x / column_scales, point.z * row_scales / scales.objective)
    states = _classify_cones(scaled, start)
    for _ in range(MAX_ACTIVE_SETS):
        if (solution := _run_newton(scaled, start, states, budget)) is None:
            return None
        revised_states = _classify_cones(scaled, solution, states)
        if all(map(np.array_equal, states, revised_states, strict=True)):
            x = np.where(np.abs(solution.x) > ROUNDING_THRESHOLD, solution.x, 0.0) * column_scales
            return ConicPoint(_snap_to_bounds(program, x, states), solution.z * scales.objective / row_scales)
        states = revised_states
    return None


def _compute_multiplier_weights(program: ConicProgram, point: ConicPoint) -> Floats:
    """Weight up a multiplier that is small relative to the objective but balances a small cost."""
    A, terms = program.abs_entries, np.where(program.c != 0, program.sum_dual_terms(point), np.inf)
    weights = np.ones(len(program.b))
    np.maximum.at(weights, program.cone_starts[A.row], A.data / terms[A.col])
    return weights[program.cone_starts]


def _classify_cones(
    program: ConicProgram, point: ConicPoint, previous_states: list[Indices] | None = None
) -> list[Indices]:
    """Return each cone's state, estimated from an interior point or revised from the solution for `previous_states`."""
    slack, states = program.compute_slack(point.x), []
    weights = _compute_multiplier_weights(program, point) if previous_states is None else 1.0
    for index, batch in enumerate(program.cones):
        s, z = slack[batch.rows], (point.z * weights)[batch.rows]
        if isinstance(batch, cones.Zero):
            states.append(np.full(len(s), APEX))
            continue
        if isinstance(batch, cones.Exponential):
            s_margin, z_margin = _evaluate_exponential_boundary(s).value, z[:, 2]
            state = np.where(z_margin > s_margin, BOUNDARY, INACTIVE)
        else:
            s_tail, z_tail = (np.linalg.norm(part[:, 1:], axis=1) for part in (s, z))
            s_margin, z_margin = s[:, 0] - s_tail, z[:, 0] - z_tail
            conditions = [z_margin > s[:, 0] + s_tail, s_margin >= z[:, 0] + z_tail]
            state = np.select(conditions, [APEX, INACTIVE], BOUNDARY)
        if previous_states is not None:
            previous = previous_states[index]
            conditions = [
                z[:, _BOUNDARIES.get(type(batch), (None, 0))[1]] < 0,
                (previous == INACTIVE) & (s_margin < -ROUNDING_THRESHOLD),
                (previous == APEX) & (z_margin < 0),
            ]
            state = np.select(
                conditions, [INACTIVE, BOUNDARY if s.shape[1] > 1 else APEX, BOUNDARY], previous
            )
            if isinstance(batch, cones.SecondOrder):
                state[(previous == BOUNDARY) & (s[:, 0] <= ROUNDING_THRESHOLD)] = APEX
        states.append(state)
    return states


def _run_newton(
    program: ConicProgram, start: ConicPoint, states: list[Indices], budget: Budget
) -> ConicPoint | None:
    pairs, A, x = list(zip(program.cones, states, strict=True)), program.A, start.x
    apex_rows = np.concatenate([np.arange(0), *(batch.rows[state == APEX].ravel() for batch, state in pairs)])
    boundaries = [
        (batch.rows[state == BOUNDARY], *_BOUNDARIES[type(batch)])
        for batch, state in pairs
        if BOUNDARY in state
    ]
    multipliers = start.z[np.concatenate([apex_rows, *(rows[:, index] for rows, _, index in boundaries)])]
    previous_error = np.inf
    for step_count in range(MAX_NEWTON_STEPS + 1):
        values, gradients, hessian = _linearize_constraints(
            program.compute_slack(x), apex_rows, boundaries, multipliers
        )
        point, jacobian = ConicPoint(x, multipliers @ gradients), gradients @ A
        residual = np.concatenate([-program.compute_dual_residual(point), values])
        if not (np.isfinite(residual).all() and np.isfinite(hessian.data).all()) or budget.exhausted:
            return None
        error = np.abs(residual).max()
        has_stalled = step_count > 1 and error >= previous_error * (
            0.1 if error < ROUNDING_THRESHOLD else 0.9
        )
        if has_stalled or step_count == MAX_NEWTON_STEPS:
            break
        system = sparse.block_array([[program.P + A.T @ hessian @ A, jacobian.T], [jacobian, None]])
        step = _solve_kkt_system(system, residual, len(x))
        x, multipliers, previous_error = x + step[: len(x)], multipliers + step[len(x) :], error
    return point


def _linearize_constraints(
    slack: Floats, apex_rows: Indices, boundaries: list[Any], multipliers: Floats
) -> tuple[Floats, Any, Any]:
    """Return the values of the active constraints, their gradients in s, and −Σλ∇²g."""
    m, start = len(slack), len(apex_rows)
    values, gradients = [slack[apex_rows]], [sparse.eye_array(m, format="csr")[apex_rows]]
    hessian = sparse.csr_array((m, m))
    for rows, evaluate_boundary, _ in boundaries:
        boundary, (cone_count, dimension) = evaluate_boundary(slack[rows]), rows.shape
        values.append(boundary.value)
        indices = (np.repeat(np.arange(cone_count), dimension), rows.ravel())
        gradients.append(sparse.csr_array((boundary.gradient.ravel(), indices), shape=(cone_count, m)))
        entries = np.abs(multipliers[start : start + cone_count, None, None]) * boundary.negative_hessian
        indices = (np.repeat(rows, dimension, axis=1).ravel(), np.tile(rows, dimension).ravel())
        hessian += sparse.csr_array((entries.ravel(), indices), shape=(m, m))
        start += cone_count
    return np.concatenate(values), sparse.vstack(gradients, format="csr"), hessian


def _solve_kkt_system(system: Any, residual: Floats, variable_count: int) -> Floats:
    """Equilibrate, and add proximal terms, since duplicate rows and columns make the system singular."""
    system, scales = sparse.coo_array(system), np.ones(len(residual))
    for _ in range(4):
        maxima = np.zeros(len(scales))
        np.maximum.at(maxima, system.row, np.abs(system.data) * scales[system.row] * scales[system.col])
        scales /= np.sqrt(np.where(maxima > 0, maxima, 1.0))
    system.data = system.data * scales[system.row] * scales[system.col]
    proximal = sparse.diags_array(PROXIMAL_WEIGHT * np.where(np.arange(len(scales)) < variable_count, 1, -1))
    try:
        return scales * splu(sparse.csc_array(system + proximal)).solve(scales * residual)
    except RuntimeError, MemoryError:  # The system is still singular, or its factors do not fit in memory.
        return np.full(len(scales), np.nan)


def _snap_to_bounds(program: ConicProgram, x: Floats, states: list[Indices]) -> Floats:
    """Set each variable that is the only one in an active row exactly to that row's bound."""
    entries = program.abs_entries
    for batch, state in zip(program.cones, states, strict=True):
        rows = batch.rows[state == APEX].ravel()
        is_bound = np.isin(entries.row, rows[np.diff(program.abs_A.indptr)[rows] == 1])
        if is_bound.any():
            row, column = entries.row[is_bound], entries.col[is_bound]
            x[column] = program.b[row] / program.A[row, column] + 0.0
    return x
