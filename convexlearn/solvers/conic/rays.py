"""The search for rays that prove a cone program infeasible or unbounded. `certificates` verifies them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from convexlearn.arrays import Floats, Mask
from convexlearn.linalg.least_norm import solve_least_norm
from convexlearn.problems import cones
from convexlearn.problems.conic import ConicPoint, ConicProgram
from convexlearn.problems.conic_scales import compute_scales
from convexlearn.solvers.conic.backend import ConicBackend

#: An exact ray needs exact zeros. Entries below each of these fractions of the largest are zeroed in turn.
TRUNCATION_THRESHOLDS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10, 0.0)
FEASIBILITY_TOLERANCE = 1e-9
PRESOLVE_ROUNDS = 6


def iterate_farkas_candidates(program: ConicProgram, backend: ConicBackend) -> Iterator[tuple[Floats, bool]]:
    """Yield unverified Farkas multipliers, each with whether a feasible point was found."""
    program, is_kept = _keep_exponential_domains(program, _find_restrictive_rows(program))
    reduced = replace(program.select_rows(is_kept), P=0 * program.P, c=0 * program.c, offset=0.0)
    if not reduced.b.any():
        yield np.zeros(len(is_kept)), True
        return
    for row_scales in _iterate_row_scales(reduced):
        estimates, is_feasible = _minimize_violation(reduced, row_scales, backend)
        for estimate in estimates + _compute_equality_residuals(reduced, row_scales):
            for truncated in _iterate_truncations(estimate, row_scales):
                z = np.zeros(len(is_kept))
                z[is_kept] = _project_onto_null_space(reduced.A.T, truncated)
                yield z, is_feasible


def iterate_ray_candidates(program: ConicProgram, backend: ConicBackend) -> Iterator[Floats]:
    """Yield unverified directions along which the objective decreases without bound."""
    m, n = program.A.shape
    scales = compute_scales(program, program.create_zero_point(), 0.0, optimum_is_zero=True)
    quadratic_rows = program.P[np.flatnonzero(program.P.diagonal())]
    box = sparse.diags_array(1 / scales.columns)
    A = sparse.vstack([program.A, box, -box, quadratic_rows], format="csr")
    new_rows = np.arange(m, A.shape[0])[:, None]
    batches = (*program.cones, cones.NonNegative(new_rows[: 2 * n]), cones.Zero(new_rows[2 * n :]))
    b = np.r_[np.zeros(m), np.ones(2 * n), np.zeros(quadratic_rows.shape[0])]
    directions = ConicProgram(0 * program.P, program.c, A, b, tuple(k for k in batches if k.rows.size))
    row_scales = directions.sum_per_cone(directions.abs_A @ scales.columns)
    row_scales[row_scales == 0] = 1.0
    point = backend.solve_rescaled(directions, np.zeros(n), scales.objective, row_scales, orthogonalize=False)
    if point is None:
        return
    for ray in _iterate_truncations(point.x, 1 / scales.columns):
        is_active = np.abs(program.A @ ray) <= 1e-7 * (program.abs_A @ np.abs(ray))
        yield _project_onto_null_space(sparse.vstack([program.A[is_active], quadratic_rows]), ray)


def _find_restrictive_rows(program: ConicProgram) -> Mask:
    """Mark all cones except those that one variable, such as a slack, can satisfy without violating another."""
    relaxing_signs = np.zeros(len(program.b))
    for batch in program.cones:
        if isinstance(batch, cones.Exponential):
            relaxing_signs[batch.rows] = (-1, 0, 1)
        elif isinstance(batch, cones.NonNegative | cones.SecondOrder):
            relaxing_signs[batch.rows[:, 0]] = 1
    pattern = program.abs_A.sign()
    signs = (sparse.diags_array(relaxing_signs) @ program.A).sign()
    is_kept = np.ones(len(program.b), dtype=bool)
    for _ in range(PRESOLVE_ROUNDS):
        is_monotone = np.abs(signs.T @ is_kept) == pattern.T @ is_kept
        is_kept &= program.sum_per_cone(pattern @ is_monotone) == 0
    return is_kept


def _keep_exponential_domains(program: ConicProgram, is_kept: Mask) -> tuple[ConicProgram, Mask]:
    """Replace each dropped exponential cone by the nonnegativity of its middle entry, which no variable relaxes."""
    batches, is_kept = [], is_kept.copy()
    for batch in program.cones:
        batches.append(batch)
        if isinstance(batch, cones.Exponential):
            rows = batch.rows[~is_kept[batch.rows[:, 0]], 1:2]
            rows = rows[np.diff(program.abs_A.indptr)[rows[:, 0]] > 0]
            batches.append(cones.NonNegative(rows))
            is_kept[rows] = True
    return replace(program, cones=tuple(batches)), is_kept


def _iterate_row_scales(program: ConicProgram) -> Iterator[Floats]:
    """Yield row scales with each variable as small as any row suggests, then as large as a violated row requires."""
    A, origin = program.abs_entries, program.create_zero_point()
    yield compute_scales(program, origin, 0.0).rows
    x, violations = origin.x.copy(), np.abs(program.repair(program.b) - program.b)
    np.maximum.at(x, A.col, program.sum_per_cone(violations)[A.row] / A.data)
    # Propagate each magnitude to the variables that share a cone, such as the epigraph variable of a norm.
    for _ in range(2):
        propagated = np.zeros_like(x)
        np.maximum.at(propagated, A.col, program.sum_per_cone(program.abs_A @ x)[A.row] / A.data)
        x = np.where(x > 0, x, propagated)
    yield compute_scales(program, ConicPoint(x, origin.z), 0.0).rows


def _minimize_violation(
    program: ConicProgram, row_scales: Floats, backend: ConicBackend
) -> tuple[list[Floats], bool]:
    """Minimize t ≥ 0 subject to b − Ax + te ∈ K, for e inside K. If t > 0, the multipliers are a Farkas ray.

    Returns those multipliers, if the solver found any, and whether its x is feasible.
    """
    m, n = program.A.shape
    interior = np.zeros(m)
    for batch in program.cones:
        interior[batch.rows] = batch.get_interior_point()
    t_column = sparse.csr_array(-(interior * row_scales)[:, None])
    relaxed = ConicProgram(
        sparse.csr_array((n + 1, n + 1)),
        np.r_[np.zeros(n), 1.0],
        sparse.block_array([[program.A, t_column], [None, -sparse.eye_array(1)]], format="csr"),
        np.r_[program.b, 0.0],
        (*program.cones, cones.NonNegative(np.array([[m]]))),
    )
    point = backend.solve_rescaled(relaxed, np.zeros(n + 1), 1.0, np.r_[row_scales, 1.0], orthogonalize=True)
    if point is None:
        return [], False
    z = program.repair_dual(point.z[:m])
    for batch in program.cones:
        # Step into the interior, so that the projection onto Aᵀz = 0 stays in the cone.
        if isinstance(batch, cones.SecondOrder | cones.Exponential):
            z[batch.rows[:, 0 if isinstance(batch, cones.SecondOrder) else 2]] *= 1 + abs(point.x[n]) / 100
    slack = program.compute_slack(point.x[:n])
    return [z], bool(np.all(np.abs(program.repair(slack) - slack) <= FEASIBILITY_TOLERANCE * row_scales))


def _compute_equality_residuals(program: ConicProgram, row_scales: Floats) -> list[Floats]:
    """Return the part of −b that is orthogonal to every column: the Farkas ray of inconsistent equalities."""
    residuals: list[Floats] = []
    for batch in program.cones:
        if isinstance(batch, cones.Zero):
            rows, residual = batch.rows.ravel(), np.zeros(len(row_scales))
            columns = (sparse.diags_array(1 / row_scales[rows]) @ program.A[rows]).T
            b = program.b[rows] / row_scales[rows]
            residual[rows] = (solve_least_norm(columns, columns @ b) - b) / row_scales[rows]
            residuals.append(residual)
    return residuals


def _iterate_truncations(values: Floats, weights: Floats) -> Iterator[Floats]:
    magnitudes = np.abs(values) * weights
    for threshold in TRUNCATION_THRESHOLDS:
        yield np.where(magnitudes > threshold * magnitudes.max(initial=0), values, 0.0)


def _project_onto_null_space(matrix: Any, values: Floats) -> Floats:
    """Apply the least relative change to `values` that makes `matrix @ values` zero. Zeros stay zero."""
    for _ in range(2):
        factors = 1 - solve_least_norm(matrix @ sparse.diags_array(values), matrix @ values)
        values = np.where(np.abs(factors) > 1e-6, values * factors, 0.0)
    return values
