"""Running one of CVXPY's solvers on a cone program, in its own or in rescaled coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from convexlearn.arrays import Floats, Indices
from convexlearn.problems import cones
from convexlearn.problems.conic import ConicPoint, ConicProgram
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.cvxpy_solvers import solve_with

#: Options for a program that is already well scaled. The caller's options override them.
TIGHT_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {
        "tol_gap_abs": 1e-12,
        "tol_gap_rel": 1e-12,
        "tol_feas": 1e-12,
        "tol_infeas_abs": 1e-14,
        "tol_infeas_rel": 1e-14,
        "accept_unknown": True,
    },
    "OSQP": {"eps_abs": 1e-10, "eps_rel": 1e-10},
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10},
    "HIGHS": {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
}
#: An iterate with an entry this large is discarded.
DIVERGENCE_THRESHOLD = 1e60
#: Columns with at least this many nonzeros may be nearly parallel, as a year is to an intercept.
MIN_DENSE_COLUMN_ENTRIES = 4
#: The limit on rows × columns² for orthogonalizing those columns.
MAX_ORTHOGONALIZATION_FLOPS = 2e9


@dataclass
class ConicBackend:
    """One of CVXPY's solvers, with one budget for all its runs."""

    name: str
    options: Mapping[str, Any] | None
    budget: Budget
    #: CVXPY's status of the last run, or empty before the first.
    status: str = ""

    def solve(self, program: ConicProgram, use_tight_options: bool = True) -> ConicPoint | None:
        """Return the solver's last iterate, or None if it has none or the budget is exhausted."""
        # The first run starts even after the deadline, so that the caller gets an iterate.
        if self.budget.exhausted and (self.status or not self.budget.limit_iterations(1)):
            return None
        x = cp.Variable(len(program.c))
        objective = program.c @ x
        if program.P.count_nonzero():
            objective += cp.quad_form(x, program.P, assume_PSD=True) / 2
        constraints = [_build_constraint(batch, program, x) for batch in program.cones]
        outcome = solve_with(
            cp.Problem(cp.Minimize(objective), constraints),
            self.name,
            {**(TIGHT_OPTIONS.get(self.name, {}) if use_tight_options else {}), **(self.options or {})},
            None if self.budget.max_iter is None else self.budget.limit_iterations(self.budget.max_iter),
            self.budget.seconds_left,
        )
        self.budget.iterations += outcome.iterations
        self.status = outcome.status
        if outcome.failure:
            return None
        z = np.zeros(len(program.b))
        for batch, constraint in zip(program.cones, constraints, strict=True):
            z[batch.rows.ravel()] = _read_multipliers(batch, constraint)
        return ConicPoint(x.value, z) if np.abs(np.r_[x.value, z]).max() < DIVERGENCE_THRESHOLD else None

    def solve_rescaled(
        self,
        program: ConicProgram,
        x: Floats,
        objective_scale: float,
        row_scales: Floats,
        orthogonalize: bool,
    ) -> ConicPoint | None:
        """Solve the same program for the step from x, with the objective and the rows divided by their scales.

        The rows of one cone must share a scale. Columns are scaled to unit norm, and with `orthogonalize` the
        dense ones are also made orthogonal.
        """
        A = sparse.diags_array(1 / row_scales) @ program.A
        P, gradient = program.P / objective_scale, (program.P @ x + program.c) / objective_scale
        dense_columns = _find_dense_columns(program) if orthogonalize else np.arange(0)
        T = _build_basis(A, gradient, np.abs(P.diagonal()), dense_columns)
        P, slack = sparse.csr_array(T.T @ P @ T), program.compute_slack(x) / row_scales
        step = self.solve(
            ConicProgram((P + P.T) / 2, T.T @ gradient, sparse.csr_array(A @ T), slack, program.cones)
        )
        return None if step is None else ConicPoint(x + T @ step.x, step.z * objective_scale / row_scales)


def _find_dense_columns(program: ConicProgram) -> Indices:
    """Return the columns with the most nonzeros, as many as can be orthogonalized cheaply."""
    counts = np.bincount(program.abs_entries.col, minlength=len(program.c))
    columns = np.flatnonzero(counts >= max(MIN_DENSE_COLUMN_ENTRIES, counts.max(initial=0) / 8))
    max_count = int(np.sqrt(MAX_ORTHOGONALIZATION_FLOPS / (len(program.b) + len(columns) + 1)))
    columns = columns[np.argsort(-counts[columns], kind="stable")[:max_count]]
    # Orthogonalization fills the columns in, so it is skipped for a sparse matrix.
    fill = len(columns) * len(program.b)
    return np.sort(columns) if fill <= max(20 * program.A.nnz, 1e5) else columns[:0]


def _build_basis(A: Any, gradient: Floats, curvature: Floats, dense_columns: Indices) -> Any:
    """Return T such that the columns of AT, extended by their objective coefficients, have unit norm."""
    norms = np.sqrt(A.multiply(A).sum(axis=0) + curvature + gradient**2)
    scales = 1 / np.where(norms > 0, norms, 1.0)
    if len(dense_columns) < 2:
        return sparse.diags_array(scales).tocsr()
    dense_scales = scales[dense_columns]
    # The ridge keeps T invertible when columns are duplicated.
    ridge = np.maximum(np.sqrt(curvature[dense_columns]) * dense_scales, 1e-11)
    R = np.linalg.qr(np.vstack([A[:, dense_columns].toarray() * dense_scales, np.diag(ridge)]), mode="r")
    block = sparse.coo_array(dense_scales[:, None] * linalg.solve_triangular(R, np.eye(len(R))))
    scales[dense_columns] = 0
    indices = (dense_columns[block.row], dense_columns[block.col])
    return sparse.csr_array((block.data, indices), shape=(len(scales),) * 2) + sparse.diags_array(scales)


def _build_constraint(batch: cones.ConeBatch, program: ConicProgram, x: cp.Variable) -> cp.Constraint:
    def build_slack(rows: Indices) -> cp.Expression:
        return program.b[rows.ravel()] - program.A[rows.ravel()] @ x

    rows = batch.rows
    if isinstance(batch, cones.Zero):
        return -build_slack(rows) == 0
    if rows.shape[1] == 1:
        return build_slack(rows) >= 0
    if isinstance(batch, cones.SecondOrder):
        tails = cp.reshape(build_slack(rows[:, 1:]), (len(rows), rows.shape[1] - 1), order="C")
        return cp.SOC(build_slack(rows[:, 0]), tails, axis=1)
    if isinstance(batch, cones.Semidefinite):
        entries = batch.build_unpacking_matrix() @ build_slack(rows)
        return cp.reshape(entries, (batch.order, batch.order), order="F") >> 0
    if isinstance(batch, cones.Power):
        return cp.PowCone3D(*map(build_slack, rows.T), batch.exponents)
    return cp.ExpCone(*map(build_slack, rows.T))


def _read_multipliers(batch: cones.ConeBatch, constraint: cp.Constraint) -> Floats:
    """Return the dual value of the constraint from `_build_constraint`, in the order of `batch.rows.ravel()`."""
    if isinstance(batch, cones.Semidefinite):
        return batch.build_unpacking_matrix().T @ np.ravel(constraint.dual_value)
    parts = [np.reshape(variable.value, (len(batch.rows), -1)) for variable in constraint.dual_variables]
    return np.hstack(parts).ravel()
